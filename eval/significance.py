"""Confidence intervals, paired significance tests and Shapley values.

Queries of one work rise and fall together, so it is works that are resampled, not queries.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

SIGNIFICANCE_LEVEL = 0.05
LOWER_IS_BETTER = ("mr1", "nar", "false_alarms")  # for every other metric, higher is better

_RESAMPLES = 4000  # of a bootstrap interval, and of a randomisation test
_MANY_WORKS = 1000  # from here an interval is narrow, and fewer resamples place its ends well enough
_RESAMPLES_FOR_MANY_WORKS = 1000
_BOOTSTRAP_BATCH = 100  # resamples that are held in memory at once
_RANDOMISATION_BATCH = 200  # the same, in a randomisation test
# A sum with random signs has at most this many times the tail of a normal distribution (Bentkus and Dzindzalieva 2015).
_GAUSSIAN_TAIL_FACTOR = 3.18


def interval(values: np.ndarray, works: np.ndarray, seed: int = 0) -> tuple[float, float]:
    """Compute the 95% bootstrap interval of the mean of ``values``. Both arrays have an entry for each query."""
    sums, query_counts = _sum_by_work(values, works)
    work_count = len(sums)
    # With a work's sum as the real part and its count as the imaginary part, one lookup resamples both.
    sums_and_counts = (sums[:, 0] + 1j * query_counts).astype(np.complex64)
    resamples = _RESAMPLES if work_count < _MANY_WORKS else _RESAMPLES_FOR_MANY_WORKS

    generator = np.random.default_rng(seed)
    batch_totals = []
    for _ in range(resamples // _BOOTSTRAP_BATCH):
        drawn_works = generator.integers(work_count, size=(_BOOTSTRAP_BATCH, work_count), dtype=np.int32)
        batch_totals.append(sums_and_counts.take(drawn_works).sum(1))
    totals = np.array(batch_totals)
    low, high = np.quantile(totals.real / totals.imag, [0.025, 0.975])
    return float(low), float(high)


def paired_p_values(differences: np.ndarray, works: np.ndarray, seed: int = 0) -> np.ndarray:
    """Test whether two systems do equally well, by a two-sided paired randomisation test.

    ``differences`` is (queries, tests), and one p-value is returned for each test. Below what the resamples can
    resolve, an upper bound takes their place, so that a p-value can stay small when it is corrected for many tests.
    """
    sums, _ = _sum_by_work(differences, works)
    observed = np.abs(sums.sum(0))

    generator = np.random.default_rng(seed)
    as_extreme = 0
    for _batch in range(_RESAMPLES // _RANDOMISATION_BATCH):
        signs = 2.0 * generator.integers(2, size=(_RANDOMISATION_BATCH, len(sums)), dtype=np.int8) - 1
        as_extreme += (np.abs(signs @ sums) >= observed - 1e-9).sum(0)
    sampled_p_values = (1 + as_extreme) / (1 + _RESAMPLES)

    z_scores = observed / np.sqrt((sums**2).sum(0)).clip(1e-12)
    upper_bounds = [_GAUSSIAN_TAIL_FACTOR * math.erfc(z / math.sqrt(2)) for z in z_scores]
    return np.minimum(sampled_p_values, upper_bounds)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Correct p-values for multiple testing, by Holm's step-down method."""
    order = np.argsort(p_values)
    tests_remaining = np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * tests_remaining).clip(max=1)
    return corrected


def shapley(values: Mapping[frozenset[str], np.ndarray]) -> dict[str, np.ndarray]:
    """Compute each player's Shapley value, from the value of every subset of the players, the empty one included."""
    players = sorted(frozenset().union(*values))
    shares = {}
    for player in players:
        others = [other for other in players if other != player]
        weighted_gains = []
        for size in range(len(players)):
            divisor = len(players) * math.comb(len(others), size)
            for members in itertools.combinations(others, size):
                coalition = frozenset(members)
                gain = values[coalition | {player}] - values[coalition]
                weighted_gains.append(gain / divisor)
        shares[player] = np.sum(weighted_gains, axis=0)
    return shares


def compare_systems(
    systems: Mapping[str, pd.DataFrame], works: np.ndarray, *, seed: int = 0, marked: Sequence[str] = ("map",)
) -> pd.DataFrame:
    """Summarise each system in a row: its mean metrics, the interval of its MAP, and a test against the first system.

    ``systems`` has each system's metrics by query, indexed by the query's position in ``works``. A test uses the
    queries that both systems have. For MAP and each ``marked`` metric, all pairs of systems are tested too, and the
    column ``METRIC_beats`` lists the rows (from 1) that are significantly worse.
    """
    table = pd.DataFrame([_summarise(name, metrics, works, seed) for name, metrics in systems.items()])
    if len(systems) < 2:
        return table

    per_query_tables = list(systems.values())
    available = [metric for metric in marked if metric in per_query_tables[-1]]
    firsts, seconds = np.triu_indices(len(systems), 1)  # the two systems of each pair
    for metric in dict.fromkeys(["map", *available]):
        values = pd.concat([metrics[metric] for metrics in per_query_tables], axis=1, ignore_index=True)
        differences = values.to_numpy()[:, firsts] - values.to_numpy()[:, seconds]
        p_values = paired_p_values(np.nan_to_num(differences), works[values.index], seed)
        shared_queries = np.isfinite(differences).sum(0)
        mean_differences = np.nansum(differences, 0) / shared_queries.clip(1)
        if metric == "map":
            with_first_system = firsts == 0
            changes = 0 - mean_differences[with_first_system]  # plain negation would make a change of 0 read -0.000
            table["map_change"] = np.append(np.nan, changes)
            table["p_value"] = np.append(np.nan, holm(p_values[with_first_system]))
        advantages = -mean_differences if metric in LOWER_IS_BETTER else mean_differences
        table[f"{metric}_beats"] = _beaten_rows(advantages, p_values, len(systems))
    return table


def _sum_by_work(values: np.ndarray, works: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sum (queries, columns) values into (works, columns), and count each work's queries."""
    work_codes = pd.factorize(works, sort=True)[0]
    columns = np.reshape(values, (len(work_codes), -1)).T
    sums = np.transpose([np.bincount(work_codes, column) for column in columns])
    return sums, np.bincount(work_codes)


def _summarise(name: str, metrics: pd.DataFrame, works: np.ndarray, seed: int) -> dict[str, object]:
    low, high = interval(metrics["map"].to_numpy(), works[metrics.index], seed)
    return {
        "name": name,
        "queries": len(metrics),
        **metrics.mean(),
        "map_low": low,
        "map_high": high,
        "queries_without_hit": int((metrics["listed"] == 0).sum()),
    }


def _beaten_rows(advantages: np.ndarray, p_values: np.ndarray, system_count: int) -> list[str]:
    """List, for each system, the rows (from 1) of those that it beats significantly.

    The arrays have an entry for each pair, in the order of ``np.triu_indices``. A positive advantage favours the first.
    """
    is_significant = holm(p_values) < SIGNIFICANCE_LEVEL
    wins = np.zeros((system_count, system_count))
    wins[np.triu_indices(system_count, 1)] = np.where(is_significant, np.sign(advantages), 0)
    beats = (wins - wins.T) > 0
    return [_as_ranges(np.flatnonzero(row) + 1) for row in beats]


def _as_ranges(numbers: np.ndarray) -> str:
    """Write rising numbers briefly, such as "2,3,5-9"."""
    gaps = np.flatnonzero(np.diff(numbers) > 1) + 1
    pieces = []
    for run in np.split(numbers, gaps):
        if len(run) > 2:
            pieces.append(f"{run[0]}-{run[-1]}")
        else:
            pieces.extend(map(str, run))
    return ",".join(pieces)
