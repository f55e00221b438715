"""Candidates tables that come with raw scores alone, as a user of ``Ranker.fit`` may bring."""

import numpy as np
import pandas as pd

from coverfuse.data.pairs import Pairs
from coverfuse.features.base import Feature
from coverfuse.io.schema import features_of, modalities_of, split_column, summary_column
from coverfuse.ranking.derived import FeatureScores, feature_columns
from coverfuse.ranking.normalisation import Normaliser
from coverfuse.ranking.summary import summarise


def normalised_by_lists(table: pd.DataFrame) -> pd.DataFrame:
    """Add z-scores and a summary for each modality that has none, by normalising within the table's own lists."""
    bare_modalities = [name for name in modalities_of(table) if summary_column(name) not in table]
    if not bare_modalities:
        return table
    codes, ids = pd.factorize(pd.concat([table["query"], table["candidate"]]))
    pairs = Pairs(*np.split(codes, 2))
    columns: dict[str, np.ndarray] = {}
    for modality in bare_modalities:
        features = {column: Feature(split_column(column)[1]) for column in features_of(table, modality)}
        for column in features:
            scores = table[column].to_numpy(np.float32)
            normaliser = Normaliser.from_lists(pairs, scores, len(ids))
            columns |= feature_columns(column, scores, FeatureScores(pairs, scores, normaliser))
        columns[summary_column(modality)] = summarise(columns, features)
    return table.assign(**columns)
