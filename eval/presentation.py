"""A table of results as people read it: in a terminal, in Markdown, in LaTeX and in the report."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.eval.significance import LESS_IS_BETTER, LEVEL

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
_COLUMNS = {"interval": "map_low", "change": "map_change", "p": "p_value"}
_FORMS = {"change": "{:+.3f}", "mr1": "{:.2f}", "nar": "{:.2f}", "false_alarms": "{:,.0f}", "queries": "{:,.0f}"}
_NO_CONTEST = ("interval", "change", "p", "shapley", "importance", "queries")
FOR_A_PAGE = ("map", "interval", "p", "mr1", "nar", "precision", "recall", "false_alarms")
MARKS = f"Superscripts list the rows that a figure beats (paired randomisation test over works, Holm, p < {LEVEL})."


@dataclass(frozen=True)
class Markup:
    """How a format writes text, the best figure, and the rows that a figure beats."""

    text: Callable[[str], str]
    best: str
    beats: str


def check_metrics(names: Sequence[str], k: int = 100) -> list[str]:
    """The metrics that the user chose, by the names of their columns."""
    chosen = [re.sub("^r@", "recall@", word.strip().lower()) for name in names for word in name.split(",")]
    known = [f"{name}{k}" if name.endswith("@") else name for name in _HEADINGS]
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"there is no metric {some(unknown)}; choose from {', '.join(known)}")
    return list(dict.fromkeys(chosen))


def readable(results: pd.DataFrame, metrics: Sequence[str] = (), markup: Markup | None = None) -> pd.DataFrame:
    """The chosen ``metrics``, or else all, as text under their usual names."""
    recall = next(name for name in results if name.startswith("recall@"))
    names = metrics or [recall if name == "recall@" else name for name in _HEADINGS]
    text, slices = markup.text if markup else str, results.get("slice", pd.Series("", results.index))
    table = {"System": results["name"].map(text)} | ({"Slice": slices.map(text)} if "slice" in results else {})
    for name in (name for name in names if _COLUMNS.get(name, name) in results):
        cells = _cells(results, name).map(text)
        if markup and name not in _NO_CONTEST and len(results) > 1:
            figures = pd.to_numeric(_cells(results, name).str.replace(",", ""))  # what looks equal is equal
            best = figures.groupby(slices).transform("min" if name in LESS_IS_BETTER else "max")
            cells = cells.mask(figures == best, cells.map(markup.best.format))
            beaten = results.get(f"{name}_beats", pd.Series("", results.index)).fillna("")
            cells += beaten.map(markup.beats.format).where(beaten != "", "")
        table[text(_HEADINGS.get(name) or name.replace("recall@", "R@"))] = cells
    numbers = {text("#"): (slices.groupby(slices).cumcount() + 1).astype(str)} if markup and len(results) > 1 else {}
    return pd.DataFrame(numbers | table)


def p_in_words(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def notes(results: pd.DataFrame) -> list[str]:
    """What a reader must know about the first row: what it gains over outside systems, and its lists."""
    results = results[results["slice"] == "all"] if "slice" in results else results
    first, lines = results.iloc[0], []
    for row in results[1:].to_dict("records") if first.get("kind") == "ranker" else ():
        if row["kind"] == "system":
            verb = "gains" if row["map_change"] <= 0 else "loses"
            against = f"{abs(row['map_change']):.3f} MAP against {row['name']} ({p_in_words(row['p_value'])})"
            lines.append(f"Fusion ({first['name']}) {verb} {against}.")
    for row in results.dropna(subset="compared_by").to_dict("records") if "compared_by" in results else ():
        lines.append(f"{row['name']}: embeddings compared by {row['compared_by']}.")
    if first["listed"] < 1:
        lines.append(f"The first row's lists hold {first['listed']:.1%} of the covers; the rest count as never found.")
    if missed := results["queries_without_hit"].max():
        lines.append(
            f"Up to {missed} queries list no cover. MR1 and NAR take the ranks expected if the unlisted tracks "
            "followed in random order."
        )
    if first.get("seen_in_training"):
        lines.append(f"{first['seen_in_training']} queries are left out, as their works were seen in training.")
    return lines


def _cells(results: pd.DataFrame, name: str) -> pd.Series:
    def shown(column: str, form: str = "{:.3f}") -> pd.Series:
        return results[column].map(form.format, na_action="ignore").fillna("").astype(str)

    if name == "interval":
        return shown("map_low") + " to " + shown("map_high")
    cells = shown(_COLUMNS.get(name, name), _FORMS.get(name, "{:.3f}"))
    return cells.mask(results["p_value"] < 0.001, "p < 0.001") if name == "p" else cells
