"""What a model was trained on, so that a figure on those tracks is never taken for a fair one.

A record holds hashes only, in these parts:

- ``tracks``: of their content, column by column.
- ``works``: of the works' ids, data set by data set.
- ``names``: of the ids that are no mere counters, which name the same track or work in any folder.
- ``scores``: of covers' ids with their scores, which is all the content that a list without tracks has.
"""

import contextlib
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
from coverfuse.io.schema import FILES, SEEN, TITLES, digest_column, features_of

Record = dict[str, Any]
_SHORTEST_TEXT = 80  # shorter lyrics, such as "[Music]", identify nothing
_COUNTER = re.compile(r"(?=.*\d)((?>[A-Z]{2,}|[A-Z]?[a-z]*)\d{0,7}+([\W_]++|$))++")
_SIGNED_FEATURES = 3


def training_record(tracks: pd.DataFrame, columns: Sequence[str], store: Cache | None) -> Record:
    """The record of a model that learnt from these columns of these tracks; without a ``store``, from their ids."""
    hashes = {column: _hashes(tracks, column, store) for column in columns if column in tracks and store}
    works = _work_hashes(tracks).dropna()
    by_set = works.groupby(tracks["dataset"]) if len(works) and "dataset" in tracks else []
    parts = {"tracks": hashes, "works": dict(list(by_set)), "names": _name_hashes(tracks, bare=store is None)}
    return {part: {name: sorted(set(own.dropna())) for name, own in groups.items()} for part, groups in parts.items()}


def scores_record(table: pd.DataFrame, pairs: Pairs, ids: pd.Series) -> Record:
    """The record of these rows of a candidates table, which are the ``pairs`` of tracks with these ``ids``."""
    filled = table[features_of(table)].notna().sum().sort_values(ascending=False, kind="stable")
    signed = {name: _signatures(table[name], pairs, ids) for name in filled.index[:_SIGNED_FEATURES]}
    return {"scores": {name: np.unique(own[own > 0]).tolist() for name, own in signed.items()}}


def merge_records(records: Iterable[Record]) -> Record:
    """One record of everything in these, as for a model that was trained on from another."""
    merged: Record = {"tracks": {}, "works": {}}
    for record in records:
        for part, groups in record.items():
            for name, hashes in groups.items():
                known = merged.setdefault(part, {})
                known[name] = sorted({*known[name], *hashes}) if name in known else hashes
    return merged


def seen_in_training(tracks: pd.DataFrame, records: Iterable[Record], store: Cache) -> np.ndarray:
    """For each track, whether any of the models saw it, or another track of its work."""
    seen = tracks[SEEN].eq(True) if SEEN in tracks else pd.Series(False, tracks.index)
    record = merge_records(records)
    for column, hashes in record["tracks"].items():
        for ours in tracks.columns.intersection(TITLES if column in TITLES else [column]):
            seen |= _hashes(tracks, ours, store).isin(hashes)
    for kind, ours in _name_hashes(tracks, bare=True).items() if record.get("names") else ():
        seen |= ours.isin(record["names"].get(kind, ()))
    works, sets = _work_hashes(tracks), tracks.get("dataset", pd.Series(None, tracks.index, object))
    for name, hashes in record["works"].items():
        taught = works.isin(hashes)
        renamed = sets[seen & taught]  # a data set that has moved is known by the tracks that it still has
        seen |= taught & (sets.isin([name, *renamed.dropna()]) | (sets.isna() & renamed.isna().any()))
    if "work" in tracks:
        seen |= tracks["work"].isin(tracks.loc[seen, "work"].dropna())
    return seen.to_numpy()


def seen_by_scores(table: pd.DataFrame, ids: pd.Series, record: Record) -> np.ndarray:
    """The rows of the tracks that a candidates table has in a pair that was trained on."""
    pairs, found = Pairs.of(table), np.zeros(len(table), bool)
    for name in table.columns.intersection(list(record.get("scores", {}))):
        found |= pd.Index(record["scores"][name]).get_indexer(_signatures(table[name], pairs, ids)) >= 0
    return pairs[found].rows()


def unseen_only(covers: np.ndarray, seen: np.ndarray, source: str) -> tuple[np.ndarray, int]:
    """``covers`` with the seen queries' set to 0, so that they are not scored, and how many those are."""
    left_out = int(np.count_nonzero(covers[seen]))
    if left_out and not covers[~seen].any():
        raise InputError(
            f"{source}: a model or ranker was trained on the works of all {left_out} queries, so any figure would "
            "be inflated. Use other works, or pass --include-seen. If these only share their ids with those, "
            "give the tracks a 'dataset' column"
        )
    return covers * ~seen, left_out


def _short(text: str) -> str:
    return digest(text)[:12]


def _work_hashes(tracks: pd.DataFrame) -> pd.Series:
    """A query of a list that names no work is a work of its own."""
    works = tracks.get("work", "query " + tracks["id"] if "id" in tracks else pd.Series(None, tracks.index, object))
    sets = tracks["dataset"].astype("str").fillna("") if "dataset" in tracks else [""] * len(tracks)
    own = [_short(w.removeprefix(f"{s}/")) if isinstance(w, str) else None for w, s in zip(works, sets, strict=True)]
    return pd.Series(own, tracks.index, object)


def _name_hashes(tracks: pd.DataFrame, *, bare: bool) -> dict[str, pd.Series]:
    """For ``bare`` tracks, which have no content to be known by, also each id together with its work."""
    names = {column: tracks[column].astype(object) for column in ("id", "work") if column in tracks}
    telling = {column: own[own.map(_is_telling, na_action="ignore").eq(True)] for column, own in names.items()}
    if bare and len(names) == 2:
        both = (names["id"] + "\n" + names["work"]).dropna()
        telling["both"] = both[~both.astype("str").str.fullmatch(r"\d+\n(query )?\d+")]
    return {kind: own.map(_short).astype(object).reindex(tracks.index) for kind, own in telling.items()}


def _is_telling(name: str) -> bool:
    """Whether another data set would hardly use it for something else, as it would "17", "w3" or "song_12/take0"."""
    is_counter = (
        _COUNTER.fullmatch(name) and len(re.findall(r"[^\W\d_]{3,}", name)) <= len(re.findall(r"\d+", name)) + 1
    )
    return len(name) >= 8 and not (is_counter or is_working_name(name) or name.startswith("query "))


def _signatures(scores: pd.Series, pairs: Pairs, ids: pd.Series) -> np.ndarray:
    """A hash of each pair's ids and of the first bits of its score; 0 for a round one, which many systems give."""
    rows = pairs.rows()
    tracks = np.array([int(_short(name), 16) for name in ids.iloc[rows]], np.uint64)
    bits = np.abs(scores.to_numpy(np.float32)).view(np.uint32)
    ours, theirs = (tracks[rows.searchsorted(side)] for side in (pairs.queries, pairs.candidates))
    mixed = (ours * np.uint64(0x9E3779B97F4A7C15) + theirs + (bits >> 8)) * np.uint64(0xD6E8FEB86659FD93)
    return np.where(bits & 0xFFFF, mixed >> np.uint64(12), 0).astype(np.int64)


def _hashes(tracks: pd.DataFrame, column: str, store: Cache) -> pd.Series:
    def content(value: Any) -> str | None:
        if column in FILES:
            with contextlib.suppress(OSError):  # extraction has named the file already
                return store.content_digest(value)[:12]
        elif column in TITLES or len(value) >= _SHORTEST_TEXT:
            return _short(" ".join(value.casefold().split()))
        return None

    kept = tracks.get(digest_column(column), pd.Series(None, tracks.index, "str")).astype("str").str[:12]  # by an index
    return kept.astype(object).fillna(tracks[column].mask(kept.notna()).map(content, na_action="ignore").astype(object))
