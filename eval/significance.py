"""Intervals, tests and shares. Queries of one work rise and fall together, so works are what is resampled."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

DRAWS = 4000
LEVEL = 0.05
LESS_IS_BETTER = ("mr1", "nar", "false_alarms")
_MANY_WORKS = 1000  # from here an interval is narrow, and 1,000 draws place its ends well enough
_GAUSSIAN_TAILS = 3.18  # a sum of random signs has at most this times a normal's tail (Bentkus and Dzindzalieva 2015)


def _by_work(values: np.ndarray, works: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums (works, columns) of values (queries, columns), and each work's number of queries."""
    codes = pd.factorize(works, sort=True)[0]
    columns = np.reshape(values, (len(codes), -1)).T
    return np.transpose([np.bincount(codes, column) for column in columns]), np.bincount(codes)


def interval(values: np.ndarray, works: np.ndarray, seed: int = 0) -> tuple[float, float]:
    """The 95% bootstrap interval of the mean of one value a query."""
    sums, counts = _by_work(values, works)
    both, generator = (sums[:, 0] + 1j * counts).astype(np.complex64), np.random.default_rng(seed)  # one lookup
    batches = DRAWS // 100 if len(sums) < _MANY_WORKS else 10
    draws = (generator.integers(len(sums), size=(100, len(sums)), dtype=np.int32) for _ in range(batches))
    totals = np.array([both.take(draw).sum(1) for draw in draws])
    low, high = np.quantile(totals.real / totals.imag, [0.025, 0.975])
    return float(low), float(high)


def paired_p_values(differences: np.ndarray, works: np.ndarray, seed: int = 0) -> np.ndarray:
    """Two-sided randomisation tests that two systems do equally well: one for each column of (queries, tests).

    Below what the draws can resolve, a bound takes their place, so that correcting for many tests leaves some.
    """
    sums, generator = _by_work(differences, works)[0], np.random.default_rng(seed)
    observed, reached = np.abs(sums.sum(0)), 0
    for _ in range(20):
        signs = 2.0 * generator.integers(2, size=(DRAWS // 20, len(sums)), dtype=np.int8) - 1
        reached += (np.abs(signs @ sums) >= observed - 1e-9).sum(0)
    deviations = observed / np.sqrt((sums**2).sum(0)).clip(1e-12)
    bounds = [_GAUSSIAN_TAILS * math.erfc(z / math.sqrt(2)) for z in deviations]
    return np.minimum((1 + reached) / (1 + DRAWS), bounds)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction for making several tests."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected


def shapley(values: Mapping[frozenset[str], np.ndarray]) -> dict[str, np.ndarray]:
    """Each player's Shapley share, from the value of every subset of players, the empty one included."""
    players = sorted(frozenset().union(*values))
    return {
        player: np.sum(
            [
                (values[frozenset(others) | {player}] - values[frozenset(others)])
                / (len(players) * math.comb(len(players) - 1, size))
                for size in range(len(players))
                for others in itertools.combinations([other for other in players if other != player], size)
            ],
            axis=0,
        )
        for player in players
    }


def compare_systems(
    systems: Mapping[str, pd.DataFrame], works: np.ndarray, *, seed: int = 0, marked: Sequence[str] = ("map",)
) -> pd.DataFrame:
    """One row a system: its mean metrics, the interval of its MAP, and its difference from the first.

    Each table's index is its queries' places in ``works``. Tests use the queries that both systems have. For each
    ``marked`` metric, ``METRIC_beats`` lists the rows, from 1, that are significantly worse, among all pairs.
    """
    rows = []
    for name, metrics in systems.items():
        low, high = interval(metrics["map"].to_numpy(), works[metrics.index], seed)
        row = {"name": name, "queries": len(metrics), **metrics.mean(), "map_low": low, "map_high": high}
        rows.append(row | {"queries_without_hit": int((metrics["listed"] == 0).sum())})
    table = pd.DataFrame(rows)
    if len(systems) < 2:
        return table
    firsts, seconds = np.triu_indices(len(systems), 1)
    for metric in dict.fromkeys(["map", *(name for name in marked if name in metrics)]):
        values = pd.concat([own[metric] for own in systems.values()], axis=1, ignore_index=True)
        differences = values.to_numpy()[:, firsts] - values.to_numpy()[:, seconds]
        p_values = paired_p_values(np.nan_to_num(differences), works[values.index], seed)
        gains = np.nansum(differences, 0) / np.isfinite(differences).sum(0).clip(1)
        if metric == "map":
            table["map_change"] = np.append(np.nan, 0 - gains[firsts == 0])
            table["p_value"] = np.append(np.nan, holm(p_values[firsts == 0]))
        leads = np.zeros((len(systems), len(systems)))
        leads[firsts, seconds] = np.sign(gains) * (holm(p_values) < LEVEL) * (-1 if metric in LESS_IS_BETTER else 1)
        table[f"{metric}_beats"] = [_as_ranges(np.flatnonzero(row > 0) + 1) for row in leads - leads.T]
    return table


def _as_ranges(numbers: np.ndarray) -> str:
    """Such as "2,3,5-9"."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
