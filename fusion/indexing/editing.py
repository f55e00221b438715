"""Classifying incoming tracks as added, updated, replaced, unchanged or skipped. Nothing is changed here."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.identity import filled_cells, identified
from coverfuse.features.base import Modality
from coverfuse.indexing.cells import changed_columns, descriptive_columns, merge_cells, suggested_columns
from coverfuse.indexing.columns import RENEW, ROW, Cells, as_cell, names_in, reads_files
from coverfuse.indexing.matching import Matcher, id_with_suffix
from coverfuse.indexing.recordings import has_file
from coverfuse.indexing.renewing import can_extract, modalities_touched, unreadable_files
from coverfuse.io.schema import FILES, FINGERPRINT, PENDING, SUGGESTED, digest_column
from coverfuse.retrieval.requests import report_skipped

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edits:
    """What is to be done to an index.

    Attributes:
        added: The tracks that are new, and those that replace the one with their id.
        updated: The indexed tracks whose cells or arrays change, each with its ``ROW`` and what to ``RENEW``.
        statuses: The ``id`` and ``status`` of each incoming track.
        matched_rows: The rows of the indexed tracks that were given again.
        gains_modality: Whether any track gets a modality that the index does not have yet.
    """

    added: pd.DataFrame
    updated: pd.DataFrame
    statuses: pd.DataFrame
    matched_rows: list[int]
    gains_modality: bool


@dataclass
class _Update:
    """An indexed track that was given again."""

    old: Cells
    merged: Cells
    changed: set[str]  # columns
    gives_files: bool  # whether it came with any of its files, and not just with other cells
    pending: set[str]  # the modalities that wait for its files
    renewed: set[str] = field(default_factory=set)  # the modalities that will read them
    unreadable: str = ""  # why a file that it was given cannot be read

    @property
    def status(self) -> str:
        if self.unreadable:
            return "skipped"
        return "updated" if self.changed or self.renewed else "unchanged"

    @property
    def must_be_saved(self) -> bool:
        """Also true if no cell differs, but one is now known to be typed, or to be suggested."""
        reclassified = (suggested_columns(self.old) ^ suggested_columns(self.merged)) - {"dataset"}
        return self.status == "updated" or (self.status == "unchanged" and bool(reclassified))

    def new_files(self) -> set[str]:
        """Return the file columns that it did not have before."""
        return {column for column in FILES if has_file(self.merged, column) and not has_file(self.old, column)}


def mark_suggestions(tracks: pd.DataFrame, *, are_typed: bool, suggested_dataset: str | None) -> pd.DataFrame:
    """Add the ``SUGGESTED`` column. In a typed table it lists just a data set's name that came from its folder."""
    if are_typed:
        is_suggested = tracks["dataset"] == suggested_dataset if "dataset" in tracks else np.zeros(len(tracks), bool)
        cells = np.where(is_suggested, "dataset", "").tolist()
    else:
        cells = [as_cell(descriptive_columns(track)) for track in filled_cells(tracks)]
    return tracks.assign(**{SUGGESTED: pd.array(cells, "str")})


def plan_edits(
    catalogue: Catalogue,
    tracks: pd.DataFrame,
    *,
    replace: bool,
    are_typed: bool,
    missing_rows: np.ndarray,
    later_modalities: Sequence[Modality],
) -> Edits:
    """Work out what incoming tracks mean for an index. No recording takes another's place unless ``replace`` is set.

    Args:
        catalogue: The index.
        tracks: The incoming tracks, ``identified`` and with their suggestions marked.
        replace: Whether a track takes the place of the one with its id, whatever that had.
        are_typed: Whether the user chose the ids, which are otherwise only the files' names.
        missing_rows: The indexed tracks whose files are known to be gone.
        later_modalities: Those that the index lacks, and that tracks which are given again are to get.
    """
    incoming = filled_cells(tracks)
    matcher = Matcher(catalogue, incoming)
    replaced = set()
    for position, old in matcher.namesakes().items() if replace else ():
        matcher.pair(position, old)
        if old[FINGERPRINT] != incoming[position][FINGERPRINT]:
            replaced.add(position)
    if are_typed:
        matcher.match_typed_ids()
    else:
        matcher.match_files(missing_rows)
    later_names = {modality.name for modality in later_modalities}
    updates = {
        position: _update(old, incoming[position], later_names)
        for position, old in matcher.matches.items()
        if position not in replaced
    }
    _choose_renewals(catalogue, [*catalogue.modalities, *later_modalities], list(updates.values()))
    report_skipped({position: update.unreadable for position, update in updates.items() if update.unreadable})
    ids = _choose_ids(catalogue, incoming, updates, replaced)
    statuses = ["replaced" if position in replaced else "added" for position in range(len(incoming))]
    for position, update in updates.items():
        statuses[position] = update.status
    gains_modality = any(update.renewed & later_names for update in updates.values() if update.must_be_saved)
    updated = []
    for position, update in updates.items():
        if update.must_be_saved:
            pending = update.pending - update.renewed - (set() if gains_modality else later_names)
            bookkeeping = {RENEW: as_cell(update.renewed), PENDING: as_cell(pending)}
            updated.append(update.merged | {"id": ids[position]} | bookkeeping)
    store = catalogue.resources.cache
    added = tracks.assign(id=pd.array(ids, "str"))[np.isin(statuses, ["added", "replaced"])]
    return Edits(
        added=identified(added, store),
        updated=identified(pd.DataFrame(updated), store) if updated else pd.DataFrame(),
        statuses=pd.DataFrame({"id": ids, "status": statuses}, dtype="str"),
        matched_rows=[old[ROW] for old in matcher.matches.values()],
        gains_modality=gains_modality,
    )


def _update(old: Cells, new: Cells, later_modalities: set[str]) -> _Update:
    merged = merge_cells(old, new)
    changed = changed_columns(old, merged)
    if old[FINGERPRINT] == new[FINGERPRINT]:  # it was given just so before, though a cell's type may differ now
        changed &= {"role", "dataset"}
    gives_files = any(digest_column(column) in new for column in FILES)
    update = _Update(old, merged, changed, gives_files, names_in(old.get(PENDING)) | later_modalities)
    for column in FILES:
        if column in new and digest_column(column) not in new and new[column] != old.get(column):
            update.unreadable = f"{new[column]}: cannot be read"
    return update


def _choose_renewals(catalogue: Catalogue, modalities: Sequence[Modality], updates: list[_Update]) -> None:
    """Set the modalities that each track renews: those that are pending or touched, if their files are at hand.

    Another path or other bytes for the same recording touch none, so the arrays that the index has stay.
    """
    wanted = defaultdict(list)
    for update in updates:
        touched = modalities_touched(modalities, update.changed.difference(FILES) | update.new_files())
        # Pending modalities wait until the files are given again, so that editing a title stays quick.
        names = touched | update.pending if update.gives_files else touched - update.pending
        for name in () if update.unreadable else names:
            wanted[name].append(update)
    for modality in modalities:
        candidates = wanted[modality.name]
        are_at_hand = can_extract([update.merged for update in candidates], modality, catalogue.resources)
        for update in itertools.compress(candidates, are_at_hand):
            update.renewed.add(modality.name)
    by_renewed = defaultdict(list)
    for update in updates:
        if update.new_files():
            by_renewed[frozenset(update.renewed)].append(update)
    for renewed, group in by_renewed.items():
        readers = [modality for modality in modalities if modality.name in renewed and reads_files(modality)]
        causes = unreadable_files([update.merged for update in group], readers, catalogue.resources)
        for position, cause in causes.items():
            group[position].unreadable = cause


def _choose_ids(
    catalogue: Catalogue, incoming: list[Cells], updates: dict[int, _Update], replaced: set[int]
) -> list[str]:
    """Return the id that each incoming track has in the index. A file's name that is taken gets a suffix."""
    ids = [track["id"] for track in incoming]
    renamed = []
    for position, update in updates.items():
        if update.must_be_saved and update.merged["id"] != update.old["id"]:
            renamed.append(position)
        else:
            ids[position] = update.old["id"]
    added = [position for position in range(len(incoming)) if position not in updates and position not in replaced]
    segments = catalogue.index.segments
    vacated = {updates[position].old["id"] for position in renamed}
    unsettled = renamed + added
    settled: set[str] = set()
    while unsettled:
        wanted = pd.Series([ids[position] for position in unsettled], dtype="str")
        taken = set(segments.ids[segments.rows_with("id", wanted)]) - vacated
        clashing = []
        for position in unsettled:
            if ids[position] in taken or ids[position] in settled:
                name = ids[position]
                ids[position] = id_with_suffix(incoming[position] | {"id": name})
                log.warning("the index has another recording as %r, so this one is %r", name, ids[position])
                clashing.append(position)
            else:
                settled.add(ids[position])
        unsettled = clashing
    return ids
