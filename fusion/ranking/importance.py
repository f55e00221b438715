"""How much a fusion depends on each feature."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from coverfuse.features.base import Feature
from coverfuse.io.schema import features_of, summary_column
from coverfuse.ranking.learning import Fusion
from coverfuse.ranking.summary import with_summaries

_MOST_PAIRS = 4000


def feature_importances(fusion: Fusion, table: pd.DataFrame, features: Mapping[str, Feature]) -> pd.Series:
    """By feature, how far the scores move when it is shuffled among the pairs (after Breiman 2001), as a share."""
    table = table.sample(min(len(table), _MOST_PAIRS), random_state=0).reset_index(drop=True)
    shuffled, usual = table.sample(frac=1, random_state=1).reset_index(drop=True), fusion.scores(table)
    moves = {}
    for name in features_of(table):
        own = [column for column in table if column.partition("@")[0] == name]
        own += [] if name in features else [summary_column(name.partition(".")[0])]
        moves[name] = np.abs(fusion.scores(with_summaries(table.assign(**shuffled[own]), features)) - usual).mean()
    return (pd.Series(moves, dtype=float) / max(sum(moves.values()), 1e-12)).sort_values(ascending=False)
