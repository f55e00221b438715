"""Comparing systems on all the queries, and on slices of them by a column of the tracks."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.eval.significance import compare_systems
from coverfuse.io.tables import column_name

_MOST_SLICES = 200


def compare_slices(
    systems: Mapping[str, pd.DataFrame], works: np.ndarray, tracks: pd.DataFrame, by: Sequence[str]
) -> pd.DataFrame:
    """``compare_systems`` for the slice "all", then for each value of each column. Metrics are by row."""
    slices = {"all": np.ones(len(tracks), bool)}
    for column in check_columns(tracks, by):
        values = tracks[column].astype("str")
        slices |= {f"{column}={value}": (values == value).to_numpy() for value in sorted(values.dropna().unique())}
    tables = []
    for name, inside in slices.items():
        parts = {system: metrics[inside[metrics.index]] for system, metrics in systems.items()}
        if all(len(part) for part in parts.values()):
            tables.append(compare_systems(parts, pd.Series(works)).assign(slice=name))
    table = pd.concat(tables, ignore_index=True)
    return table if by else table.drop(columns="slice")


def check_columns(tracks: pd.DataFrame, by: Sequence[str]) -> list[str]:
    columns = list(dict.fromkeys(map(column_name, by)))
    for column in columns:
        if column not in tracks:
            raise InputError(f"cannot slice by {column!r}: the tracks have {some(tracks.columns, 12)}")
        if tracks[column].astype("str").nunique() > _MOST_SLICES:
            raise InputError(f"cannot slice by {column!r}: it has more than {_MOST_SLICES} different values")
    return columns
