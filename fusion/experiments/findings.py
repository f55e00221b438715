"""Measured systems side by side: on all the queries, and on slices of them by a column of the tracks."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from coverfuse.data.labels import Labels
from coverfuse.errors import InputError, some
from coverfuse.eval.metrics import pooled_decisions
from coverfuse.eval.significance import compare_systems
from coverfuse.experiments.measuring import Measured
from coverfuse.io.delimited import column_name

_MAX_SLICES = 200  # different values of a column that is sliced by
_DEFAULT_TESTED_METRICS = ("mr1", "nar")  # tested for significance besides MAP, unless the user chooses metrics


@dataclass(frozen=True)
class Findings:
    """The measured systems that a report shows. Every system is tested against the first."""

    systems: Mapping[str, Measured]
    tracks: pd.DataFrame
    labels: Labels
    left_out: int  # the number of queries that were not measured, because they were seen in training
    by: Sequence[str] = ()  # columns of the tracks to slice by
    metrics: Sequence[str] = ()  # those that the user chose
    seed: int = 0  # of the intervals and the tests
    extras: pd.DataFrame = field(default_factory=pd.DataFrame)  # more columns for the results, indexed by system

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        """Return a row for each system on all the queries, and then for each system in each slice."""
        slice_tables = []
        for slice_name, in_slice in self._slices().items():
            comparison = self._compare(in_slice)
            if slice_name == "all":
                comparison = comparison.join(self.extras, on="name")
            if len(comparison):
                slice_tables.append(comparison.assign(slice=slice_name))
        table = pd.concat(slice_tables, ignore_index=True)

        facts = pd.DataFrame([system.facts for system in self.systems.values()], index=list(self.systems))
        names_and_facts = table[["name"]].join(facts, on="name")
        table = pd.concat([names_and_facts, table.drop(columns="name")], axis=1)
        table = table.assign(seen_in_training=self.left_out)
        return table if self.by else table.drop(columns="slice")

    def per_query(self) -> pd.DataFrame:
        """Return a row for each system and query, with the queries in the order in which the user gave them."""
        tables = []
        for name, system in self.systems.items():
            metrics = system.metrics
            if system.decisions is not None:
                metrics = metrics.join(system.decisions, how="outer")
            users_order = np.argsort(self.tracks.index[metrics.index])
            metrics = metrics.iloc[users_order]
            rows = metrics.index
            names = {"name": name, "query": self.tracks["id"].array[rows], "work": self.labels.works[rows]}
            tables.append(pd.DataFrame(names, index=rows).join(metrics))
        return pd.concat(tables, ignore_index=True)

    def _slices(self) -> dict[str, np.ndarray]:
        """Return each slice's mask of the tracks, under a name such as "all" or "language=en"."""
        slices = {"all": np.ones(len(self.tracks), bool)}
        for column in self.by:
            values = self.tracks[column].astype("str")
            for value in sorted(values.dropna().unique()):
                slices[f"{column}={value}"] = (values == value).to_numpy()
        return slices

    def _compare(self, in_slice: np.ndarray) -> pd.DataFrame:
        """Compare the systems on the queries of a slice. The table is empty if any system has none of them."""
        metrics = {name: system.metrics[in_slice[system.metrics.index]] for name, system in self.systems.items()}
        if any(len(table) == 0 for table in metrics.values()):
            return pd.DataFrame()
        tested_metrics = self.metrics or _DEFAULT_TESTED_METRICS
        comparison = compare_systems(metrics, self.labels.grouped.codes, seed=self.seed, marked=tested_metrics)

        decision_rows = []
        for system in self.systems.values():
            if system.decisions is not None:
                decisions = system.decisions[in_slice[system.decisions.index]]
                decision_rows.append(pooled_decisions(decisions))
        return comparison.join(pd.DataFrame(decision_rows))


def check_slice_columns(tracks: pd.DataFrame, by: Sequence[str]) -> list[str]:
    """Return the standard names of the columns to slice by. Refuse one that is missing or has too many values."""
    columns = list(dict.fromkeys(map(column_name, by)))
    for column in columns:
        if column not in tracks:
            raise InputError(f"cannot slice by {column!r}: the tracks have {some(tracks.columns, 12)}")
        if tracks[column].astype("str").nunique() > _MAX_SLICES:
            raise InputError(f"cannot slice by {column!r}: it has more than {_MAX_SLICES} different values")
    return columns


def choose_rows(kinds: Mapping[str, str], requested: Sequence[str]) -> list[str]:
    """Return the systems that the user requested, in that order, or all of them if none was.

    ``kinds`` has each system's kind, by name. An item of ``requested`` is a name, a kind that stands for all of its
    systems, or several of these with commas between them.
    """
    words = []
    for item in requested:
        parts = [item] if item in kinds else item.split(",")  # a name may itself hold a comma
        words += [part.strip() for part in parts]

    chosen = []
    unknown = []
    for word in dict.fromkeys(words):
        if word in kinds:
            chosen.append(word)
        elif word in kinds.values():
            chosen += [name for name, kind in kinds.items() if kind == word]
        else:
            unknown.append(word)
    if unknown:
        choices = [*kinds, *dict.fromkeys(kinds.values())]
        raise InputError(f"there is no row {some(unknown)}; choose from {some(choices, 60)}")
    return list(dict.fromkeys(chosen)) or list(kinds)
