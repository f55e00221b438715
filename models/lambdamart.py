"""LambdaMART (Burges 2010) on LightGBM, boosted from a starting score, and the linear fusion that gives it one."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from coverfuse.errors import InputError, first_line

if TYPE_CHECKING:
    import lightgbm

_FEWEST_TREES = 10
_PATIENCE = 15  # trees without a gain on the held-out lists, after which boosting stops
_MANY_VALUES = 2e7  # on fewer input values than this, LightGBM runs on one thread
_OPENMP_REMEDIES = {"darwin": "`brew install libomp`", "win32": "the Microsoft Visual C++ Redistributable"}


@dataclass(frozen=True)
class Lists:
    """The labelled candidate lists of several queries, concatenated."""

    inputs: np.ndarray  # (pairs, inputs); NaN is missing
    relevant: np.ndarray  # for each pair, whether it is a cover
    sizes: np.ndarray  # of the lists, in order
    start: np.ndarray  # the score that the trees add to
    rising: list[bool] | None = None  # for each input, whether the score must rise with it; by default, for all


@dataclass(frozen=True)
class TreeSettings:
    trees: int = 200  # at most
    leaves: int = 7
    learning_rate: float = 0.1
    measure: str = "map"  # or "ndcg": what early stopping watches
    seed: int = 0


def grow_trees(lists: Lists, settings: TreeSettings, held_out: Lists | None = None) -> "lightgbm.Booster":
    """Boost trees under monotone constraints. With ``held_out`` lists, ``best_iteration`` is where to stop."""
    lightgbm = _import_lightgbm()
    is_monotone = lists.rising or [True] * lists.inputs.shape[1]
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
        "monotone_constraints": list(map(int, is_monotone)),
        "deterministic": True,
        "feature_fraction_seed": 2 + settings.seed,  # 2 is LightGBM's default
        "force_col_wise": True,
        "num_threads": 1 if lists.inputs.size < _MANY_VALUES else 0,
        "verbosity": -1,
    }
    if held_out is None:
        booster = lightgbm.train(parameters, _dataset(lists), settings.trees)
        booster.best_iteration = 0  # which means all of the trees
        return booster
    early_stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
    booster = lightgbm.train(
        parameters, _dataset(lists), settings.trees, valid_sets=[_dataset(held_out)], callbacks=[early_stopping]
    )
    booster.best_iteration = min(max(booster.best_iteration, _FEWEST_TREES), settings.trees)
    return booster


def _dataset(lists: Lists) -> "lightgbm.Dataset":
    labels = lists.relevant.astype(int)
    return _import_lightgbm().Dataset(lists.inputs, labels, group=lists.sizes, init_score=lists.start)


def read_trees(text: str) -> "lightgbm.Booster":
    """Load trees from LightGBM's text format."""
    return _import_lightgbm().Booster(model_str=text)


def _import_lightgbm() -> Any:
    """Import LightGBM so that it can share a process with torch.

    On macOS each loads a different copy of OpenMP, and the threads of whichever came second crash the process (pytorch
    issue 121101, LightGBM issue 4897). So torch is loaded first there, and LightGBM starts no threads.
    """
    is_macos = sys.platform == "darwin"
    if is_macos:
        import torch  # noqa: F401
    try:
        import lightgbm
    except OSError as error:
        remedy = _OPENMP_REMEDIES.get(sys.platform, "your system's OpenMP library (libgomp1)")
        raise InputError(f"LightGBM cannot be loaded, and needs {remedy}: {first_line(error)}") from error
    if is_macos:
        lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
    return lightgbm


def fit_weights(lists: Lists, prior_weights: np.ndarray) -> np.ndarray:
    """Fit a non-negative weight for each input, by the softmax loss of each cover against its list's non-covers.

    A weak pull towards ``prior_weights`` settles the weights where the data cannot.
    """
    from scipy.optimize import minimize

    inputs = lists.inputs.astype(float)
    list_starts = np.cumsum(lists.sizes) - lists.sizes
    list_of_pair = np.repeat(np.arange(len(lists.sizes)), lists.sizes)
    covers = np.flatnonzero(lists.relevant)
    list_of_cover = list_of_pair[covers]
    cover_weights = 1 / np.bincount(list_of_cover)[list_of_cover]  # every query counts the same, as in MAP

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = inputs @ weights
        best_scores = np.maximum.reduceat(scores, list_starts)[list_of_pair]
        odds = np.exp((scores - best_scores).clip(-300))
        non_cover_odds = odds * ~lists.relevant

        # Each cover's softmax is over itself and the non-covers of its list.
        denominators = np.add.reduceat(non_cover_odds, list_starts)[list_of_cover] + odds[covers]
        non_cover_sums = np.add.reduceat(non_cover_odds[:, None] * inputs, list_starts)[list_of_cover]
        expected_inputs = (non_cover_sums + odds[covers, None] * inputs[covers]) / denominators[:, None]
        loss = cover_weights @ np.log(denominators / odds[covers])
        gradient = cover_weights @ (expected_inputs - inputs[covers])

        departure = weights - prior_weights
        return loss + (departure**2).sum(), gradient + 2 * departure

    bounds = [(0, None)] * len(prior_weights)
    return np.asarray(minimize(loss_and_gradient, prior_weights, jac=True, bounds=bounds).x)
