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

_MOST_SLICES = 200


@dataclass(frozen=True)
class Findings:
    """What a report shows. Every system is tested against the first."""

    systems: Mapping[str, Measured]
    tracks: pd.DataFrame
    labels: Labels
    left_out: int  # queries that were seen in training
    by: Sequence[str] = ()
    metrics: Sequence[str] = ()  # that the user chose
    seed: int = 0
    extras: pd.DataFrame = field(default_factory=pd.DataFrame)  # more columns, by system

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        """A row for each system, in the slice "all" and then for each value of each column."""
        slices = {"all": np.ones(len(self.tracks), bool)}
        for column in self.by:
            values = self.tracks[column].astype("str")
            slices |= {f"{column}={value}": (values == value).to_numpy() for value in sorted(values.dropna().unique())}
        tables = {name: self._compare(inside) for name, inside in slices.items()}
        tables["all"] = tables["all"].join(self.extras, on="name")
        table = pd.concat([own.assign(slice=name) for name, own in tables.items() if len(own)], ignore_index=True)
        facts = pd.DataFrame([own.facts for own in self.systems.values()], list(self.systems))
        table = pd.concat([table[["name"]].join(facts, on="name"), table.drop(columns="name")], axis=1)
        table = table.assign(seen_in_training=self.left_out)
        return table if self.by else table.drop(columns="slice")

    def per_query(self) -> pd.DataFrame:
        """A row for each system and query."""
        tables = []
        for name, own in self.systems.items():
            table = own.metrics if own.decisions is None else own.metrics.join(own.decisions, how="outer")
            table = table.iloc[np.argsort(self.tracks.index[table.index])]  # in the user's order
            queries = {"query": self.tracks["id"].array[table.index], "work": self.labels.works[table.index]}
            tables.append(pd.DataFrame({"name": name} | queries, table.index).join(table))
        return pd.concat(tables, ignore_index=True)

    def _compare(self, inside: np.ndarray) -> pd.DataFrame:
        parts = {name: own.metrics[inside[own.metrics.index]] for name, own in self.systems.items()}
        if not all(map(len, parts.values())):
            return pd.DataFrame()
        marked = self.metrics or ("mr1", "nar")
        table = compare_systems(parts, self.labels.grouped.codes, seed=self.seed, marked=marked)
        decided = [own.decisions for own in self.systems.values() if own.decisions is not None]
        return table.join(pd.DataFrame([pooled_decisions(own[inside[own.index]]) for own in decided]))


def check_columns(tracks: pd.DataFrame, by: Sequence[str]) -> list[str]:
    columns = list(dict.fromkeys(map(column_name, by)))
    for column in columns:
        if column not in tracks:
            raise InputError(f"cannot slice by {column!r}: the tracks have {some(tracks.columns, 12)}")
        if tracks[column].astype("str").nunique() > _MOST_SLICES:
            raise InputError(f"cannot slice by {column!r}: it has more than {_MOST_SLICES} different values")
    return columns


def choose_rows(kinds: Mapping[str, str], asked: Sequence[str]) -> list[str]:
    """The systems that the user names, in that order; a kind stands for all of its systems. By default, all."""
    words = [word.strip() for text in asked for word in ([text] if text in kinds else text.split(","))]
    found = {word: [word] if word in kinds else [n for n, kind in kinds.items() if kind == word] for word in words}
    if unknown := [word for word, names in found.items() if not names]:
        raise InputError(
            f"there is no row {some(unknown)}; choose from {some([*kinds, *dict.fromkeys(kinds.values())], 60)}"
        )
    return list(dict.fromkeys(name for names in found.values() for name in names)) or list(kinds)
