"""Records of what a model was trained on, so that a figure on those tracks is never taken for a fair one.

A record holds hashes only, as ``{part: {group: sorted hashes}}``. Its parts are:

- ``tracks``: hashes of the tracks' content, by column.
- ``works``: hashes of the works' ids, by data set.
- ``names``: hashes of distinctive ids, which name the same track or work in any folder. A mere counter is not one.
- ``scores``: hashes of covers' ids with their scores, by column. That is all the content of a list without tracks.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.data.pairs import Pairs
from coverfuse.errors import InputError
from coverfuse.features.arrays import digest
from coverfuse.features.metadata.file_names import is_working_name
from coverfuse.features.resources import Cache
from coverfuse.features.spans import SPAN_COLUMNS, span_digest
from coverfuse.io.schema import FILES, SEEN, TITLES, digest_column, features_of

Record = dict[str, Any]

_HASH_DIGITS = 12  # how many hexadecimal digits of a hash are kept
_MIN_TEXT_LENGTH = 80  # characters; shorter lyrics, such as "[Music]", identify nothing
_MIN_NAME_LENGTH = 8  # characters; a shorter id is not distinctive
# A name that has a digit, and is made of plain words that may each end in a short number, as "song_12/take0" is.
_COUNTER_LIKE = re.compile(r"(?=.*\d)((?>[A-Z]{2,}|[A-Z]?[a-z]*)\d{0,7}+([\W_]++|$))++")
_RECORDED_FEATURES = 3  # how many score columns are recorded; those with the most values are taken
# Large odd numbers that mix a pair's hash. Saved records depend on them.
_QUERY_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FINAL_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


def training_record(tracks: pd.DataFrame, columns: Sequence[str], store: Cache | None) -> Record:
    """Record that a model learnt from these ``columns`` of these tracks. Without a ``store``, only ids are hashed."""
    content_hashes = {}
    if store:
        content_hashes = {column: _content_hashes(tracks, column, store) for column in columns if column in tracks}
    work_hashes = _work_hashes(tracks).dropna()
    works_by_dataset = {}
    if len(work_hashes) and "dataset" in tracks:
        works_by_dataset = dict(list(work_hashes.groupby(tracks["dataset"])))
    name_hashes = _name_hashes(tracks, with_combined=store is None)
    return {
        "tracks": _as_sorted_lists(content_hashes),
        "works": _as_sorted_lists(works_by_dataset),
        "names": _as_sorted_lists(name_hashes),
    }


def scores_record(table: pd.DataFrame, pairs: Pairs, ids: pd.Series) -> Record:
    """Record that a ranker learnt from these rows of a candidates table.

    ``pairs`` has the two tracks of each row, as positions in ``ids``.
    """
    value_counts = table[features_of(table)].notna().sum()
    fullest_first = value_counts.sort_values(ascending=False, kind="stable").index
    hashes_by_column = {}
    for column in fullest_first[:_RECORDED_FEATURES]:
        hashes = _score_hashes(table[column], pairs, ids)
        hashes_by_column[column] = np.unique(hashes[hashes > 0]).tolist()
    return {"scores": hashes_by_column}


def merge_records(records: Iterable[Record]) -> Record:
    """Merge records into one, as for a model whose training started from another model."""
    merged: Record = {"tracks": {}, "works": {}}
    for record in records:
        for part, groups in record.items():
            for name, hashes in groups.items():
                merged_groups = merged.setdefault(part, {})
                if name in merged_groups:
                    merged_groups[name] = sorted({*merged_groups[name], *hashes})
                else:
                    merged_groups[name] = hashes
    return merged


def seen_in_training(tracks: pd.DataFrame, records: Iterable[Record], store: Cache) -> np.ndarray:
    """Flag each track that any of the recorded models was trained on, and every other track of its work."""
    record = merge_records(records)
    is_seen = tracks[SEEN].eq(True) if SEEN in tracks else pd.Series(False, tracks.index)

    for recorded_column, recorded_hashes in record["tracks"].items():
        comparable_columns = TITLES if recorded_column in TITLES else [recorded_column]
        for column in tracks.columns.intersection(comparable_columns):
            is_seen |= _content_hashes(tracks, column, store).isin(recorded_hashes)

    if record.get("names"):
        for kind, hashes in _name_hashes(tracks, with_combined=True).items():
            is_seen |= hashes.isin(record["names"].get(kind, ()))

    # A work's id counts only within its data set. One that has moved, and so has another name or none, is recognised
    # by those of its tracks that were seen already.
    work_hashes = _work_hashes(tracks)
    datasets = tracks.get("dataset", pd.Series(None, tracks.index, object))
    for recorded_dataset, recorded_hashes in record["works"].items():
        has_recorded_work = work_hashes.isin(recorded_hashes)
        new_names = datasets[is_seen & has_recorded_work]
        is_in_dataset = datasets.isin([recorded_dataset, *new_names.dropna()])
        if new_names.isna().any():
            is_in_dataset |= datasets.isna()
        is_seen |= has_recorded_work & is_in_dataset

    if "work" in tracks:
        seen_works = tracks.loc[is_seen, "work"].dropna()
        is_seen |= tracks["work"].isin(seen_works)
    return is_seen.to_numpy()


def seen_by_scores(table: pd.DataFrame, ids: pd.Series, record: Record) -> np.ndarray:
    """List the rows of the tracks that a candidates table has in a pair that was trained on, by ids and score."""
    pairs = Pairs.of(table)
    is_seen = np.zeros(len(table), bool)
    for column in table.columns.intersection(list(record.get("scores", {}))):
        recorded_hashes = pd.Index(record["scores"][column])
        is_seen |= recorded_hashes.get_indexer(_score_hashes(table[column], pairs, ids)) >= 0
    return pairs[is_seen].rows()


def exclude_seen_queries(covers: np.ndarray, seen: np.ndarray, source: str) -> tuple[np.ndarray, int]:
    """Set the count of ``covers`` to 0 for each query that was ``seen`` in training, so that it is not measured.

    Return the new counts, and the number of queries that this leaves out. Raise an error if it leaves out all.
    """
    left_out = int(np.count_nonzero(covers[seen]))
    if left_out and not covers[~seen].any():
        raise InputError(
            f"{source}: a model or ranker was trained on the works of all {left_out} queries, so any figure would "
            "be inflated. Use other works, or pass --include-seen. If these only share their ids with those, "
            "give the tracks a 'dataset' column"
        )
    return np.where(seen, 0, covers), left_out


def _as_sorted_lists(groups: dict[str, pd.Series]) -> dict[str, list[str]]:
    return {name: sorted(set(hashes.dropna())) for name, hashes in groups.items()}


def _short_hash(text: str) -> str:
    return digest(text)[:_HASH_DIGITS]


def _work_hashes(tracks: pd.DataFrame) -> pd.Series:
    """Hash each track's work, without any ``dataset/`` prefix. A query of a list that names no works is its own."""
    if "work" in tracks:
        works = tracks["work"]
    elif "id" in tracks:
        works = "query " + tracks["id"]
    else:
        works = [None] * len(tracks)
    datasets = tracks["dataset"].astype("str").fillna("") if "dataset" in tracks else [""] * len(tracks)
    hashes = [
        _short_hash(work.removeprefix(f"{dataset}/")) if isinstance(work, str) else None
        for work, dataset in zip(works, datasets, strict=True)
    ]
    return pd.Series(hashes, tracks.index, object)


def _name_hashes(tracks: pd.DataFrame, *, with_combined: bool) -> dict[str, pd.Series]:
    """Hash the tracks' distinctive names, under the keys "id" and "work". Other names get a missing value.

    ``with_combined`` adds "both": each id together with its work, unless both are bare numbers. It is for tracks that
    have no content to be recognised by.
    """
    names_by_column = {column: tracks[column].astype(object) for column in ("id", "work") if column in tracks}
    distinctive = {}
    for column, names in names_by_column.items():
        is_distinctive = names.map(_is_distinctive, na_action="ignore").eq(True)
        distinctive[column] = names[is_distinctive]
    if with_combined and "id" in tracks and "work" in tracks:
        combined = (names_by_column["id"] + "\n" + names_by_column["work"]).dropna()
        is_only_numbers = combined.astype("str").str.fullmatch(r"\d+\n(query )?\d+")
        distinctive["both"] = combined[~is_only_numbers]
    return {kind: names.map(_short_hash).astype(object).reindex(tracks.index) for kind, names in distinctive.items()}


def _is_distinctive(name: str) -> bool:
    """Check that another data set would hardly use a name for something else, as it would "17" or "song_12/take0"."""
    if len(name) < _MIN_NAME_LENGTH:
        return False
    return not (_is_counter(name) or is_working_name(name) or name.startswith("query "))


def _is_counter(name: str) -> bool:
    """Check whether a name only numbers things. With two more words than numbers, it may be a title."""
    if not _COUNTER_LIKE.fullmatch(name):
        return False
    words = re.findall(r"[^\W\d_]{3,}", name)
    numbers = re.findall(r"\d+", name)
    return len(words) <= len(numbers) + 1


def _score_hashes(scores: pd.Series, pairs: Pairs, ids: pd.Series) -> np.ndarray:
    """Hash each pair's two ids with the leading 24 bits of its score's magnitude, into an integer of 52 bits.

    A round score such as 0.5 or 1, whose last 16 bits are zero, gets the hash 0, because many systems would give it.
    """
    rows = pairs.rows()
    id_hashes = np.array([int(_short_hash(name), 16) for name in ids.iloc[rows]], np.uint64)
    query_hashes = id_hashes[rows.searchsorted(pairs.queries)]
    candidate_hashes = id_hashes[rows.searchsorted(pairs.candidates)]
    score_bits = np.abs(scores.to_numpy(np.float32)).view(np.uint32)
    mixed = (query_hashes * _QUERY_MULTIPLIER + candidate_hashes + (score_bits >> 8)) * _FINAL_MULTIPLIER
    is_round = (score_bits & 0xFFFF) == 0
    return np.where(is_round, 0, mixed >> np.uint64(12)).astype(np.int64)


def _content_hashes(tracks: pd.DataFrame, column: str, store: Cache) -> pd.Series:
    """Hash each track's file or text in one column. A cell that cannot identify its track gets a missing value."""

    def hash_cell(cell: Any) -> str | None:
        if column in FILES:
            try:
                return store.content_digest(cell)
            except OSError:  # extraction has reported the file already
                return None
        if column in TITLES or len(cell) >= _MIN_TEXT_LENGTH:
            return _short_hash(" ".join(cell.casefold().split()))
        return None

    # An index keeps the hashes of its tracks' files, so those need not be read.
    stored = tracks.get(digest_column(column), pd.Series(None, tracks.index, "str"))
    computed = tracks[column].mask(stored.notna()).map(hash_cell, na_action="ignore")
    hashes = stored.astype(object).fillna(computed.astype(object))
    if column == "audio" and tracks.columns.isin(SPAN_COLUMNS).any():  # an album's songs share one file
        rows = zip(hashes, tracks.to_dict("records"), strict=True)
        hashes[:] = [span_digest(whole, track) if isinstance(whole, str) else None for whole, track in rows]
    return hashes.astype("str").str[:_HASH_DIGITS].astype(object)
