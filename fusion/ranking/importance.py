"""How much a fusion depends on each feature."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from coverfuse.features.base import Feature
from coverfuse.io.schema import features_of, summary_column
from coverfuse.ranking.learning import Fusion
from coverfuse.ranking.summary import with_summaries

_MAX_PAIRS = 4000  # a larger table is sampled


def feature_importances(fusion: Fusion, table: pd.DataFrame, features: Mapping[str, Feature]) -> pd.Series:
    """Measure how far the scores move when each feature is shuffled among the pairs (after Breiman 2001).

    Returns each feature's share of the total movement, the largest first.
    """
    table = table.sample(min(len(table), _MAX_PAIRS), random_state=0).reset_index(drop=True)
    shuffled = table.sample(frac=1, random_state=1).reset_index(drop=True)
    baseline = fusion.scores(table)
    movements = {}
    for name in features_of(table):
        columns = [column for column in table if column.partition("@")[0] == name]  # it, and what is derived from it
        if name not in features:  # its modality's summary cannot be recomputed, so that is shuffled along with it
            columns.append(summary_column(name.partition(".")[0]))
        permuted = with_summaries(table.assign(**shuffled[columns]), features)
        movements[name] = np.abs(fusion.scores(permuted) - baseline).mean()
    total = max(sum(movements.values()), 1e-12)
    return (pd.Series(movements, dtype=float) / total).sort_values(ascending=False)
