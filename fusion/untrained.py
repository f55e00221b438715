"""Fusion that needs no training: our default, and the baselines that a ranker has to beat."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.context import features_of, modality_of
from coverfuse.eval.metrics import ranks_within

_NEUTRAL, _MISMATCH_SLOPE = 1.5, 0.3
_SAME_WORDS, _SHARED_SAY = ("phonemes", "lyrics"), 0.6  # two views of one thing must not outvote the rest


def evidence(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """(pairs, modalities): each summary as something like a log-likelihood ratio of being a cover.

    A match counts in full. A mismatch counts against a pair only mildly, since a cover may be translated,
    retitled or reharmonised. A modality that cannot tell gives 0, which lies between the two.
    """
    summaries = table.reindex(columns=[f"{name}@summary" for name in modalities]).to_numpy(np.float32)
    excess = np.nan_to_num(summaries - _NEUTRAL)
    matches = np.maximum(excess, 0) + (np.log1p(np.exp(-2 * np.abs(excess))) - np.float32(np.log(2))) / 2  # softplus
    ratios = _MISMATCH_SLOPE * excess + (1 - _MISMATCH_SLOPE) * matches
    words = np.isin(modalities, _SAME_WORDS)
    ratios[np.ix_((~np.isnan(summaries[:, words])).sum(1) > 1, words)] *= _SHARED_SAY
    return ratios


def sum_of_z_scores(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    return (
        table[[f"{name}@query" for name in features_of(table) if modality_of(name) in modalities]]
        .sum(axis=1)
        .to_numpy()
    )


def reciprocal_rank_fusion(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """Cormack et al. (2009), over the modalities' summaries, with their constant of 60."""
    summaries = [table[f"{name}@summary"].to_numpy() for name in modalities]
    return np.sum([~np.isnan(s) / (60 + ranks_within(table["query"].to_numpy(), s)) for s in summaries], axis=0)
