"""Where the arrays of a new segment come from: the tracks' files, or an index that has the tracks already."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, Extracted
from coverfuse.catalogue.index import Index
from coverfuse.features.arrays import Arrays, Representation, presence
from coverfuse.features.bags import Statistics
from coverfuse.features.base import Modality
from coverfuse.features.resources import Resources
from coverfuse.indexing.columns import RENEW, ROW, for_extraction, lists, names_in, reads_files
from coverfuse.io.schema import PENDING
from coverfuse.migrations.indexes import upgrade_arrays
from coverfuse.retrieval.extraction import extract
from coverfuse.retrieval.requests import report_skipped
from coverfuse.retrieval.selection import Selection, has_modality


class ArraySource(Protocol):
    def catalogue(self, index: Index, tracks: pd.DataFrame) -> Catalogue:
        """Return a catalogue of the index, followed by these tracks with their arrays."""


@dataclass(frozen=True)
class FromFiles:
    """Extracts every modality."""

    modalities: Sequence[Modality]
    resources: Resources

    def catalogue(self, index: Index, tracks: pd.DataFrame) -> Catalogue:
        candidates = tracks.drop(columns="role", errors="ignore")
        catalogue = extract(index, candidates, Selection(list(self.modalities), []), self.resources)
        report_skipped(catalogue.extracted.skipped)
        if "role" not in tracks:
            return catalogue
        with_roles = replace(catalogue.extracted, tracks=tracks)  # the index keeps them, as it does any other cells
        return Catalogue(catalogue.index, with_roles, self.modalities, self.resources)


@dataclass(frozen=True)
class FromIndex:
    """Takes each track's arrays from its ``ROW`` of an index, so that its files need not be there.

    Modalities that work from the table are computed again. Any other reads the files only where ``RENEW`` lists it.

    Attributes:
        saved: The index that has the tracks, opened with the modalities that it has.
        modalities: Those that the tracks are to have.
        is_outdated: Whether the saved arrays must be converted.
        recounted: The modalities that keep none of their saved arrays, and so need not keep their statistics.
    """

    saved: Catalogue
    modalities: Sequence[Modality]
    is_outdated: bool = False
    recounted: set[str] = field(default_factory=set)

    def catalogue(self, index: Index, tracks: pd.DataFrame) -> Catalogue:
        resources = self.saved.resources
        is_first_segment = index.segments.size == 0
        statistics = self.saved.index.statistics | index.statistics
        arrays: dict[str, Representation] = {modality.name: {} for modality in self.modalities}
        for modality in self.saved.modalities:
            arrays[modality.name] = self._saved_arrays(modality, tracks, statistics, is_counted=is_first_segment)
        counted: Arrays = {}
        for modalities, positions in self._extractions(tracks, arrays):
            recounts = is_first_segment and all(modality.name in self.recounted for modality in modalities)
            known = counted if recounts else statistics | counted
            table = for_extraction(tracks.iloc[positions])
            fresh = extract(replace(index, statistics=known), table, Selection(modalities, []), resources)
            report_skipped(fresh.extracted.skipped)
            counted = counted | {name: array for name, array in fresh.index.statistics.items() if name not in known}
            for modality in modalities:
                _overwrite(arrays[modality.name], fresh.extracted, modality.name, positions, len(tracks))
        table = tracks.drop(columns=[ROW, RENEW], errors="ignore")
        extracted = Extracted(table, arrays, np.ones(len(tracks), bool), {})
        return Catalogue(replace(index, statistics=statistics | counted), extracted, self.modalities, resources)

    def _saved_arrays(
        self, modality: Modality, tracks: pd.DataFrame, statistics: Arrays, *, is_counted: bool
    ) -> Representation:
        """Read the tracks' arrays of one modality. A conversion may add to the ``statistics``."""
        rows = tracks[ROW].to_numpy(int)
        positions = np.flatnonzero(~np.isin(rows, self.lost_rows) & ~lists(tracks, PENDING, modality.name))
        positions = positions[np.argsort(rows[positions])]
        table = for_extraction(tracks.iloc[positions]).reset_index(drop=True)
        collection = self.saved.collection(modality.name, rows[positions], table)
        saved = collection.arrays
        if self.is_outdated and len(positions):
            collection = replace(collection, statistics=Statistics(np.full(len(positions), is_counted), statistics))
            saved = upgrade_arrays(self.saved.index, modality, collection)
        arrays: Representation = {}
        for name, saved_arrays in saved.items():
            by_position = dict(zip(positions.tolist(), saved_arrays, strict=True))
            arrays[name] = list(map(by_position.get, range(len(tracks))))
        return arrays

    @functools.cached_property
    def lost_rows(self) -> np.ndarray:
        """The rows of the saved index whose arrays are damaged."""
        files = self.saved.index.files
        return files.lost() if files and files.segments.parts is self.saved.index.segments.parts else np.zeros(0, int)

    def _extractions(
        self, tracks: pd.DataFrame, saved: dict[str, Representation]
    ) -> list[tuple[list[Modality], np.ndarray]]:
        """List what must be extracted: some modalities, and the positions of the tracks that need just those."""
        extractions = []
        for modality in self.modalities:
            if not reads_files(modality):
                # A table keeps no cell that was given as an array, so what was made of such a cell must stay.
                has_saved = np.any([np.zeros(len(tracks), bool), *map(presence, saved[modality.name].values())], axis=0)
                must_stay = has_saved & ~has_modality(tracks, modality) & ~lists(tracks, RENEW, modality.name)
                extractions.append(([modality], np.flatnonzero(~must_stay)))
        readers = list(filter(reads_files, self.modalities))
        groups = defaultdict(list)
        for position, cell in enumerate(tracks.get(RENEW, [])):
            groups[frozenset(names_in(cell) & {modality.name for modality in readers})].append(position)
        for names in sorted(groups, key=lambda names: -len(groups[names])):  # statistics are counted over the first
            extractions.append(([modality for modality in readers if modality.name in names], np.array(groups[names])))
        return [(modalities, positions) for modalities, positions in extractions if modalities and len(positions)]


def _overwrite(arrays: Representation, fresh: Extracted, modality: str, positions: np.ndarray, size: int) -> None:
    """Put a modality's ``fresh`` arrays at these positions among those of ``size`` tracks, but for unreadable files."""
    fresh_arrays = fresh.arrays[modality]
    for name in dict.fromkeys([*arrays, *fresh_arrays]):
        column = arrays.setdefault(name, [None] * size)
        for place, position in enumerate(positions.tolist()):
            if place not in fresh.skipped:
                column[position] = fresh_arrays[name][place] if name in fresh_arrays else None
