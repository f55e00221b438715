"""What tracks mean for an index that has some of their ids. No sound is replaced unless the user says so."""

import contextlib
import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.identity import filled_cells, identified, with_sources
from coverfuse.errors import InputError, some
from coverfuse.features.base import Modality
from coverfuse.io.schema import FILES, FINGERPRINT, ORDER, digest_column
from coverfuse.retrieval.extraction import collection_of
from coverfuse.retrieval.requests import answer_requests, report_skipped
from coverfuse.retrieval.selection import has_modality

ROW = "@row"  # of a track in the index as it was
_HINTS = {"language", "instrumental", "chroma_rate"}  # columns that change how files are read
Cells = dict[str, Any]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edits:
    added: pd.DataFrame  # new tracks, and those that replace one
    updated: dict[frozenset[str], pd.DataFrame]  # by the modalities whose arrays are to be made anew
    removed: np.ndarray  # rows
    statuses: pd.DataFrame  # the ``id`` and ``status`` of each track that was given


def reads_files(modality: Modality) -> bool:
    return type(modality).requests is not Modality.requests


def plan_edits(
    catalogue: Catalogue, tracks: pd.DataFrame, removed: np.ndarray, *, replace: bool, named_by_user: bool
) -> Edits:
    """``tracks`` are ``identified``. Unless they are ``named_by_user``, their ids are only their files' names."""
    segments = catalogue.index.segments.without(removed)
    rows = segments.rows_with("id", tracks["id"])
    known = segments.tracks(rows).assign(**{ROW: rows})
    places = pd.Index(known["id"]).get_indexer(tracks["id"])
    status, ids = np.where(places < 0, "added", "unchanged").astype(object), tracks["id"].to_numpy(object, copy=True)
    differing = np.flatnonzero(
        (places >= 0) & (known[FINGERPRINT].reindex(places).to_numpy() != tracks[FINGERPRINT].to_numpy())
    )
    olds, news = filled_cells(known.iloc[places[differing]]), filled_cells(tracks.iloc[differing])
    updated, clashes = defaultdict(list), []
    for place, old, new in zip(differing.tolist(), olds, news, strict=True):
        if replace:
            status[place] = "replaced"
        elif absent := [new[c] for c in FILES if c in new and digest_column(c) not in new and new[c] != old.get(c)]:
            status[place] = "skipped"
            report_skipped({place: f"{absent[0]}: cannot be read"})
        elif not _is_another_sound(catalogue, old, new):
            changed = {name for name, cell in new.items() if _changes(name, cell, old)}
            if changed:
                merged = {name: cell for name, cell in old.items() if name != FINGERPRINT} | {
                    name: new[name] for name in changed
                }
                status[place] = "updated"
                updated[_to_renew(catalogue, old, merged, changed)].append(merged)
        elif named_by_user:
            clashes.append(new["id"])
        else:
            ids[place] = f"{new['id']}~{next(new[digest_column(c)] for c in FILES if c in new)[:6]}"
            if not len(segments.rows_with("id", pd.Series([ids[place]]))):
                status[place] = "added"
                log.warning("the index has another recording as %r, so this one is added as %r", new["id"], ids[place])
    if clashes:
        raise InputError(
            f"the index already has the ids {some(clashes)}, with other recordings. "
            "Give these tracks other ids, or pass --replace to put them in those ones' place"
        )
    store = catalogue.resources.cache
    added = identified(tracks.assign(id=pd.array(ids, "str"))[np.isin(status, ["added", "replaced"])], store)
    merged_tables = {renewed: identified(pd.DataFrame(own), store) for renewed, own in updated.items()}
    return Edits(added, merged_tables, removed, pd.DataFrame({"id": ids, "status": status}))


def _changes(name: str, cell: Any, old: Cells) -> bool:
    if name in (FINGERPRINT, ORDER) or (name == "dataset" and name in old):
        return False
    if isinstance(cell, np.ndarray):  # its digest tells
        return digest_column(name) not in old
    return str(cell) != str(old.get(name))


def _is_another_sound(catalogue: Catalogue, old: Cells, new: Cells) -> bool:
    """Whether the new cells would put another recording in the place of the old one. Other tags make no other."""
    given = [column for column in FILES if digest_column(column) in new]
    had_before = [column for column in FILES if column in old or digest_column(column) in old]
    given = [column for column in given if old.get(digest_column(column)) != new[digest_column(column)]]
    if not given or (had_before and not set(given) & set(had_before)):  # such as chroma for a track of audio
        return False
    (had,) = catalogue.index.segments.take("audio.chroma", np.array([old[ROW]]))
    if had is None:
        return bool(had_before)
    from coverfuse.features.audio.modality import chroma_of, chroma_requests

    collection = collection_of(pd.DataFrame([old | dict.fromkeys(FILES) | new]), catalogue.resources)
    requests = chroma_requests(collection)
    collection.arrays.update(
        answer_requests(collection.tracks, requests, catalogue.resources, quiet=True).arrays(requests)
    )
    (now,) = chroma_of(collection)
    return now is None or now.shape != had.shape or np.abs(now.astype(int) - had).mean() > 3


def _to_renew(catalogue: Catalogue, old: Cells, merged: Cells, changed: set[str]) -> frozenset[str]:
    """The modalities that the change touches, less those that would need a file that is no longer as it was."""
    track, renewed = with_sources(pd.DataFrame([merged])), set()
    fresh = {name for name in changed if name not in FILES or (name not in old and digest_column(name) not in old)}
    for modality in catalogue.modalities:
        if not reads_files(modality):
            renewed.add(modality.name)
        elif fresh & {*modality.columns, *_HINTS} and has_modality(track, modality).all():
            requests = modality.requests(collection_of(track, catalogue.resources))
            if all(_is_at_hand(catalogue, merged, request.source) for request in requests if request.rows.any()):
                renewed.add(modality.name)
    return frozenset(renewed)


def _is_at_hand(catalogue: Catalogue, track: Cells, column: str) -> bool:
    with contextlib.suppress(OSError, KeyError):
        return (
            column not in FILES
            or catalogue.resources.cache.content_digest(track[column]) == track[digest_column(column)]
        )
    return False
