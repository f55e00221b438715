"""A modality's summary: one z-score from all of its features'."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from coverfuse.features.base import Feature
from coverfuse.io.schema import derived_column, features_of, modalities_of, summary_column

_AGREEMENT = 0.5  # the share of the other features' z-score that a feature is expected to give a pair it passed over


def summarise(table: Mapping[str, np.ndarray] | pd.DataFrame, features: Mapping[str, Feature]) -> np.ndarray:
    """The weighted mean of the z-scores that each pair has, with their long tails drawn in."""
    total = known = passed_over = np.float32(0)
    for column, feature in features.items():
        both = np.asarray(table[derived_column(column, "query")] + table[derived_column(column, "candidate")])
        z = 4 * np.arcsinh(both / 8)
        total = total + feature.weight * np.nan_to_num(z)
        known = known + feature.weight * ~np.isnan(z)
        passed_over = passed_over + feature.weight * np.isnan(z) * (feature.cost != "quick")
    # No pair may gain by having been passed over.
    discount = 1 - (1 - _AGREEMENT) * passed_over / max(sum(feature.weight for feature in features.values()), 1e-9)
    return (discount * total / np.where(known > 0, known, np.nan)).astype(np.float32)


def with_summaries(table: pd.DataFrame, features: Mapping[str, Feature]) -> pd.DataFrame:
    """The candidates table, with the summaries of the modalities that ``features`` describe made anew."""
    summaries = {}
    for modality in set(modalities_of(table)) & set(modalities_of(features)):
        own = {column: features[column] for column in features_of(table, modality) if column in features}
        if own:
            summaries[summary_column(modality)] = summarise(table, own)
    return table.assign(**summaries)
