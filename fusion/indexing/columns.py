"""The columns that an index adds to its tracks to keep its books. Each but ``ROW`` lists names, between commas."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.data.identity import with_sources
from coverfuse.features.base import Modality
from coverfuse.io.schema import PENDING, SUGGESTED
from coverfuse.retrieval.selection import has_modality

# The schema declares those that are saved with the tracks. These exist only while an index is changed:
ROW = "@row"  # the track's row in the index as it was
RENEW = "@renew"  # the modalities that are to read the track's files again

Cells = dict[str, Any]  # one track's filled cells, by column


def as_cell(names: Iterable[str]) -> str:
    return ",".join(sorted(names))


def names_in(cell: object) -> set[str]:
    return set(cell.split(",")) - {""} if isinstance(cell, str) else set()


def lists(tracks: pd.DataFrame, column: str, name: str) -> np.ndarray:
    """Return for each track whether its cell in a column lists a name."""
    if column not in tracks:
        return np.zeros(len(tracks), bool)
    cells = [cell for cell in tracks[column].unique() if name in names_in(cell)]
    return tracks[column].isin(cells).to_numpy()


def with_listed(tracks: pd.DataFrame, column: str, names: Iterable[str], rows: np.ndarray) -> pd.DataFrame:
    """Return the tracks with these names added to a column's cells, where the mask ``rows`` is true."""
    cells = tracks[column].to_numpy(object, copy=True) if column in tracks else np.full(len(tracks), "", object)
    cells[rows] = [as_cell(names_in(cell).union(names)) for cell in cells[rows]]
    return tracks.assign(**{column: pd.array(cells, "str")})


def reads_files(modality: Modality) -> bool:
    """Return whether a modality extracts from files. Any other works from the table, which an index keeps."""
    return type(modality).requests is not Modality.requests


def has_arrays(tracks: pd.DataFrame, modality: Modality) -> np.ndarray:
    """Return for each track whether it has anything that the modality works from, and does not wait for it."""
    return has_modality(with_sources(tracks), modality) & ~lists(tracks, PENDING, modality.name)


def for_extraction(tracks: pd.DataFrame) -> pd.DataFrame:
    """Return the tracks without these columns, and without roles: every track of an index is a candidate."""
    return tracks.drop(columns=["role", SUGGESTED, PENDING, ROW, RENEW], errors="ignore")
