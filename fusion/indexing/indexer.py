"""Changing an index. A track costs the same however large the index is, and no track's file is read twice."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, Extracted
from coverfuse.catalogue.index import Index
from coverfuse.data.identity import blind_order, with_sources
from coverfuse.errors import InputError
from coverfuse.features.base import Modality
from coverfuse.features.resources import Resources
from coverfuse.indexing import sealing
from coverfuse.indexing.editing import ROW, Edits, reads_files
from coverfuse.io.segments import Segments
from coverfuse.ranking.normalisation import COHORT_SIZE
from coverfuse.retrieval.extraction import admit, carry, extract, new_index
from coverfuse.retrieval.requests import report_skipped
from coverfuse.retrieval.selection import Selection, has_modality
from coverfuse.retrieval.shortlist import is_large

_SMALL = 1000  # tracks. Such an index is counted afresh once a tenth has changed; a larger one, once as many have.
log = logging.getLogger(__name__)
Making = Callable[[Index, pd.DataFrame], Catalogue]  # the index, and after it these tracks with their arrays


@dataclass(frozen=True)
class Indexer:
    """With a ``folder``, it saves after each segment. Tracks come ``identified``."""

    modalities: Sequence[Modality]
    resources: Resources
    folder: Path | None = None

    def build(self, tracks: pd.DataFrame, options: dict[str, Any]) -> Index:
        """A new index, which remembers the model ``options``."""
        return self._finished(self._begun(tracks, options, self._extract, self._saved))

    def change(self, index: Index, edits: Edits) -> Index:
        """The index with these edits made, and with any damage mended."""
        before, damaged = self.opened(index), index.files.damaged if index.files else []
        admit(index, str(self.folder), edits.added, self.modalities, self.resources)  # before anything is saved
        changed = pd.concat([edits.added, *edits.updated.values(), index.segments.tracks(edits.removed)])
        index = replace(index, segments=index.segments.without(edits.removed))
        if not index.segments.live.any() and len(edits.added):
            return self.build(edits.added, index.basis.options)
        index = self._mended(index, damaged) if damaged else index
        changes = {name: count + index.basis.changes.get(name, 0) for name, count in self._counts(changed).items()}
        index = replace(index, basis=replace(index.basis, changes=changes))
        for renewed, tracks in edits.updated.items():
            kept = [modality.name for modality in self.modalities if modality.name not in renewed]
            index = self._add(index, tracks, self._carrying(before, kept), self._saved)
        index = self._add(index, edits.added, self._extract, self._saved)
        if self._is_stale(index, len(edits.removed) > 0):
            index = self._recounted(index)
        for number in reversed(range(len(index.segments.parts))):
            rewritten = sealing.rewritten(self.opened(index), number, at_once=len(edits.removed) > 0)
            index = index if rewritten is index else self._spilled(rewritten)
        return self._finished(index, save=True)

    def opened(self, index: Index) -> Catalogue:
        return Catalogue(index, Extracted.nothing(), self.modalities, self.resources)

    def _begun(
        self, tracks: pd.DataFrame, options: dict[str, Any], make: Making, keep: Callable[[Index], Index]
    ) -> Index:
        tracks, size = tracks.iloc[blind_order(tracks)], sealing.SEGMENT
        if len(tracks) > size:  # the cohort lies in the first segment, and needs every modality
            having = np.array([has_modality(with_sources(tracks), modality) for modality in self.modalities])
            tracks = tracks.iloc[np.argsort(~(having & (having.cumsum(1) <= COHORT_SIZE)).any(0), kind="stable")]
        first, large = tracks[:size], is_large(len(tracks))
        catalogue = make(new_index(with_sources(first), self.modalities, self.resources, large=large), first)
        if skipped := catalogue.extracted.skipped:  # they must not be in the cohort
            first = first[~np.isin(np.arange(len(first)), list(skipped))]
            if first.empty:
                raise InputError("none of the tracks can be read")
            catalogue = make(new_index(with_sources(first), self.modalities, self.resources, large=large), first)
        index = sealing.seal(catalogue)
        del catalogue
        basis = replace(index.basis, options=options, counts=self._counts(tracks))
        return self._add(keep(replace(index, basis=basis)), tracks[size:], make, keep)

    def _add(self, index: Index, tracks: pd.DataFrame, make: Making, keep: Callable[[Index], Index]) -> Index:
        for start in range(0, len(tracks), sealing.SEGMENT):
            part = tracks[start : start + sealing.SEGMENT]
            index = admit(index, str(self.folder), with_sources(part), self.modalities, self.resources)
            index = keep(sealing.seal(make(index, part.iloc[blind_order(part)])))
            if len(tracks) > sealing.SEGMENT:
                log.info("indexed %d tracks", index.segments.live.sum())
        return index

    def _extract(self, index: Index, tracks: pd.DataFrame) -> Catalogue:
        catalogue = extract(index, tracks, Selection(list(self.modalities), []), self.resources)
        report_skipped(catalogue.extracted.skipped)
        return catalogue

    def _carrying(self, old: Catalogue, kept: Sequence[str]) -> Making:
        """For tracks that are the ``old`` catalogue's, whose arrays of the ``kept`` modalities stay as they are."""

        def make(index: Index, tracks: pd.DataFrame) -> Catalogue:
            arrays, selection = carry(old, tracks[ROW].to_numpy(), kept), Selection(list(self.modalities), [])
            catalogue = extract(index, tracks.drop(columns=ROW), selection, self.resources, kept=arrays)
            report_skipped(catalogue.extracted.skipped)
            return catalogue

        return make

    def _is_stale(self, index: Index, after_removal: bool) -> bool:
        """Whether the cohort and the term weights no longer stand for the tracks."""
        basis, live = index.basis, index.segments.live
        size, settled = live.sum(), sealing.SEGMENT if live.sum() <= 2 * sealing.SEGMENT else COHORT_SIZE
        share = 0.1 if size <= min(_SMALL, sealing.SEGMENT) else 1
        has_grown = any(
            count < settled and basis.changes.get(name, 0) > share * count for name, count in basis.counts.items()
        )
        is_haunted = after_removal and size <= sealing.SEGMENT and not live[basis.cohort].all()
        return has_grown or is_haunted or (size <= _SMALL and is_large(size) != basis.large)

    def _recounted(self, index: Index) -> Index:
        """As if its tracks had been indexed at once. The old one stays in the folder until the new one is saved."""
        rows = np.flatnonzero(index.segments.live)
        if not len(rows):
            return replace(index, segments=Segments(), statistics={}, basis=replace(index.basis, cohort=[]))
        heard = [modality.name for modality in self.modalities if reads_files(modality)]
        tracks = index.segments.tracks(rows).assign(**{ROW: rows})
        new = self._begun(tracks, index.basis.options, self._carrying(self.opened(index), heard), self._spilled)
        known = {"manifest": index.manifest | new.manifest, "trained_on": index.trained_on, "files": index.files}
        return replace(new, statistics=index.statistics | new.statistics, **known)  # type: ignore[arg-type]

    def _mended(self, index: Index, damaged: list[str]) -> Index:
        """The tracks that were lost are dead by now. All that is derived from the others' arrays is made anew."""
        segments, old = index.segments, self.opened(index)
        is_hit = np.array([any(name.startswith(part.name) for name in damaged) for part in segments.parts], bool)
        hit = np.repeat(is_hit, np.diff(segments.starts))
        if hit[index.basis.cohort].any() or any(".statistics." in name for name in damaged):
            return self._recounted(index)
        rows = np.flatnonzero(hit & segments.live)
        whole = replace(
            segments, parts=tuple(part for part, own in zip(segments.parts, is_hit, strict=True) if not own)
        )
        tracks, names = segments.tracks(rows).assign(**{ROW: rows}), [modality.name for modality in self.modalities]
        return self._add(replace(index, segments=whole), tracks, self._carrying(old, names), self._spilled)

    def _finished(self, index: Index, *, save: bool = False) -> Index:
        approximate = index.approximate.refreshed(index.segments, self.resources.settings.jobs)
        return (
            self._saved(replace(index, approximate=approximate))
            if save or approximate is not index.approximate
            else index
        )

    def _saved(self, index: Index) -> Index:
        return index.save(self.folder, self.resources.cache) if self.folder else index

    def _spilled(self, index: Index) -> Index:
        """With its segments out of memory, though not yet the folder's index."""
        parts = tuple(part.saved(self.folder) if self.folder else part for part in index.segments.parts)
        return replace(index, segments=replace(index.segments, parts=parts))

    def _counts(self, tracks: pd.DataFrame) -> dict[str, int]:
        return {modality.name: int(has_modality(with_sources(tracks), modality).sum()) for modality in self.modalities}
