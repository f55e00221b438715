"""A modality's summary: one z-score from those of all its features."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from coverfuse.features.base import Feature
from coverfuse.io.schema import derived_column, features_of, modalities_of, summary_column

_LINEAR_RANGE = 4  # z-scores count about in full up to this size, and logarithmically beyond it
_SKIPPED_SHARE = 0.5  # a slow feature that skipped a pair is expected to give this share of the others' z-score


def summarise(table: Mapping[str, np.ndarray] | pd.DataFrame, features: Mapping[str, Feature]) -> np.ndarray:
    """Return the weighted mean of the z-scores that each pair has, with their long tails compressed; NaN if none.

    A feature's z-score is the mean of those seen from the query and from the candidate.
    """
    weighted_sum = np.float32(0)
    scored_weight = np.float32(0)
    skipped_weight = np.float32(0)
    for column, feature in features.items():
        both_sides = np.asarray(table[derived_column(column, "query")] + table[derived_column(column, "candidate")])
        z_scores = _LINEAR_RANGE * np.arcsinh(both_sides / (2 * _LINEAR_RANGE))
        is_missing = np.isnan(z_scores)
        is_skipped = is_missing & (feature.cost != "quick")
        weighted_sum = weighted_sum + feature.weight * np.nan_to_num(z_scores)
        scored_weight = scored_weight + feature.weight * ~is_missing
        skipped_weight = skipped_weight + feature.weight * is_skipped
    # No pair may gain by having been skipped.
    total_weight = max(sum(feature.weight for feature in features.values()), 1e-9)
    discount = 1 - (1 - _SKIPPED_SHARE) * skipped_weight / total_weight
    return (discount * weighted_sum / np.where(scored_weight > 0, scored_weight, np.nan)).astype(np.float32)


def with_summaries(table: pd.DataFrame, features: Mapping[str, Feature]) -> pd.DataFrame:
    """Return the candidates table with new summaries of the modalities that ``features`` describe."""
    summaries = {}
    for modality in set(modalities_of(table)) & set(modalities_of(features)):
        described = {column: features[column] for column in features_of(table, modality) if column in features}
        if described:
            summaries[summary_column(modality)] = summarise(table, described)
    return table.assign(**summaries)
