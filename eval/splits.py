"""Splits by work. A split depends on the works' names alone, never on the order of rows."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd


def assign_folds(works: Iterable[object], folds: int, *, salt: str = "") -> np.ndarray:
    """Return the fold (from 0) of each row, given its work.

    A work's rows share a fold, and the folds hold equally many works. Another ``salt`` gives an unrelated split.
    """
    work_codes, work_names = pd.factorize(pd.Series(works), use_na_sentinel=False)
    digests = [hashlib.sha256(f"{salt}/{name}".encode()).hexdigest() for name in work_names]
    rank_by_digest = np.argsort(np.argsort(digests))
    fold_of_work = rank_by_digest % folds
    return fold_of_work[work_codes]
