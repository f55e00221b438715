"""Named evaluation protocols, which say which of a table's tracks take part, and which of them are queries."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from coverfuse.errors import InputError

_VIDEOS_PER_WORK = 4  # the most video titles that "hard-negatives" makes up for one work


def take_subset(tracks: pd.DataFrame, name: str) -> pd.DataFrame:
    """Select the tracks of a protocol, and set their ``role`` if it keeps queries and candidates apart."""
    if name not in SUBSETS:
        raise InputError(f"there is no subset {name!r}; choose from {', '.join(SUBSETS)}")
    required_columns, select = SUBSETS[name]
    for column in required_columns:
        if column not in tracks:
            raise InputError(f"the subset {name!r} needs tracks with a {column!r} column")
    subset = select(tracks)
    if subset.empty:
        raise InputError(f"no track is in the subset {name!r}")
    return subset


def is_original(tracks: pd.DataFrame) -> pd.Series:
    """Flag the tracks that have "original" in their file's name. An "Original Mix" is only a mix, and is not one."""
    names = tracks["id"].str.replace(r"(?i).*/|original[ _-]*mix", "", regex=True)
    return names.str.contains("(?i)original")


def _assign_roles(tracks: pd.DataFrame, is_query: pd.Series) -> pd.DataFrame:
    return tracks.assign(role=np.where(is_query, "query", "candidate"))


def _lists(tracks: pd.DataFrame) -> pd.DataFrame:
    """Make the tracks of list 1 the queries, and the others the candidates, as in Covers80."""
    return _assign_roles(tracks, tracks["list"].astype(str) == "1")


def _originals(tracks: pd.DataFrame) -> pd.DataFrame:
    """Make each work's one original a query, and its covers candidates."""
    originals = is_original(tracks)
    counts = originals.groupby(tracks["work"]).sum()
    if (counts != 1).any():
        work = counts.index[counts != 1][0]
        raise InputError(f"work {work!r} has {counts[work]} tracks with 'original' in their name, and needs one")
    return _assign_roles(tracks, originals)


def _vocal(tracks: pd.DataFrame) -> pd.DataFrame:
    return tracks[~tracks["instrumental"].fillna(False)]


def _instrumental(tracks: pd.DataFrame) -> pd.DataFrame:
    return tracks[tracks["instrumental"].fillna(False)]


def _distinct_titles(tracks: pd.DataFrame) -> pd.DataFrame:
    """Keep one track for each different title of a work, and every track that lacks a title or a work."""
    from coverfuse.features.metadata.titles import fold

    names = pd.DataFrame({"work": tracks["work"], "title": tracks["title"].map(fold, na_action="ignore")})
    return tracks[~names.duplicated() | names.isna().any(axis=1)]


def _hard_negatives(tracks: pd.DataFrame) -> pd.DataFrame:
    """Build Hachmeier and Jäschke's test, in which song titles query made-up video titles, both true and misleading."""
    is_decoy = tracks["title_generated"].notna()
    songs = tracks[~is_decoy].dropna(subset=["title", "artist"])
    songs = songs.groupby("work").head(_VIDEOS_PER_WORK)

    artist_first = songs["artist"] + " - " + songs["title"]
    title_first = songs["title"] + " - " + songs["artist"]
    is_every_second = songs.groupby("work").cumcount() % 2 == 1
    video_titles = artist_first.mask(is_every_second, title_first)
    videos = songs[["id", "work"]].assign(title=video_titles, role="candidate")

    distinct_songs = songs.drop_duplicates(["work", "title"])
    queries = distinct_songs[["work", "title"]].assign(id=distinct_songs["id"] + "/song", role="query")

    decoy_titles = tracks["title_generated"].str.split().str.join(" ")
    decoys = tracks.loc[is_decoy, ["id"]].assign(title=decoy_titles, role="candidate")
    return pd.concat([queries, videos, decoys]).assign(dataset=tracks.get("dataset"))


# For each subset, the columns that it needs and the function that selects it.
SUBSETS: dict[str, tuple[tuple[str, ...], Callable[[pd.DataFrame], pd.DataFrame]]] = {
    "lists": (("list",), _lists),
    "originals": (("work",), _originals),
    "vocal": (("instrumental",), _vocal),
    "instrumental": (("instrumental",), _instrumental),
    "distinct-titles": (("work", "title"), _distinct_titles),
    "hard-negatives": (("work", "title", "artist", "title_generated"), _hard_negatives),
}
