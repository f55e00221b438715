"""Writes findings. The file's ending chooses a table to paste, data, a figure or a page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from coverfuse.answers.evidence import illustration
from coverfuse.eval import tables
from coverfuse.experiments.findings import Findings
from coverfuse.experiments.measuring import WORST, Measured
from coverfuse.io import writing
from coverfuse.io.atomic import replacing
from coverfuse.io.schema import summary_column
from coverfuse.models.folders import user_path
from coverfuse.retrieval.passages import all_passages

if TYPE_CHECKING:
    from coverfuse.eval import html
    from coverfuse.eval.figures import Plots
    from coverfuse.experiments.study import Study

_PASTED_TABLES = {".tex": tables.latex, ".md": tables.markdown}
_WITH_FIGURES = (".pdf", ".svg", ".html")
_PANELS = ("ablation", "precision-recall", "calibration", "importance")
ENDINGS = (*_PASTED_TABLES, *_WITH_FIGURES, *writing.TABLES)


def needs_details(outputs: Sequence[str | Path]) -> bool:
    """Tell whether any output shows curves or the worst queries, which take longer to measure."""
    return any(Path(path).suffix.lower() in _WITH_FIGURES for path in outputs)


def write_reports(
    outputs: Sequence[str | Path],
    findings: Findings,
    data: pd.DataFrame,
    record: Mapping[str, str],
    study: "Study | None" = None,
    importances: pd.Series | None = None,
) -> None:
    """Write each output. Formats for programs hold ``data``. The ``study`` has the evidence on the worst queries."""
    results = findings.results
    for path in map(user_path, outputs):
        ending = path.suffix.lower()
        if ending in writing.TABLES:
            writing.write(data.assign(**record), path, writing.TABLES)
            continue
        if ending in _PASTED_TABLES:
            content = _PASTED_TABLES[ending](results, findings.metrics, record).encode()
        elif ending == ".html":
            from coverfuse.eval import html

            detailed = {name: measured for name, measured in findings.systems.items() if measured.worst is not None}
            worst = {name: _worst_cases(findings, measured, study) for name, measured in detailed.items()}
            content = html.report(results, findings.metrics, _plots(findings, importances), worst, record).encode()
        else:
            plots = _plots(findings, importances)
            named_panels = [panel for panel in _PANELS if panel in path.stem.lower().replace("_", "-")]
            description = "\n".join(f"{name}: {value}" for name, value in record.items())
            content = plots.draw(named_panels or list(plots.panels()), ending[1:], description)
        with replacing(path) as temporary:
            temporary.write_bytes(content)


def _plots(findings: Findings, importances: pd.Series | None) -> "Plots":
    from coverfuse.eval.figures import Plots

    results = findings.results
    systems = findings.systems.items()
    return Plots(
        results[results["slice"] == "all"] if "slice" in results else results,
        {name: measured.curve for name, measured in systems if measured.curve is not None},
        {name: measured.calibration for name, measured in systems if measured.calibration is not None},
        pd.Series() if importances is None else importances,
    )


def _worst_cases(findings: Findings, measured: Measured, study: "Study | None") -> list["html.Case"]:
    """Describe a system's worst queries, each with its lowest cover and its highest non-cover."""
    from coverfuse.eval import html

    assert measured.worst is not None
    lists = measured.worst.sort_values("rank")
    cases = []
    precisions = measured.metrics["map"].loc[lists["query"].unique()].nsmallest(WORST)
    for query, precision in precisions[precisions < 1].items():
        ranked = lists[lists["query"] == query]
        is_cover = ranked["relevant"]
        shown = {"Its lowest cover": ranked[is_cover][-1:], "Its highest non-cover": ranked[~is_cover][:1]}
        pairs = [
            html.Pair(role, _name(findings, candidate), rank, **_evidence(study, query, candidate))
            for role, rows in shown.items()
            for candidate, rank in zip(rows["candidate"], rows["rank"], strict=True)
        ]
        cases.append(html.Case(_name(findings, query), precision, pairs))
    return cases


def _evidence(study: "Study | None", query: int, candidate: int) -> dict[str, Any]:
    """Return the fields of ``html.Pair`` that show why a pair scored as it did."""
    if study is None:
        return {"summaries": {}}
    table = study.examples.table
    row = table[(table["query"] == query) & (table["candidate"] == candidate)]
    summaries = {name: row[summary_column(name)].max() for name in study.modalities}
    similarity, phones = illustration(all_passages(study.catalogue.resident, query, candidate, most=1))
    return {"summaries": summaries, "alignment": similarity, "phones": phones}


def _name(findings: Findings, row: int) -> str:
    track = findings.tracks.iloc[row]
    return f"{track['title']} ({track['id']})" if pd.notna(track.get("title")) else str(track["id"])
