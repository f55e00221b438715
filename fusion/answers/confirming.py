"""A second look at the likeliest candidates of a scan's window, by the joint alignment of harmony and sung sounds."""

from collections.abc import Callable

import numpy as np

from coverfuse.answers.joint_alignment import Timeline, joint_scores
from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.arrays import presence

LogRatios = Callable[[Catalogue, Pairs], np.ndarray]  # gives each pair's log-likelihood ratio of being a cover
DEPTH = 10  # how many of a window's candidates are aligned

# ``benchmarks/answers.py joint`` fits the constants below.
# The joint score of non-covers, as a line in the reversed score and the query's length.
_NULL_SLOPES = (0.78, 0.15)
_NULL_INTERCEPT = 0.2
_NULL_DEVIATION = 0.198
# The revised log-likelihood ratio, as a line in the ranker's and in the joint score's z-score.
_REVISION_SLOPES = (0.6, 1.36)
_REVISION_INTERCEPT = -1.18


def confirmed_log_ratios(log_ratios_of: LogRatios, catalogue: Catalogue, pairs: Pairs) -> np.ndarray:
    """Return the pairs' log-likelihood ratios, revised where both tracks have chroma and heard phones."""
    log_ratios = log_ratios_of(catalogue, pairs)
    scores = scores_of_best(catalogue, pairs, log_ratios)
    z_scores = (scores[:, 0] - scores[:, 1:] @ _NULL_SLOPES - _NULL_INTERCEPT) / _NULL_DEVIATION
    revised = np.c_[log_ratios, z_scores] @ _REVISION_SLOPES + _REVISION_INTERCEPT
    return np.where(np.isnan(revised), log_ratios, revised)


def scores_of_best(catalogue: Catalogue, pairs: Pairs, log_ratios: np.ndarray) -> np.ndarray:
    """Return (pairs, 3): the ``joint_scores`` of each query's best pairs, and NaN for the others."""
    best = np.flatnonzero(ranks_within(pairs.queries, log_ratios) <= DEPTH)
    timelines = _timelines(catalogue, pairs[best].rows())
    scores = np.full((len(pairs), 3), np.nan)
    for place, query, candidate in zip(best, pairs.queries[best], pairs.candidates[best], strict=True):
        if query in timelines and candidate in timelines:
            scores[place] = joint_scores(timelines[query], timelines[candidate])
    return scores


def _timelines(catalogue: Catalogue, rows: np.ndarray) -> dict[int, Timeline]:
    """Return, by row, the timelines of the tracks that have both chroma and heard phones."""
    modalities = {modality.name: modality for modality in catalogue.modalities}
    if not {"audio", "phonemes"} <= modalities.keys():
        return {}
    audio = catalogue.collection("audio", rows)
    phonemes = catalogue.collection("phonemes", rows)
    arrays = [audio.array("chroma"), audio.array("local"), phonemes.array("numbers"), phonemes.array("times")]
    seconds = modalities["audio"].seconds(audio)
    timelines = {}
    for place in np.flatnonzero(np.all([presence(array) for array in arrays], axis=0)):
        chroma, local, phones, times = (np.asarray(array[place]) for array in arrays)
        timelines[rows[place]] = Timeline.of(chroma, local, phones, times, seconds[place])
    return timelines
