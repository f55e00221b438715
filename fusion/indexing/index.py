"""An index's folder. ``model.json`` names its files, so replacing that one file changes it all at once."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, first_line
from coverfuse.extraction import filled_cells
from coverfuse.features.collection import Arrays, digest
from coverfuse.indexing.segments import Segment, read_arrays
from coverfuse.io.atomic import writing_model
from coverfuse.models.folders import CARD, read_card, write_card
from coverfuse.store import Store

FINGERPRINT = "@fingerprint"  # a column of its tracks


@dataclass(frozen=True)
class Basis:
    """What was fixed when the index was built, and holds for every track that is added or asked about."""

    modalities: list[str]
    options: dict[str, Any]  # the user's choice of models
    statistics: str  # the file of term weights and the like
    sample: list[int]  # the rows that give context
    thrifty: bool  # whether it counts as a large catalogue
    counts: dict[str, int]  # how many tracks each modality had


@dataclass(frozen=True)
class Index:
    """Tracks are known by their row. A later row with the same id takes an earlier one's place."""

    folder: Path
    basis: Basis
    statistics: Arrays
    segments: Sequence[Segment]
    models: dict[str, dict[str, str]]  # those behind its arrays, by role
    trained_on: dict[str, Any]  # what those were trained on

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.segments)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @functools.cached_property
    def labels(self) -> pd.DataFrame:
        """Each row's ``id``, ``work`` and fingerprint."""
        names = ["id", "work", FINGERPRINT]
        parts = [s.table.select([name for name in names if name in s.table.column_names]) for s in self.segments]
        return pd.concat([pd.DataFrame(columns=names, dtype="str"), *(p.to_pandas() for p in parts)], ignore_index=True)

    @functools.cached_property
    def live(self) -> np.ndarray:
        return ~self.labels["id"].duplicated(keep="last").to_numpy()

    def rows_with(self, column: str, values: pd.Series) -> np.ndarray:
        return np.flatnonzero(self.labels[column].isin(values.dropna()) & self.live)

    def tracks(self, rows: np.ndarray | None = None) -> pd.DataFrame:
        """The table of these rows, which are in order; by default, of all that are live."""
        rows = np.flatnonzero(self.live) if rows is None else rows
        parts = [segment.table.take(own).to_pandas() for segment, own in self._split(rows)]
        return pd.concat([pd.DataFrame(columns=["id", FINGERPRINT], dtype="str"), *parts], ignore_index=True)

    def take(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """One array for each of these rows, which are in order."""
        return [array for segment, own in self._split(rows) for array in segment.take(column, own)]

    def _split(self, rows: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        parts = np.split(rows, rows.searchsorted(self.starts[1:]))
        for segment, start, own in zip(self.segments, self.starts, parts, strict=False):
            if len(own):
                yield segment, own - start

    def save(self) -> None:
        """Make this the folder's index, and delete the files that it does not name."""
        names = [segment.name for segment in self.segments]
        with writing_model(self.folder, "index") as staging:
            facts = {"basis": asdict(self.basis), "segments": names, "models": self.models}
            write_card(staging, "index", **facts, trained_on=self.trained_on)
        for file in self.folder.glob("*.arrow"):
            if _is_ours(file) and file.name.split(".")[0] not in (*names, self.basis.statistics):
                with contextlib.suppress(PermissionError):  # Windows keeps a mapped file; a later save deletes it
                    file.unlink()


def _is_ours(file: Path) -> bool:
    return len(file.name.removeprefix(".").split(".")[0]) == 32


def open_index(folder: Path) -> Index:
    """The index as it is now. It stays open for later calls, until it changes."""
    status = (folder / CARD).stat()
    try:
        return _open(folder.resolve(), status.st_ino, status.st_mtime_ns)
    except (OSError, ValueError, KeyError, TypeError) as error:
        if isinstance(error, InputError):
            raise
        if (folder / CARD).stat().st_mtime_ns != status.st_mtime_ns:  # it grew while we were opening it
            return open_index(folder)
        raise InputError(f"{folder}: the index is damaged ({first_line(error)}); build it in a new folder") from error


@functools.lru_cache(maxsize=2)
def _open(folder: Path, *_version: int) -> Index:
    card = read_card(folder, "index")
    basis, segments = Basis(**card["basis"]), [Segment(folder, name) for name in card["segments"]]
    statistics = read_arrays(folder / f"{basis.statistics}.statistics.arrow")
    return Index(folder, basis, statistics, segments, card["models"], card["trained_on"])


def fingerprints(tracks: pd.DataFrame, store: Store) -> pd.Series:
    """For each track, a hash of its cells and of its files' content."""

    def of_cell(column: str, value: Any) -> str:
        with contextlib.suppress(OSError):  # extraction names a missing file
            if column in ("audio", "chroma"):
                return store.content_digest(value) + (value if isinstance(value, str) else "")
        return str(value)

    rows = filled_cells(tracks.drop(columns=[FINGERPRINT, "role", "dataset"], errors="ignore"))
    return pd.Series([digest(sorted((c, of_cell(c, v)) for c, v in row.items())) for row in rows], tracks.index, "str")
