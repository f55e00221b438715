"""LambdaMART (Burges 2010) on LightGBM, boosted from a starting score, and the linear fusion that gives it one."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from coverfuse.errors import InputError, first_line

if TYPE_CHECKING:
    import lightgbm

_FEWEST_TREES = 10


@dataclass(frozen=True)
class Lists:
    """Labelled candidate lists, end to end."""

    inputs: np.ndarray  # (pairs, inputs); NaN is missing
    relevant: np.ndarray
    sizes: np.ndarray  # of the lists, in order
    start: np.ndarray  # the score that the trees add to
    rising: list[bool] | None = None  # for each input, whether more is more alike; by default, for all


@dataclass(frozen=True)
class TreeSettings:
    trees: int = 200  # at most
    leaves: int = 7
    learning_rate: float = 0.1
    measure: str = "map"  # or "ndcg": what early stopping watches
    seed: int = 0


def grow_trees(lists: Lists, settings: TreeSettings, held_out: Lists | None = None) -> "lightgbm.Booster":
    """Trees under monotone constraints. With ``held_out`` lists, ``best_iteration`` is where to stop."""
    lightgbm = _lightgbm()
    parameters = {
        "objective": "lambdarank",
        "metric": settings.measure,
        "eval_at": [int(lists.sizes.max())],
        "num_leaves": settings.leaves,
        "learning_rate": settings.learning_rate,
        "min_data_in_leaf": int(np.clip(len(lists.inputs) // 100, 5, 100)),
        "lambda_l2": 10.0,
        "feature_fraction": 0.5,
        "max_bin": 31,
        "bin_construct_sample_cnt": max(2000, len(lists.inputs) // 10),
        "monotone_constraints": list(map(int, lists.rising or [True] * lists.inputs.shape[1])),
        "deterministic": True,
        "feature_fraction_seed": 2 + settings.seed,  # 2 is LightGBM's own
        "force_col_wise": True,
        "num_threads": 1 if lists.inputs.size < 2e7 else 0,
        "verbosity": -1,
    }
    training, *validation = (
        lightgbm.Dataset(part.inputs, part.relevant.astype(int), group=part.sizes, init_score=part.start)
        for part in (lists, held_out)
        if part is not None
    )
    stop = [lightgbm.early_stopping(15, verbose=False)] if validation else []
    booster = lightgbm.train(parameters, training, settings.trees, valid_sets=validation, callbacks=stop)
    booster.best_iteration = min(max(booster.best_iteration, _FEWEST_TREES), settings.trees) if validation else 0
    return booster


def read_trees(text: str) -> "lightgbm.Booster":
    return _lightgbm().Booster(model_str=text)


def _lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        remedy = "`brew install libomp`" if sys.platform == "darwin" else "your system's OpenMP library (libgomp1)"
        raise InputError(f"LightGBM cannot be loaded, and needs {remedy}: {first_line(error)}") from error
    if sys.platform == "darwin":  # there, torch loads an OpenMP of its own, and threads of both are known to crash
        lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
    return lightgbm


def fit_weights(lists: Lists, usual: np.ndarray) -> np.ndarray:
    """Non-negative weights of the inputs that make each cover likely against its list's other candidates."""
    from scipy.optimize import minimize

    owners = np.repeat(np.arange(len(lists.sizes)), lists.sizes)
    starts, covers = np.cumsum(lists.sizes) - lists.sizes, np.flatnonzero(lists.relevant)
    shares = 1 / np.bincount(owners[covers])[owners[covers]]  # every query counts the same, as in MAP
    inputs = lists.inputs.astype(float)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = inputs @ weights
        odds = np.exp((scores - np.maximum.reduceat(scores, starts)[owners]).clip(-300))
        rivals = odds * ~lists.relevant
        totals = np.add.reduceat(rivals, starts)[owners[covers]] + odds[covers]
        pulls = np.add.reduceat(rivals[:, None] * inputs, starts)[owners[covers]] + odds[covers, None] * inputs[covers]
        gradient = shares @ (pulls / totals[:, None] - inputs[covers])
        # A weak pull towards the ``usual`` weights settles them where the data cannot.
        return shares @ np.log(totals / odds[covers]) + ((weights - usual) ** 2).sum(), gradient + 2 * (weights - usual)

    return np.asarray(minimize(loss, usual, jac=True, bounds=[(0, None)] * len(usual)).x)
