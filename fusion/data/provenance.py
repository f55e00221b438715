"""What a model was trained on, so that a figure on those tracks is never taken for a fair one.

A record holds hashes only: of tracks' content, column by column, and of works' ids, data set by data set.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.features.arrays import digest
from coverfuse.features.resources import Cache
from coverfuse.io.schema import FILES, TITLES

_SHORTEST_TEXT = 80  # shorter lyrics, such as "[Music]", identify nothing


def training_record(tracks: pd.DataFrame, columns: Sequence[str], store: Cache) -> dict[str, Any]:
    """The record of a model that learnt from these columns of these tracks."""
    hashes = {column: sorted(set(_hashes(tracks, column, store).dropna())) for column in columns if column in tracks}
    works = _work_hashes(tracks).dropna()
    by_set = works.groupby(tracks["dataset"]) if len(works) else []
    return {"tracks": hashes, "works": {name: sorted(set(group)) for name, group in by_set}}


def merge_records(records: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """One record of everything in these, as for a model that was trained on from another."""
    merged: dict[str, dict[str, list[str]]] = {"tracks": {}, "works": {}}
    for record in records:
        for part, groups in record.items():
            for name, hashes in groups.items():
                merged[part][name] = sorted({*merged[part].get(name, []), *hashes})
    return merged


def seen_in_training(tracks: pd.DataFrame, records: Iterable[dict[str, Any]], store: Cache) -> np.ndarray:
    """For each track, whether any of the models saw it, or another track of its work."""
    seen = pd.Series(False, tracks.index)
    for record in records:
        for column, hashes in record.get("tracks", {}).items():
            for ours in tracks.columns.intersection(TITLES if column in TITLES else [column]):
                seen |= _hashes(tracks, ours, store).astype(object).isin(hashes)
        for name, hashes in record.get("works", {}).items():
            if "dataset" in tracks and (tracks["dataset"] == name).any():
                seen |= (tracks["dataset"] == name) & _work_hashes(tracks).astype(object).isin(hashes)
    if "work" in tracks:
        seen |= tracks["work"].isin(tracks.loc[seen, "work"].dropna())
    return seen.to_numpy()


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


def _work_hashes(tracks: pd.DataFrame) -> pd.Series:
    if "work" not in tracks or "dataset" not in tracks:
        return pd.Series(None, tracks.index, object)
    return tracks["work"].where(tracks["dataset"].notna()).map(lambda work: digest(work)[:12], na_action="ignore")


def _hashes(tracks: pd.DataFrame, column: str, store: Cache) -> pd.Series:
    def content(value: Any) -> str | None:
        if column in FILES:
            with contextlib.suppress(OSError):  # extraction has named the file already
                return store.content_digest(value)[:12]
        elif column in TITLES or len(value) >= _SHORTEST_TEXT:
            return digest(" ".join(value.casefold().split()))[:12]
        return None

    return tracks[column].map(content, na_action="ignore")
