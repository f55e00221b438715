"""Named protocols: which of a table's tracks take part, and which of them are queries."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from coverfuse.errors import InputError


def take_subset(tracks: pd.DataFrame, name: str) -> pd.DataFrame:
    """The tracks of a protocol, with their ``role`` set where it has queries and candidates of its own."""
    if name not in SUBSETS:
        raise InputError(f"there is no subset {name!r}; choose from {', '.join(SUBSETS)}")
    needed, take = SUBSETS[name]
    if missing := [column for column in needed if column not in tracks]:
        raise InputError(f"the subset {name!r} needs tracks with a {missing[0]!r} column")
    if (taken := take(tracks)).empty:
        raise InputError(f"no track is in the subset {name!r}")
    return taken


def _with_queries(tracks: pd.DataFrame, queries: pd.Series) -> pd.DataFrame:
    return tracks.assign(role=np.where(queries, "query", "candidate"))


def are_originals(tracks: pd.DataFrame) -> pd.Series:
    """By their files' names. An "Original Mix" is no more than a mix."""
    return tracks["id"].str.replace(r"(?i).*/|original[ _-]*mix", "", regex=True).str.contains("(?i)original")


def _originals(tracks: pd.DataFrame) -> pd.DataFrame:
    originals = are_originals(tracks)
    counts = originals.groupby(tracks["work"]).sum()
    if (counts != 1).any():
        work = counts.index[counts != 1][0]
        raise InputError(f"work {work!r} has {counts[work]} tracks with 'original' in their name, and needs one")
    return _with_queries(tracks, originals)


def _distinct_titles(tracks: pd.DataFrame) -> pd.DataFrame:
    from coverfuse.features.metadata.titles import fold

    names = pd.DataFrame({"work": tracks["work"], "title": tracks["title"].map(fold, na_action="ignore")})
    return tracks[~names.duplicated() | names.isna().any(axis=1)]


def _hard_negatives(tracks: pd.DataFrame) -> pd.DataFrame:
    """Hachmeier and Jäschke's test: song titles query made-up video titles, true and misleading."""
    decoys = tracks["title_generated"].notna()
    songs = tracks[~decoys].dropna(subset=["title", "artist"]).groupby("work").head(4)
    turned = songs.groupby("work").cumcount() % 2 == 1
    videos = (songs["artist"] + " - " + songs["title"]).mask(turned, songs["title"] + " - " + songs["artist"])
    queries = songs.drop_duplicates(["work", "title"])
    parts = [
        queries[["work", "title"]].assign(id=queries["id"] + "/song", role="query"),
        songs[["id", "work"]].assign(title=videos, role="candidate"),
        tracks.loc[decoys, ["id"]].assign(title=tracks["title_generated"].str.split().str.join(" "), role="candidate"),
    ]
    return pd.concat(parts).assign(dataset=tracks.get("dataset"))


SUBSETS: dict[str, tuple[tuple[str, ...], Callable[[pd.DataFrame], pd.DataFrame]]] = {
    "lists": (("list",), lambda tracks: _with_queries(tracks, tracks["list"].astype(str) == "1")),
    "originals": (("work",), _originals),
    "vocal": (("instrumental",), lambda tracks: tracks[~tracks["instrumental"].fillna(False)]),
    "instrumental": (("instrumental",), lambda tracks: tracks[tracks["instrumental"].fillna(False)]),
    "distinct-titles": (("work", "title"), _distinct_titles),
    "hard-negatives": (("work", "title", "artist", "title_generated"), _hard_negatives),
}
