"""A second look at a passage's likeliest candidates, by the joint alignment of harmony and sung sounds."""

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.arrays import presence
from coverfuse.features.joint_alignment import Timeline, joint_scores
from coverfuse.retrieval.parts import Judge

DEPTH = 10  # candidates of each passage
# ``benchmarks/answers.py joint`` fits these. Each line's last term is its constant.
_BY_CHANCE, _DEVIATION = (0.78, 0.15, 0.2), 0.198  # strangers' score, by the reversed one and the length
_WEIGHTS = (0.6, 1.36, -1.18)  # of the judge's log ratio, and of the score's z-score


def confirmed(judge: Judge, catalogue: Catalogue, pairs: Pairs) -> np.ndarray:
    """The pairs' log ratios by the ``judge``, revised where both tracks have chroma and heard phones."""
    log_ratios = judge(catalogue, pairs)
    scores = scores_of_best(catalogue, pairs, log_ratios)
    z_scores = (scores[:, 0] - scores[:, 1:] @ _BY_CHANCE[:2] - _BY_CHANCE[2]) / _DEVIATION
    revised = np.c_[log_ratios, z_scores] @ _WEIGHTS[:2] + _WEIGHTS[2]
    return np.where(np.isnan(revised), log_ratios, revised)


def scores_of_best(catalogue: Catalogue, pairs: Pairs, log_ratios: np.ndarray) -> np.ndarray:
    """(pairs, 3): the ``joint_scores`` of each query's best pairs, and NaN for the others."""
    best = np.flatnonzero(ranks_within(pairs.queries, log_ratios) <= DEPTH)
    timelines, scores = _timelines(catalogue, pairs[best].rows()), np.full((len(pairs), 3), np.nan)
    for place, query, candidate in zip(best, pairs.queries[best], pairs.candidates[best], strict=True):
        if query in timelines and candidate in timelines:
            scores[place] = joint_scores(timelines[query], timelines[candidate])
    return scores


def _timelines(catalogue: Catalogue, rows: np.ndarray) -> dict[int, Timeline]:
    if not {"audio", "phonemes"} <= {modality.name for modality in catalogue.modalities}:
        return {}
    audio, phonemes = (catalogue.collection(name, rows, pd.DataFrame(index=rows)) for name in ("audio", "phonemes"))
    arrays = (audio.array("chroma"), audio.array("local"), phonemes.array("numbers"), phonemes.array("times"))
    whole = np.all(list(map(presence, arrays)), axis=0)
    return {rows[place]: Timeline.of(*(np.asarray(own[place]) for own in arrays)) for place in np.flatnonzero(whole)}
