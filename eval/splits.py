"""Splits by work. A split depends on the works' names alone, never on the order of rows."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd


def assign_folds(works: Iterable[object], folds: int, *, salt: str = "") -> np.ndarray:
    """The fold, from 0, of each row. A work's rows share a fold, and folds hold equally many works.

    Another ``salt`` gives an unrelated split.
    """
    codes, names = pd.factorize(pd.Series(works), use_na_sentinel=False)
    digests = [hashlib.sha256(f"{salt}/{name}".encode()).hexdigest() for name in names]
    return (np.argsort(np.argsort(digests)) % folds)[codes]
