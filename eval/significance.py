"""Intervals, tests and shares. Queries of one work rise and fall together, so works are what is resampled."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

DRAWS = 4000
_MANY_WORKS = 1000  # from here an interval is narrow, and 1,000 draws place its ends well enough


def _by_work(values: np.ndarray, works: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes = pd.factorize(works, sort=True)[0]
    return np.bincount(codes, values), np.bincount(codes)


def interval(values: np.ndarray, works: np.ndarray) -> tuple[float, float]:
    """The 95% bootstrap interval of the mean of one value a query."""
    sums, counts = _by_work(values, works)
    generator = np.random.default_rng(0)
    batches = DRAWS // 100 if len(sums) < _MANY_WORKS else 10
    draws = (generator.integers(len(sums), size=(100, len(sums))) for _ in range(batches))
    low, high = np.quantile([sums[draw].sum(1) / counts[draw].sum(1) for draw in draws], [0.025, 0.975])
    return float(low), float(high)


def paired_p_value(differences: np.ndarray, works: np.ndarray) -> float:
    """Two-sided randomisation test that two systems do equally well, from their difference on each query."""
    sums = _by_work(differences, works)[0]
    generator = np.random.default_rng(0)
    flipped = [generator.choice([-1.0, 1.0], (DRAWS // 20, len(sums))) @ sums for _ in range(20)]
    return float((1 + (np.abs(flipped) >= abs(sums.sum()) - 1e-12).sum()) / (1 + DRAWS))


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


def compare_systems(systems: Mapping[str, pd.DataFrame], works: pd.Series) -> pd.DataFrame:
    """One row a system: its mean metrics, the interval of its MAP, and its difference from the first.

    Each table has one row a query, as ``works`` has. Tests use the queries that both systems answered.
    """
    reference = next(iter(systems.values()))["map"]
    rows: list[dict[str, object]] = []
    for name, metrics in systems.items():
        low, high = interval(metrics["map"].to_numpy(), works[metrics.index].to_numpy())
        row = {"name": name, "queries": len(metrics), **metrics.mean(), "map_low": low, "map_high": high}
        row["queries_without_hit"] = int((metrics["listed"] == 0).sum())
        if rows and len(difference := (metrics["map"] - reference).dropna()):
            p_value = paired_p_value(difference.to_numpy(), works[difference.index].to_numpy())
            row |= {"map_change": difference.mean(), "p_value": p_value}
        rows.append(row)
    table = pd.DataFrame(rows)
    if "p_value" in table:
        tested = table["p_value"].notna()
        table.loc[tested, "p_value"] = holm(table.loc[tested, "p_value"].to_numpy())
    return table
