"""Training-free fusion: each modality's summary as evidence, which adds up."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.io.schema import summary_column

_NEUTRAL, _MISMATCH_SLOPE = 1.5, 0.3
_SAME_WORDS, _SHARED_SAY = ("phonemes", "lyrics"), 0.6  # two views of one thing must not outvote the rest


def evidence(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """(pairs, modalities): each summary as something like a log-likelihood ratio of being a cover.

    A match counts in full. A mismatch counts against a pair only mildly, since a cover may be translated,
    retitled or reharmonised. A modality that cannot tell gives 0, which lies between the two.
    """
    summaries = table.reindex(columns=list(map(summary_column, modalities))).to_numpy(np.float32)
    excess = np.nan_to_num(summaries - _NEUTRAL)
    matches = np.maximum(excess, 0) + (np.log1p(np.exp(-2 * np.abs(excess))) - np.float32(np.log(2))) / 2  # softplus
    ratios = _MISMATCH_SLOPE * excess + (1 - _MISMATCH_SLOPE) * matches
    words = np.isin(modalities, _SAME_WORDS)
    ratios[np.ix_((~np.isnan(summaries[:, words])).sum(1) > 1, words)] *= _SHARED_SAY
    return ratios
