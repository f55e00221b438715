"""A table of results as people read it: in a terminal, in Markdown, in LaTeX and in the HTML report."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.eval.significance import LOWER_IS_BETTER, SIGNIFICANCE_LEVEL

# Each metric that a user can choose, and its heading, in the order of a full table. "recall@" takes the depth k.
_HEADINGS = {
    "map": "MAP",
    "interval": "95% interval",
    "change": "Change",
    "p": "p (Holm)",
    "shapley": "Shapley",
    "importance": "Importance",
    "mr1": "MR1",
    "nar": "NAR",
    "mrr": "MRR",
    "p@1": "P@1",
    "p@10": "P@10",
    "map@10": "MAP@10",
    "recall@": "R@",
    "ndcg": "nDCG",
    "precision": "Precision",
    "recall": "Recall",
    "false_alarms": "False alarms",
    "queries": "Queries",
}
# The column of the results that holds a metric, where the two names differ.
_COLUMN_OF_METRIC = {"interval": "map_low", "change": "map_change", "p": "p_value"}
_DEFAULT_FORMAT = "{:.3f}"
_FORMAT_OF_METRIC = {
    "change": "{:+.3f}",
    "mr1": "{:.2f}",
    "nar": "{:.2f}",
    "false_alarms": "{:,.0f}",
    "queries": "{:,.0f}",
}
# The metrics that have no best value to set in bold.
_UNRANKED_METRICS = ("interval", "change", "p", "shapley", "importance", "queries")
_SMALLEST_SHOWN_P = 0.001

TINY_P_TEXT = f"p < {_SMALLEST_SHOWN_P}"  # stands for any smaller p-value
SUPERSCRIPTS_NOTE = (
    "Superscripts list the rows that a figure beats "
    f"(paired randomisation test over works, Holm, p < {SIGNIFICANCE_LEVEL})."
)


@dataclass(frozen=True)
class Markup:
    """How a file format writes the cells of a table."""

    escape: Callable[[str], str]  # makes any text safe in the format
    best_format: str  # a format string for the best value of a column
    beats_format: str  # a format string for the numbers of the rows that a value beats


def parse_metrics(names: Sequence[str], k: int = 100) -> list[str]:
    """Parse the metrics that the user chose, and return their standard names, each once.

    An item may list several with commas, and "r@100" is short for "recall@100". ``k`` is the depth of recall.
    """
    chosen = []
    for item in names:
        for word in item.split(","):
            chosen.append(re.sub("^r@", "recall@", word.strip().lower()))
    known = [f"{name}{k}" if name.endswith("@") else name for name in _HEADINGS]
    unknown = [name for name in chosen if name not in known]
    if unknown:
        raise InputError(f"there is no metric {some(unknown)}; choose from {', '.join(known)}")
    return list(dict.fromkeys(chosen))


def readable(results: pd.DataFrame, metrics: Sequence[str] = (), markup: Markup | None = None) -> pd.DataFrame:
    """Format results as a table of text, with the chosen ``metrics``, or else all, under their usual headings.

    With a ``markup``, the text is escaped. Several rows are then also numbered within their slice, and each value is
    marked if it is the best, and with the rows that it beats.
    """
    if not metrics:
        recall_at_k = next(column for column in results if column.startswith("recall@"))
        metrics = [recall_at_k if name == "recall@" else name for name in _HEADINGS]
    escape = markup.escape if markup else str
    slices = results.get("slice", pd.Series("", results.index))

    columns = {}
    if markup and len(results) > 1:
        row_numbers = slices.groupby(slices).cumcount() + 1
        columns[escape("#")] = row_numbers.astype(str)
    columns["System"] = results["name"].map(escape)
    if "slice" in results:
        columns["Slice"] = slices.map(escape)

    for metric in metrics:
        if _COLUMN_OF_METRIC.get(metric, metric) not in results:
            continue
        plain_cells = _format_metric(results, metric)
        cells = plain_cells.map(escape)
        if markup and len(results) > 1 and metric not in _UNRANKED_METRICS:
            cells = cells.mask(_is_best(plain_cells, metric, slices), cells.map(markup.best_format.format))
            cells += _beaten_rows(results, metric, markup)
        heading = _HEADINGS.get(metric) or metric.replace("recall@", "R@")
        columns[escape(heading)] = cells
    return pd.DataFrame(columns)


def p_in_words(p_value: float) -> str:
    """Write a p-value for a sentence, as "p = 0.031" or "p < 0.001"."""
    return TINY_P_TEXT if p_value < _SMALLEST_SHOWN_P else f"p = {p_value:.3f}"


def notes(results: pd.DataFrame) -> list[str]:
    """Return the sentences that go with a table: what fusion gains over outside systems, and what is missing."""
    if "slice" in results:
        results = results[results["slice"] == "all"]
    first_row = results.iloc[0]
    lines = []
    if first_row.get("kind") == "ranker":
        lines += _gains_over_outside_systems(results)
    if "compared_by" in results:
        for row in results.dropna(subset="compared_by").to_dict("records"):
            lines.append(f"{row['name']}: embeddings compared by {row['compared_by']}.")
    if first_row["listed"] < 1:
        lines.append(
            f"The first row's lists hold {first_row['listed']:.1%} of the covers; the rest count as never found."
        )
    queries_without_hit = results["queries_without_hit"].max()
    if queries_without_hit:
        lines.append(
            f"Up to {queries_without_hit} queries list no cover. MR1 and NAR take the ranks expected if the unlisted "
            "tracks followed in random order."
        )
    if first_row.get("seen_in_training"):
        lines.append(f"{first_row['seen_in_training']} queries are left out, as their works were seen in training.")
    return lines


def _gains_over_outside_systems(results: pd.DataFrame) -> list[str]:
    """Return a sentence for each outside system, on how the ranker in the first row compares with it."""
    ranker_name = results["name"].iloc[0]
    lines = []
    for row in results[1:].to_dict("records"):
        if row["kind"] == "system":
            verb = "gains" if row["map_change"] <= 0 else "loses"
            against = f"{abs(row['map_change']):.3f} MAP against {row['name']} ({p_in_words(row['p_value'])})"
            lines.append(f"Fusion ({ranker_name}) {verb} {against}.")
    return lines


def _format_metric(results: pd.DataFrame, metric: str) -> pd.Series:
    """Write one metric of every row as plain text."""
    if metric == "interval":
        return _format_numbers(results["map_low"]) + " to " + _format_numbers(results["map_high"])
    values = results[_COLUMN_OF_METRIC.get(metric, metric)]
    cells = _format_numbers(values, _FORMAT_OF_METRIC.get(metric, _DEFAULT_FORMAT))
    if metric == "p":
        return cells.mask(values < _SMALLEST_SHOWN_P, TINY_P_TEXT)
    return cells


def _format_numbers(values: pd.Series, number_format: str = _DEFAULT_FORMAT) -> pd.Series:
    return values.map(number_format.format, na_action="ignore").fillna("").astype(str)


def _is_best(plain_cells: pd.Series, metric: str, slices: pd.Series) -> pd.Series:
    """Return whether each cell is the best of its slice. Values that look equal once rounded count as equal."""
    rounded = pd.to_numeric(plain_cells.str.replace(",", ""))
    best = rounded.groupby(slices).transform("min" if metric in LOWER_IS_BETTER else "max")
    return rounded == best


def _beaten_rows(results: pd.DataFrame, metric: str, markup: Markup) -> pd.Series:
    """Return each row's superscript, which lists the rows that it beats on the metric, or "" if there are none."""
    beaten = results.get(f"{metric}_beats", pd.Series("", results.index)).fillna("")
    return beaten.map(markup.beats_format.format).where(beaten != "", "")
