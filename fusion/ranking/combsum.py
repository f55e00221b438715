"""CombSUM (Fox and Shaw 1994): the sum of normalised scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.io.schema import derived_column, features_of


def comb_sum(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """Sum, for each pair, its features' z-scores as seen from the query. A missing one counts 0."""
    columns = []
    for modality in modalities:
        columns += [derived_column(feature, "query") for feature in features_of(table, modality)]
    return table[columns].sum(axis=1).to_numpy()
