"""Training-free fusion: each modality's summary as evidence, which adds up."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.features.registry import SAME_WORDS
from coverfuse.io.schema import derived_column, modalities_of, summary_column
from coverfuse.models.folders import read_card
from coverfuse.models.hub import BUNDLED
from coverfuse.ranking.calibration import NO_EVIDENCE, Calibrations
from coverfuse.ranking.derived import NEUTRAL_Z_SCORE
from coverfuse.ranking.nulls import NULLS

_MISMATCH_SLOPE = 0.3  # how much a mismatch counts, where a match counts 1
_SHARED_WEIGHT = 0.6  # of each of the modalities that hear the same words, so that they do not outvote the rest


def evidence(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """(pairs, modalities): each summary as something like a log-likelihood ratio of being a cover.

    A match counts in full. A mismatch counts against a pair only mildly, since a cover may be translated,
    retitled or reharmonised. A modality that cannot tell gives 0, which lies between the two. The best part
    of a long recording counts in place of the whole, where it matches better.
    """
    summaries = table.reindex(columns=list(map(summary_column, modalities))).to_numpy(np.float32)
    part_gains = table.reindex(columns=[derived_column(name, "part") for name in modalities]).to_numpy(np.float32)
    excess = np.nan_to_num(summaries + np.nan_to_num(part_gains) - NEUTRAL_Z_SCORE)
    matches = np.maximum(excess, 0) + (np.log1p(np.exp(-2 * np.abs(excess))) - np.float32(np.log(2))) / 2  # softplus
    ratios = _MISMATCH_SLOPE * excess + (1 - _MISMATCH_SLOPE) * matches
    words = np.isin(modalities, SAME_WORDS)
    ratios[np.ix_((~np.isnan(summaries[:, words])).sum(1) > 1, words)] *= _SHARED_WEIGHT
    return ratios


def is_judged(table: pd.DataFrame) -> np.ndarray:
    """For each pair, whether any modality can tell."""
    return ~np.isnan(table[list(map(summary_column, modalities_of(table)))].to_numpy(np.float32)).all(1)


def untrained_scores(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    return np.where(is_judged(table), evidence(table, modalities).sum(1), NO_EVIDENCE)


def untrained_log_ratios(table: pd.DataFrame, kinds: pd.Categorical) -> np.ndarray:
    """The log-likelihood ratios that training-free fusion gives a candidates table, with these ``query_kinds``."""
    return _calibrations().log_ratios(kinds, untrained_scores(table, modalities_of(table)))


@functools.cache
def _calibrations() -> Calibrations:
    """They were fitted along with the nulls, on whose scale they depend."""
    return Calibrations.from_json(read_card(BUNDLED / NULLS)["untrained"])
