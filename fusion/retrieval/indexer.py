"""Adding tracks to an index. A track costs the same however large the index is."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.data.identity import blind_order, fingerprints
from coverfuse.errors import InputError, some
from coverfuse.features.base import Modality
from coverfuse.features.resources import Resources
from coverfuse.indexing.catalogue import Catalogue
from coverfuse.indexing.index import Index
from coverfuse.io.schema import FILES, FINGERPRINT, feature_column
from coverfuse.io.segments import Segment, Segments, storable
from coverfuse.retrieval.extraction import admit, extract, new_index
from coverfuse.retrieval.requests import report_skipped
from coverfuse.retrieval.scoring import Scoring
from coverfuse.retrieval.selection import Selection, has_modality
from coverfuse.retrieval.shortlist import is_large

SEGMENT = 10_000  # the most tracks in one file, and so in memory
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Indexer:
    """With a ``folder``, it saves after each segment. Tracks come with their fingerprints."""

    modalities: Sequence[Modality]
    resources: Resources
    folder: Path | None = None

    def build(self, tracks: pd.DataFrame, options: dict[str, Any]) -> Index:
        """A new index, which remembers the model ``options``."""
        tracks = tracks.iloc[blind_order(tracks)]
        large, first = is_large(len(tracks)), tracks[:SEGMENT]
        catalogue = self._extract(new_index(first, self.modalities, self.resources, large=large), first)
        if skipped := catalogue.extracted.skipped:  # they must not be in the cohort
            first = first[~np.isin(np.arange(len(first)), list(skipped))]
            if first.empty:
                raise InputError("none of the tracks can be read")
            catalogue = self._extract(new_index(first, self.modalities, self.resources, large=large), first)
        index = seal(catalogue)
        del catalogue
        basis = replace(index.basis, options=options, counts=self._counts(tracks))
        return self._add(self._saved(replace(index, basis=basis)), tracks[SEGMENT:])

    def grow(self, index: Index, tracks: pd.DataFrame) -> Index:
        """The index with these tracks added."""
        self._refuse_namesakes(index, tracks)
        admit(index, str(self.folder), tracks, self.modalities, self.resources)
        if (kept := self._to_recount(index, tracks)) is None:
            return self._add(index, tracks)
        log.info("a modality has twice the tracks it had, so term weights and the cohort are made afresh")
        in_memory = replace(self, folder=None)  # the old one stays until the new one is whole
        return self._saved(in_memory.build(pd.concat([kept, tracks]), index.basis.options))

    def _add(self, index: Index, tracks: pd.DataFrame) -> Index:
        for start in range(0, len(tracks), SEGMENT):
            part = tracks[start : start + SEGMENT]
            index = admit(index, str(self.folder), part, self.modalities, self.resources)
            index = self._saved(seal(self._extract(index, part.iloc[blind_order(part)])))
            log.info("indexed %d tracks", index.segments.live.sum())
        return index

    def _extract(self, index: Index, tracks: pd.DataFrame) -> Catalogue:
        catalogue = extract(index, tracks, Selection(list(self.modalities), []), self.resources)
        report_skipped(catalogue.extracted.skipped)
        return catalogue

    def _saved(self, index: Index) -> Index:
        return index.save(self.folder) if self.folder else index

    def _counts(self, tracks: pd.DataFrame) -> dict[str, int]:
        return {modality.name: int(has_modality(tracks, modality).sum()) for modality in self.modalities}

    def _refuse_namesakes(self, index: Index, tracks: pd.DataFrame) -> None:
        """Two albums may each have an "01". Only a track from the same place is taken for a new version of one."""
        old = index.segments.tracks(index.segments.rows_with("id", tracks["id"]))
        was, now = (_places(table, old["id"]) for table in (old, tracks))
        moved = (was != now) & (was != "") & (now != "")
        for column in FILES:
            moved[column] &= np.array([Path(path).exists() for path in was[column]], bool)
        if len(clashes := was.index[moved.any(axis=1)]):
            raise InputError(
                f"{self.folder} already has the ids {some(clashes)}, from another data set or file. "
                "Give these tracks other ids, or index them in a new folder"
            )

    def _to_recount(self, index: Index, added: pd.DataFrame) -> pd.DataFrame | None:
        """The tracks that stay, if a modality that had few has now doubled, and they can all be read anew."""
        more = self._counts(added)
        few = {name: count for name, count in index.basis.counts.items() if count < SEGMENT and more[name]}
        if not few:
            return None
        kept = index.segments.tracks()
        kept = kept[~kept["id"].isin(added["id"])]
        staying = self._counts(kept)
        doubled = any(staying[name] + more[name] > 2 * count for name, count in few.items())
        return kept if doubled and fingerprints(kept, self.resources.cache).eq(kept[FINGERPRINT]).all() else None


def seal(catalogue: Catalogue) -> Index:
    """Its index, with the readable extracted tracks as a last segment.

    That takes in the small segments before it, so that there are never many.
    """
    index, extracted = catalogue.index, catalogue.extracted
    readable = np.setdiff1d(np.arange(len(extracted.tracks)), list(extracted.skipped))
    if not len(readable):
        return index
    parts, size = list(index.segments.parts), len(readable)
    while parts and len(parts[-1]) <= min(size, SEGMENT - size):
        size += len(parts.pop())
    merged = np.arange(index.segments.starts[len(parts)], catalogue.indexed)
    parts.append(_segment(catalogue, np.append(merged, catalogue.indexed + readable)))
    return replace(index, segments=Segments(tuple(parts)))


def _segment(catalogue: Catalogue, rows: np.ndarray) -> Segment:
    view = catalogue.view(np.append(rows, catalogue.index.basis.cohort))
    if not view.scorers:
        raise InputError(f"no track has anything to compare by in {', '.join(catalogue.index.basis.modalities)}")
    tracks, positions = catalogue.tracks(rows), view.positions(rows)
    columns = {
        feature_column(modality.name, name): arrays
        for modality in catalogue.modalities
        for name, arrays in catalogue.collection(modality.name, rows, tracks).arrays.items()
    }
    for column, scores in Scoring(catalogue, view, rows, {}).cohort_scores().items():
        columns[column] = list(scores[positions])
    searched = {}
    for name, scorer in view.named_scorers().items():
        present = scorer.present[positions]
        if arrays := scorer.search_arrays(positions[present]):
            searched[name] = arrays | {"rows": np.flatnonzero(present)}
    return Segment.pack(tracks, columns, searched)


def _places(tracks: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    places = tracks.set_index("id").reindex(ids, columns=["dataset", *FILES])
    return storable(places).astype("str").fillna("")
