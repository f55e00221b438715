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
_SAME_WORDS_WEIGHT = 0.6  # of each of the modalities that hear the same words, so that they do not outvote the rest


def evidence(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """Turn each summary into something like a log-likelihood ratio of being a cover, as (pairs, modalities).

    A match counts in full. A mismatch counts against a pair only mildly, since a cover may be translated,
    retitled or reharmonised. A modality that cannot tell gives 0, which lies between the two. The best part
    of a long recording counts in place of the whole, where it matches better.
    """
    summaries = table.reindex(columns=list(map(summary_column, modalities))).to_numpy(np.float32)
    part_gains = table.reindex(columns=[derived_column(name, "part") for name in modalities]).to_numpy(np.float32)
    excess = np.nan_to_num(summaries + np.nan_to_num(part_gains) - NEUTRAL_Z_SCORE)
    ratios = _MISMATCH_SLOPE * excess + (1 - _MISMATCH_SLOPE) * _softplus(excess)

    hears_words = np.isin(modalities, SAME_WORDS)
    is_heard_twice = (~np.isnan(summaries[:, hears_words])).sum(1) > 1
    ratios[np.ix_(is_heard_twice, hears_words)] *= _SAME_WORDS_WEIGHT
    return ratios


def has_evidence(table: pd.DataFrame) -> np.ndarray:
    """Return, for each pair, whether any modality can tell."""
    summaries = table[list(map(summary_column, modalities_of(table)))].to_numpy(np.float32)
    return ~np.isnan(summaries).all(1)


def untrained_scores(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """Score each pair by the sum of these modalities' evidence."""
    return np.where(has_evidence(table), evidence(table, modalities).sum(1), NO_EVIDENCE)


def untrained_log_ratios(table: pd.DataFrame, kinds: pd.Categorical) -> np.ndarray:
    """Return the log-likelihood ratios of training-free fusion, for a candidates table with these ``query_kinds``."""
    return _bundled_calibrations().log_ratios(kinds, untrained_scores(table, modalities_of(table)))


def _softplus(values: np.ndarray) -> np.ndarray:
    """Compute a smooth ``max(values, 0)``, lowered so that it passes through the origin."""
    smoothing = (np.log1p(np.exp(-2 * np.abs(values))) - np.float32(np.log(2))) / 2
    return np.maximum(values, 0) + smoothing


@functools.cache
def _bundled_calibrations() -> Calibrations:
    """Load the curves of training-free fusion. They were fitted along with the nulls, on whose scale they depend."""
    return Calibrations.from_json(read_card(BUNDLED / NULLS)["untrained"])
