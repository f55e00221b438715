"""The title models' training data, from either a tracks table or labelled pairs."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from rapidfuzz import fuzz, process

from coverfuse.data.provenance import training_record
from coverfuse.errors import InputError
from coverfuse.features.metadata.titles import fold, parts_of
from coverfuse.io.schema import TITLES
from coverfuse.io.tables import Source
from coverfuse.io.title_pairs import FIELDS, read_title_pairs, side_of
from coverfuse.io.tracks import load_tracks
from coverfuse.runtime.config import as_list
from coverfuse.runtime.store import Store

_TITLE_COLUMNS = list(TITLES)
_PAIRS_OF_EACH_KIND = 2  # sampled for a track: covers, non-covers with a similar title, and random non-covers
_NEGATIVE_POOL = 200  # random tracks among which a track's non-covers are chosen
_PERFORMER_CUTOFF = 0.5  # a part of a title that is this likely to name a performer is not taken for a song's name
log = logging.getLogger(__name__)


class TitleData:
    """Training data for the title models, without any row that names a song in ``exclude``.

    Attributes:
        tracks: The tracks that have a title, with their ``work`` where it is known.
        pairs: The labelled pairs, or None if the user gave tracks.
    """

    def __init__(self, data: Source, exclude: Source | Sequence[Source] | None):
        excluded_songs: set[str] = set()
        for source in as_list(exclude):
            excluded_songs |= _song_names(source)

        self.pairs = read_title_pairs(data)
        if self.pairs is None:
            tracks = _without_songs(load_tracks(data), excluded_songs)
            if "work" not in tracks or tracks.columns.intersection(_TITLE_COLUMNS).empty:
                raise InputError(
                    "training needs tracks with a 'work' and a 'title' or 'video_title', or labelled pairs"
                )
        else:
            pairs = _without_songs(self.pairs, excluded_songs)
            self.pairs = pairs.assign(work=pairs["query_title"].map(fold))  # a song's title stands for its work
            tracks = _tracks_of_pairs(self.pairs)
        tracks = tracks.reindex(columns=[*FIELDS, "work", "dataset"])
        self.tracks = tracks.dropna(subset=_TITLE_COLUMNS, how="all").reset_index(drop=True)

    def items(self) -> pd.DataFrame:
        """Return a row for each different title of each work, in the columns ``work`` and ``text``."""
        items = self.tracks.melt("work", _TITLE_COLUMNS, value_name="text").dropna()
        return items.drop_duplicates(["work", "text"]).reset_index(drop=True)

    def labelled_pairs(self) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, pd.Series]:
        """Return the pairs' queries, candidates and labels, and the candidates' works where they are known.

        If the user gave tracks, the pairs are sampled from them.
        """
        if self.pairs is not None:
            works = self.pairs["work"]
            labels = self.pairs["label"]
            queries = side_of(self.pairs, "query").assign(work=works)
            return queries, side_of(self.pairs, "candidate"), labels.to_numpy(), works.where(labels)

        tracks = self.tracks.dropna(subset="work").reset_index(drop=True)
        query_rows, candidate_rows = _sample_pairs(tracks).T
        queries = tracks.iloc[query_rows].reset_index(drop=True)
        candidates = tracks.iloc[candidate_rows].reset_index(drop=True)
        is_cover = queries["work"] == candidates["work"]
        return queries, candidates, is_cover.to_numpy(), candidates["work"]

    def training_record(self, store: Store) -> dict[str, Any]:
        """Return the hashes by which a later run can tell that a model was trained on these tracks."""
        return training_record(self.tracks.dropna(subset="work"), _TITLE_COLUMNS, store)


def _tracks_of_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Stack both sides of the pairs as tracks. A candidate has its query's work if it is a cover, and else none."""
    queries = side_of(pairs, "query").assign(work=pairs["work"])
    candidates = side_of(pairs, "candidate").assign(work=pairs["work"].where(pairs["label"]))
    return pd.concat([queries, candidates])


def _sample_pairs(tracks: pd.DataFrame) -> np.ndarray:
    """Pair each track with a few covers, non-covers with a similar title, and random ones. Return (pairs, 2) rows."""
    generator = np.random.default_rng(0)
    works = tracks["work"].to_numpy(str)
    titles = tracks["title"].fillna(tracks["video_title"]).to_numpy(object)
    rows_of_work = tracks.groupby("work").indices
    pairs = []
    for row, work in enumerate(works):
        pool = generator.integers(len(works), size=_NEGATIVE_POOL)
        non_covers = pool[works[pool] != work]
        matches = process.extract(titles[row], titles[non_covers], scorer=fuzz.token_ratio, limit=_PAIRS_OF_EACH_KIND)
        hard_negatives = non_covers[[position for _title, _score, position in matches]]
        random_negatives = non_covers[:_PAIRS_OF_EACH_KIND]

        versions = rows_of_work[work]
        covers = generator.permutation(versions[versions != row])[:_PAIRS_OF_EACH_KIND]
        pairs += [(row, candidate) for candidate in {*covers, *hard_negatives, *random_negatives}]
    return np.array(pairs).reshape(-1, 2)


def _song_names(source: Source) -> set[str]:
    """Return the folded names of the songs in a table of tracks, or among the queries of labelled pairs."""
    pairs = read_title_pairs(source)
    tracks = load_tracks(source).reindex(columns=_TITLE_COLUMNS) if pairs is None else side_of(pairs, "query")
    names = set()
    for title in tracks["title"].fillna(tracks["video_title"]).dropna().unique():
        names |= {part.text for part in parts_of(title) if part.performer < _PERFORMER_CUTOFF}
    return names


def _without_songs(table: pd.DataFrame, songs: set[str]) -> pd.DataFrame:
    """Drop the rows in which any title names one of the songs, and every other row of their works."""
    titles = table.filter(like="title")
    names_a_song = titles.map(lambda title: _names_any(title, songs), na_action="ignore").eq(True)
    is_excluded = names_a_song.any(axis=1)
    if "work" in table:
        excluded_works = table.loc[is_excluded, "work"].dropna()
        is_excluded |= table["work"].isin(excluded_works)
    if is_excluded.any():
        log.info("left out %d of %d rows that name an excluded song", is_excluded.sum(), len(table))
    return table[~is_excluded].reset_index(drop=True)


def _names_any(title: str, songs: set[str]) -> bool:
    """Return whether a whole part of the title, or any run of two or more of its words, is one of the songs."""
    if any(part.text in songs for part in parts_of(title)):
        return True
    words = fold(title).split()
    for start in range(len(words)):
        for end in range(start + 2, len(words) + 1):
            if " ".join(words[start:end]) in songs:
                return True
    return False
