"""Adding tracks to an index. A track costs the same however large the index is."""

import logging
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.identity import blind_order
from coverfuse.indexing.index import FINGERPRINT, Basis, Index, fingerprints
from coverfuse.indexing.jobs import IndexedJob, model_options, new_tracks, newcomers, representation_of
from coverfuse.indexing.search import searched_arrays
from coverfuse.indexing.segments import Segment, write_arrays
from coverfuse.job import Job, has_modality
from coverfuse.options import Options
from coverfuse.provenance import merge_records
from coverfuse.shortlist import is_large
from coverfuse.store import Store

SEGMENT = 10_000  # the most tracks in one file, and so in memory
log = logging.getLogger(__name__)


def grow(index: Index, tracks: pd.DataFrame, options: Options) -> Index:
    """The index with these tracks added, and saved. Tracks have their fingerprints."""
    _refuse_namesakes(index, tracks)
    if (kept := _to_recount(index, tracks, options)) is not None:
        log.info("a modality has twice the tracks it had, so term weights and context are counted afresh")
        newcomers(index, tracks[:1][["id"]], options)  # refuses other models
        options = options | index.basis.options  # type: ignore[assignment]
        return build(index.folder, pd.concat([kept, tracks]), index.basis.modalities, options, whole=True)
    return _add(index, tracks, options, saving=True)


def build(folder: Path, tracks: pd.DataFrame, modalities: list[str], options: Options, *, whole: bool = False) -> Index:
    """A new index, saved after each segment; or only once it is ``whole``, if it replaces another."""
    tracks = tracks.iloc[blind_order(tracks)]
    first = new_tracks(tracks[:SEGMENT].assign(role=None), modalities, options)
    readable = tracks[:SEGMENT].iloc[np.setdiff1d(np.arange(len(first.collection)), list(first.skipped))]
    if readable.empty:
        raise InputError("none of the tracks can be read")
    if first.skipped:  # they must not be in the sample
        first = new_tracks(readable.assign(role=None), modalities, options)
    representation_of(first)
    statistics, counts = first.collection.statistics.known, _counts(tracks, modalities)
    basis = Basis(
        modalities, model_options(options), uuid.uuid4().hex, first.sample.tolist(), is_large(len(tracks)), counts
    )
    write_arrays(folder / f"{basis.statistics}.statistics.arrow", statistics.items())
    index = _with_segment(Index(folder, basis, statistics, [], {}, {}), readable, first)
    del first
    if not whole:
        index.save()
    index = _add(index, tracks[SEGMENT:], options, saving=not whole)
    if whole:
        index.save()
    return index


def _add(index: Index, tracks: pd.DataFrame, options: Options, *, saving: bool) -> Index:
    for start in range(0, len(tracks), SEGMENT):
        part = tracks[start : start + SEGMENT]
        part = part.iloc[blind_order(part)]
        index = _with_segment(index, part, newcomers(index, part, options))
        log.info("indexed %d tracks", index.live.sum())
        if saving:
            index.save()
    return index


def _with_segment(index: Index, tracks: pd.DataFrame, new: Job) -> Index:
    """A new last segment, which takes in the small ones before it, so that there are never many."""
    readable = np.setdiff1d(np.arange(len(tracks)), list(new.skipped))
    if not len(readable):
        return index
    segments, size = list(index.segments), len(readable)
    while segments and len(segments[-1]) <= min(size, SEGMENT - size):
        size += len(segments.pop())
    merged = np.arange(index.starts[len(segments)], index.size)
    job = IndexedJob(index, new, rows := np.append(merged, index.size + readable))
    rows = job.rows.searchsorted(rows)
    if not job.scorers:
        raise InputError(f"no track has anything to compare by in {', '.join(index.basis.modalities)}")
    columns = {
        f"{modality}.{name}": [arrays[row] for row in rows]
        for modality, representation in job.collection.representations.items()
        for name, arrays in representation.items()
    }
    contexts = job.scoring(rows).against_sample()
    columns |= {f"{feature}@context": list(scores[rows]) for feature, scores in contexts.items()}
    table = _storable(pd.concat([index.tracks(merged), tracks.iloc[readable]], ignore_index=True))
    segments.append(Segment.write(index.folder, table, columns, searched_arrays(job, rows)))
    trained_on = merge_records([index.trained_on, *job.training_records()])
    return replace(index, segments=segments, models=job.models(), trained_on=trained_on)


def _storable(tracks: pd.DataFrame) -> pd.DataFrame:
    """The table with text in place of Python objects, and without chroma that was given as arrays."""
    mixed = tracks.select_dtypes(object, exclude="str")
    return tracks.assign(**mixed.map(lambda cell: None if isinstance(cell, np.ndarray) else cell).astype("str"))


def _counts(tracks: pd.DataFrame, modalities: list[str]) -> dict[str, int]:
    return {name: int(has_modality(tracks, name).sum()) for name in modalities}


def _refuse_namesakes(index: Index, tracks: pd.DataFrame) -> None:
    """Two albums may each have an "01". Only a track from the same place is taken for a new version of an old one."""
    old = index.tracks(index.rows_with("id", tracks["id"]))
    places = ["dataset", "audio", "chroma"]
    was, now = (
        _storable(t.set_index("id").reindex(old["id"], columns=places)).astype("str").fillna("") for t in (old, tracks)
    )
    moved = (was != now) & (was != "") & (now != "")
    for column in places[1:]:
        moved[column] &= np.array([Path(path).exists() for path in was[column]], bool)
    if len(clashes := was.index[moved.any(axis=1)]):
        raise InputError(
            f"{index.folder} already has the ids {some(clashes)}, from another data set or file. "
            "Give these tracks other ids, or index them in a new folder"
        )


def _to_recount(index: Index, added: pd.DataFrame, options: Options) -> pd.DataFrame | None:
    """The tracks that stay, if a modality that had few has now doubled, and they can all be read anew."""
    more = _counts(added, index.basis.modalities)
    few = {name: count for name, count in index.basis.counts.items() if count < SEGMENT and more[name]}
    if not few:
        return None
    kept = index.tracks()
    kept = kept[~kept["id"].isin(added["id"])]
    doubled = any(has_modality(kept, name).sum() + more[name] > 2 * count for name, count in few.items())
    return kept if doubled and fingerprints(kept, Store(options.get("store"))).eq(kept[FINGERPRINT]).all() else None
