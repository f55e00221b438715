"""Reciprocal rank fusion (Cormack, Clarke and Büttcher 2009)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.eval.metrics import ranks_within
from coverfuse.io.schema import summary_column

_RANK_OFFSET = 60  # the paper's constant k


def reciprocal_rank_fusion(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """Sum, for each pair, its reciprocal ranks by the modalities' summaries. A missing summary adds nothing."""
    queries = table["query"].to_numpy()
    scores = np.zeros(len(table))
    for name in modalities:
        summary = table[summary_column(name)].to_numpy()
        reciprocal_ranks = 1 / (_RANK_OFFSET + ranks_within(queries, summary))
        scores += np.where(np.isnan(summary), 0, reciprocal_ranks)
    return scores
