"""Results on standard output."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from coverfuse.io.schema import derived_column, features_of, modalities_of, split_column

if TYPE_CHECKING:
    import pandas as pd


def show_table(table: "pd.DataFrame") -> None:
    print(
        table.to_markdown(index=False, tablefmt="simple", floatfmt=".3f", disable_numparse=all(table.dtypes == "str"))
    )


def show_results(results: "pd.DataFrame", metrics: Sequence[str] = (), k: int = 100, *, as_json: bool = False) -> None:
    from coverfuse.eval.presentation import check_metrics, notes, readable
    from coverfuse.io.writing import json_lines

    if as_json:
        print(json_lines(results), end="")
        return
    if "query" in results:
        show_table(results.filter(["name", "query", *check_metrics(metrics, k)]) if metrics else results)
        return
    show_table(readable(results, check_metrics(metrics, k)).astype("str"))
    for note in notes(results):
        print(note)


def show_verdict(run: "pd.DataFrame") -> None:
    import pandas as pd

    pair = run.iloc[0].dropna()
    print(f"{pair['verdict']} (probability {pair['probability']:.3f})")
    if "match_seconds" in pair:
        print(f"the first starts {pair['match_seconds']:.0f} s into the second")
    rows = []
    for modality in modalities_of(run):
        scores = [f"{split_column(name)[1]} {pair[name]:.2f}" for name in features_of(pair.index, modality)]
        rows.append((modality, f"{pair[derived_column(modality, 'share')]:+.1f}", ", ".join(scores) or "cannot tell"))
    show_table(pd.DataFrame(rows, columns=["Modality", "Share of score", "Features"]))
