"""Building and changing an index, by three means.

*Appending* packs tracks into a new segment, against the cohort and the statistics that the index has. It costs the
same however large the index is. *Compacting* packs a segment again without its dead rows. A *rebuild* makes all that
is derived afresh from the index's own arrays, and is the one answer to everything else: damage, an earlier release,
a new modality, a cohort that has been outgrown, and the removal of a reference track.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.catalogue.approximate import Approximate
from coverfuse.catalogue.catalogue import Catalogue, Extracted
from coverfuse.catalogue.index import Basis, Index
from coverfuse.data.identity import blind_order, identified, with_sources
from coverfuse.data.manifest import Manifest
from coverfuse.errors import InputError
from coverfuse.features.base import Modality
from coverfuse.features.resources import Resources
from coverfuse.indexing import segmenting
from coverfuse.indexing.columns import RENEW, ROW, for_extraction, has_arrays, lists, reads_files, with_listed
from coverfuse.indexing.renewing import with_the_rest_renewed
from coverfuse.indexing.sources import ArraySource, FromFiles, FromIndex
from coverfuse.io.index_writing import save_segment
from coverfuse.io.schema import PENDING
from coverfuse.migrations.indexes import current_manifest
from coverfuse.ranking.normalisation import COHORT_SIZE
from coverfuse.retrieval.extraction import admit
from coverfuse.retrieval.shortlist import is_large

_SMALL = 1000  # tracks: such an index is quick to rebuild
_SMALL_CHANGE = 0.1  # the share of a small index that may change before it is rebuilt; a larger one may double
_MOST_DEAD = 0.1  # the share of a segment that earlier versions of tracks may take
log = logging.getLogger(__name__)


def index_in_memory(
    tracks: pd.DataFrame, modalities: Sequence[Modality], resources: Resources, options: dict[str, Any]
) -> Index:
    """Index a table from ``load_tracks`` without saving it. Every row is in the catalogue, whatever its role."""
    indexer = Indexer(modalities, resources)
    index = indexer.add(indexer.empty(options), identified(tracks, resources.cache))
    return indexer.finish(index)


@dataclass(frozen=True)
class Indexer:
    """Makes one index from another. Tracks come ``identified``.

    With a ``folder``, segments are written there as they are made, but only ``add`` and ``finish`` replace the card.
    Until then, the folder's index is as it was.
    """

    modalities: Sequence[Modality]
    resources: Resources
    folder: Path | None = None

    def empty(self, options: dict[str, Any], *, has_default_modalities: bool = False) -> Index:
        """Return an index with no tracks, which remembers the model ``options``."""
        basis = Basis([modality.name for modality in self.modalities], options, [], False, {})
        return Index(basis, {}, Manifest(), {}, has_default_modalities=has_default_modalities)

    def opened(self, index: Index) -> Catalogue:
        """Return the index as a catalogue, with those of the modalities that it has."""
        modalities = [modality for modality in self.modalities if modality.name in index.basis.modalities]
        return Catalogue(index, Extracted.nothing(), modalities, self.resources)

    def add(self, index: Index, tracks: pd.DataFrame) -> Index:
        """Extract tracks and append them, in place of those that have their ids. Each segment is saved at once."""
        if tracks.empty:
            return index
        source = FromFiles(self.modalities, self.resources)
        if not index.segments.live.any():
            return self._build(index, tracks.iloc[blind_order(tracks)], source, save=True)
        self._admit(index, tracks)  # refuses other models before anything is saved
        return self._append(self._with_changes(index, tracks), tracks, source, save=True)

    def update(self, index: Index, tracks: pd.DataFrame) -> Index:
        """Give the tracks at their ``ROW`` these cells, and new arrays of the modalities that ``RENEW`` lists."""
        if tracks.empty:
            return index
        rows = np.sort(tracks[ROW].to_numpy(int))
        index = self._with_changes(index, tracks)
        earlier = index.segments.tracks(rows)
        fills_gaps = any(lists(earlier, PENDING, modality.name).any() for modality in self.modalities)
        if fills_gaps and (index.segments.live.sum() <= _SMALL or self._is_outgrown(index)):
            return self.rebuild(index, updates=tracks)
        source = FromIndex(self.opened(index), self.modalities)
        return self._append(replace(index, segments=index.segments.without(rows)), tracks, source, save=False)

    def remove(self, index: Index, rows: np.ndarray) -> Index:
        """Leave nothing of these rows, nor of any earlier version of a track."""
        index = self._with_changes(index, index.segments.tracks(rows))
        index = replace(index, segments=index.segments.without(rows))
        if not index.segments.live[: index.reference_size].all():
            return self.rebuild(index)
        index = self._compact(index, most_dead=0)
        if not np.isin(index.approximate.serials, index.segments.serials).all():  # a graph cannot forget a vector
            index = replace(index, approximate=Approximate())
        return index

    def rebuild(self, index: Index, *, updates: pd.DataFrame | None = None, is_outdated: bool = False) -> Index:
        """Index the live tracks as if all at once, from the index's own arrays, with ``updates`` as for ``update``.

        A track whose arrays are lost, or that the index's modalities did not include, waits for its files.
        """
        rows = np.flatnonzero(index.segments.live)
        tracks = index.segments.tracks(rows).assign(**{ROW: rows})
        saved = self.opened(index)
        source = FromIndex(saved, self.modalities, is_outdated)
        for modality in filter(reads_files, self.modalities):
            is_pending = np.isin(rows, source.lost_rows) | (modality not in saved.modalities)
            if is_pending.any():
                tracks = with_listed(tracks, PENDING, [modality.name], is_pending)
        if updates is not None:
            tracks = pd.concat([tracks[~tracks[ROW].isin(updates[ROW])], updates], ignore_index=True)
            for modality in filter(reads_files, self.modalities):
                tracks = with_the_rest_renewed(tracks, modality, self.resources)
        if not is_outdated:  # a conversion keeps the order, and so the cohort
            tracks = tracks.iloc[blind_order(tracks)]
        recounted = {modality.name for modality in self.modalities if _is_made_afresh(tracks, modality)}
        log.log(logging.INFO if len(tracks) > _SMALL else logging.DEBUG, "rebuilding the index from its own arrays")
        index = replace(index, manifest=current_manifest(index, self.modalities, self.resources))
        return self._build(index, tracks, replace(source, recounted=recounted), save=False)

    def finish(self, index: Index) -> Index:
        """Bring the cohort, the segments and the search structures up to date where they need it, and save."""
        if self._is_outgrown(index):
            index = self.rebuild(index)
        index = self._compact(index, most_dead=_MOST_DEAD)
        approximate = index.approximate.refreshed(index.segments, self.resources.settings.jobs)
        return self._save(replace(index, approximate=approximate))

    def _build(self, index: Index, tracks: pd.DataFrame, source: ArraySource, *, save: bool) -> Index:
        """Put these tracks in place of all that an index has. The first segment's give the cohort and statistics."""
        size = segmenting.SEGMENT_SIZE
        if len(tracks) > size:
            tracks = tracks.iloc[np.argsort(~self._is_in_cohort(tracks), kind="stable")]
        empty = self.empty(index.basis.options, has_default_modalities=index.has_default_modalities)
        basis = replace(empty.basis, large=is_large(len(tracks)), counts=self._counts(tracks))
        index = replace(empty, basis=basis, manifest=index.manifest, trained_on=index.trained_on, files=index.files)
        if tracks.empty:
            return index
        index = self._begin(index, tracks[:size], source, save=save)
        return self._append(index, tracks[size:], source, save=save)

    def _begin(self, index: Index, tracks: pd.DataFrame, source: ArraySource, *, save: bool) -> Index:
        """Give an empty index its first segment."""
        cohort = np.flatnonzero(self._is_in_cohort(tracks)).tolist()
        begun = replace(self._admit(index, tracks), basis=replace(index.basis, cohort=cohort))
        catalogue = source.catalogue(begun, tracks)
        if catalogue.extracted.skipped:  # they must be neither in the cohort nor in the statistics
            readable = tracks[~np.isin(np.arange(len(tracks)), list(catalogue.extracted.skipped))]
            if readable.empty:
                raise InputError("none of the tracks can be read")
            del catalogue
            return self._begin(index, readable, source, save=save)
        begun = segmenting.with_new_segment(catalogue)
        begun = replace(begun, reference_size=len(tracks) if begun.statistics else cohort[-1] + 1)
        return self._save(begun) if save else self._spill(begun)

    def _append(self, index: Index, tracks: pd.DataFrame, source: ArraySource, *, save: bool) -> Index:
        size = segmenting.SEGMENT_SIZE
        for start in range(0, len(tracks), size):
            batch = tracks[start : start + size]
            index = self._admit(index, batch)
            index = segmenting.with_new_segment(source.catalogue(index, batch.iloc[blind_order(batch)]))
            index = self._save(index) if save else self._spill(index)
            if len(tracks) > size:
                log.info("indexed %d tracks", index.segments.live.sum())
        return index

    def _compact(self, index: Index, most_dead: float) -> Index:
        """Compact each segment of which more than this share could be dropped."""
        for number in reversed(range(len(index.segments.parts))):
            if len(segmenting.droppable_rows(index, number)) > most_dead * len(index.segments.parts[number]):
                index = self._spill(segmenting.compacted(self.opened(index), number))
        return index

    def _is_outgrown(self, index: Index) -> bool:
        """Return whether so many tracks have changed that the cohort and the statistics no longer stand for them."""
        size = index.segments.live.sum()
        if size <= _SMALL and is_large(size) != index.basis.large:
            return True
        share = _SMALL_CHANGE if size <= min(_SMALL, segmenting.SEGMENT_SIZE) else 1
        # A modality that had this many tracks gains too little from a rebuild of an index of this size.
        enough = segmenting.SEGMENT_SIZE if size <= 2 * segmenting.SEGMENT_SIZE else COHORT_SIZE
        changes = index.basis.changes
        return any(
            count < enough and changes.get(name, 0) > share * count for name, count in index.basis.counts.items()
        )

    def _is_in_cohort(self, tracks: pd.DataFrame) -> np.ndarray:
        """Choose the cohort: the first tracks, and the first that have each modality."""
        is_chosen = np.arange(len(tracks)) < COHORT_SIZE
        for modality in self.modalities:
            is_chosen[np.flatnonzero(has_arrays(tracks, modality))[:COHORT_SIZE]] = True
        return is_chosen

    def _admit(self, index: Index, tracks: pd.DataFrame) -> Index:
        table = with_sources(for_extraction(tracks))
        return admit(index, str(self.folder or "the index"), table, self.modalities, self.resources)

    def _counts(self, tracks: pd.DataFrame) -> dict[str, int]:
        return {modality.name: int(has_arrays(tracks, modality).sum()) for modality in self.modalities}

    def _with_changes(self, index: Index, tracks: pd.DataFrame) -> Index:
        """Count these tracks as changed since the index was built."""
        changes = {name: count + index.basis.changes.get(name, 0) for name, count in self._counts(tracks).items()}
        return replace(index, basis=replace(index.basis, changes=changes))

    def _save(self, index: Index) -> Index:
        """Make it the folder's index, unless it is that already."""
        files = index.files
        is_saved = files is not None and files.segments is index.segments and files.search is index.approximate.arrays
        return index if self.folder is None or is_saved else index.save(self.folder, self.resources.cache)

    def _spill(self, index: Index) -> Index:
        """Move its segments from memory to the folder, without yet making them the folder's index."""
        if self.folder is None:
            return index
        parts = tuple(save_segment(self.folder, part) for part in index.segments.parts)
        return replace(index, segments=replace(index.segments, parts=parts))


def _is_made_afresh(tracks: pd.DataFrame, modality: Modality) -> bool:
    """Return whether a rebuild of these tracks keeps none of the modality's saved arrays."""
    return not reads_files(modality) or not (has_arrays(tracks, modality) & ~lists(tracks, RENEW, modality.name)).any()
