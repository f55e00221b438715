"""Gathering the evidence that the HTML report shows."""

from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.eval import html
from coverfuse.eval.metrics import ranks_within
from coverfuse.experiments.study import Study
from coverfuse.io.atomic import replacing
from coverfuse.io.schema import summary_column
from coverfuse.ranking.calibration import Calibration, probabilities

_CASES = 6


def write_report(path: Path, results: pd.DataFrame, found: Study, scores: np.ndarray) -> None:
    """``scores`` are the cross-validated ones of the ranker with every modality."""
    examples, chances = found.examples, np.empty(len(scores))
    for training, test in examples.split(5):
        if 0 < examples.relevant[training].sum() < len(training):
            share = examples.take(training).share(found.labels.size)
            log_ratios = Calibration.fit(scores[training], examples.relevant[training], share).log_ratio(scores[test])
            chances[test] = probabilities(examples.queries[test], log_ratios, found.labels.size)
        else:
            chances[test] = np.nan
    known = ~np.isnan(chances)
    ranks = ranks_within(examples.queries, scores)
    worst = found.metrics(scores)["map"].nsmallest(_CASES)
    cases = [
        html.Case(_name(found, query), precision, _pairs(found, query, ranks)) for query, precision in worst.items()
    ]
    with replacing(path) as temporary:
        page = html.render(results, html.reliability(chances[known], examples.relevant[known]), cases)
        temporary.write_text(page, encoding="utf-8")


def _pairs(found: Study, query: int, ranks: np.ndarray) -> list[html.Pair]:
    table, rows = found.examples.table, np.flatnonzero(found.examples.queries == query)
    rows = rows[np.argsort(ranks[rows])]
    relevant = found.examples.relevant[rows]
    pairs = []
    for role, chosen in (("Its lowest cover", rows[relevant][-1:]), ("Its highest non-cover", rows[~relevant][:1])):
        for row in chosen:
            candidate = int(table["candidate"].iloc[row])
            shown = {
                kind: evidence
                for scorers in found.catalogue.resident.scorers.values()
                for scorer in scorers
                if scorer.present[query] and scorer.present[candidate]
                for kind, evidence in scorer.illustrate(query, candidate).items()
            }
            summaries = {name: float(table[summary_column(name)].iloc[row]) for name in found.modalities}
            pairs.append(
                html.Pair(
                    role, _name(found, candidate), ranks[row], summaries, shown.get("alignment"), shown.get("phones")
                )
            )
    return pairs


def _name(found: Study, row: int) -> str:
    track = found.inputs.tracks.iloc[row]
    return f"{track['title']} ({track['id']})" if pd.notna(track.get("title")) else str(track["id"])
