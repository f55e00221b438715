"""CombSUM (Fox and Shaw 1994): the sum of normalised scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.io.schema import derived_column, features_of


def comb_sum(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """Over every feature's z-score among its query's. A missing one counts 0."""
    columns = [derived_column(column, "query") for name in modalities for column in features_of(table, name)]
    return table[columns].sum(axis=1).to_numpy()
