"""Reciprocal rank fusion (Cormack, Clarke and Büttcher 2009)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.eval.metrics import ranks_within
from coverfuse.io.schema import summary_column

_K = 60  # the paper's constant


def reciprocal_rank_fusion(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """Over the modalities' summaries. A missing one adds nothing."""
    queries, scores = table["query"].to_numpy(), np.zeros(len(table))
    for name in modalities:
        summary = table[summary_column(name)].to_numpy()
        scores += ~np.isnan(summary) / (_K + ranks_within(queries, summary))
    return scores
