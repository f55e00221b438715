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

_TITLES = list(TITLES)
log = logging.getLogger(__name__)


class TitleData:
    """``tracks`` with works and, if the user gave them, labelled ``pairs``; less whatever names an excluded song."""

    def __init__(self, data: Source, exclude: Source | Sequence[Source] | None):
        banned = {name for source in as_list(exclude) for name in _song_names(source)}
        self.pairs = read_title_pairs(data)
        table = load_tracks(data) if self.pairs is None else self.pairs
        named = (
            table.filter(like="title")
            .map(lambda title: _names_any(title, banned), na_action="ignore")
            .eq(True)
            .any(axis=1)
        )
        if "work" in table:
            named |= table["work"].isin(table.loc[named, "work"].dropna())
        if named.any():
            log.info("left out %d of %d rows that name an excluded song", named.sum(), len(table))
        table = table[~named].reset_index(drop=True)
        if self.pairs is not None:  # a song's title stands for its work
            self.pairs = table = table.assign(work=table["query_title"].map(fold))
            queries, candidates = (side_of(table, side) for side in ("query", "candidate"))
            table = pd.concat(
                [queries.assign(work=table["work"]), candidates.assign(work=table["work"].where(table["label"]))]
            )
        elif "work" not in table or table.columns.intersection(_TITLES).empty:
            raise InputError("training needs tracks with a 'work' and a 'title' or 'video_title', or labelled pairs")
        self.tracks = (
            table.reindex(columns=[*FIELDS, "work", "dataset"]).dropna(subset=_TITLES, how="all").reset_index(drop=True)
        )

    def items(self) -> pd.DataFrame:
        """Each different ``text`` of each ``work``."""
        items = self.tracks.melt("work", _TITLES, value_name="text").dropna()
        return items.drop_duplicates(["work", "text"]).reset_index(drop=True)

    def labelled_pairs(self) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, pd.Series]:
        """Queries, candidates, labels, and the candidates' works where known."""
        if self.pairs is not None:
            queries, labels = side_of(self.pairs, "query").assign(work=self.pairs["work"]), self.pairs["label"]
            return queries, side_of(self.pairs, "candidate"), labels.to_numpy(), self.pairs["work"].where(labels)
        tracks, generator = self.tracks.dropna(subset="work").reset_index(drop=True), np.random.default_rng(0)
        works, names = tracks["work"].to_numpy(str), tracks["title"].fillna(tracks["video_title"]).to_numpy(object)
        members, rows = tracks.groupby("work").indices, []
        for row, work in enumerate(works):  # two covers, two look-alikes from a sample, and two strangers
            strangers = generator.integers(len(works), size=200)
            strangers = strangers[works[strangers] != work]
            alike = [
                found[2] for found in process.extract(names[row], names[strangers], scorer=fuzz.token_ratio, limit=2)
            ]
            covers = generator.permutation(members[work][members[work] != row])[:2]
            rows += [(row, other) for other in {*covers, *strangers[alike], *strangers[:2]}]
        first, second = (tracks.iloc[side].reset_index(drop=True) for side in np.array(rows).reshape(-1, 2).T)
        return first, second, (first["work"] == second["work"]).to_numpy(), second["work"]

    def record(self, store: Store) -> dict[str, Any]:
        return training_record(self.tracks.dropna(subset="work"), _TITLES, store)


def _song_names(source: Source) -> set[str]:
    pairs = read_title_pairs(source)
    titles = load_tracks(source).reindex(columns=_TITLES) if pairs is None else side_of(pairs, "query")
    titles = titles["title"].fillna(titles["video_title"]).dropna().unique()
    return {part.text for title in titles for part in parts_of(title) if part.performer < 0.5}


def _names_any(title: str, songs: set[str]) -> bool:
    """Whether a part of the title is one of the songs, or it holds a name of several words."""
    words = fold(title).split()
    runs = (" ".join(words[start:end]) for start in range(len(words)) for end in range(start + 2, len(words) + 1))
    return any(part.text in songs for part in parts_of(title)) or any(run in songs for run in runs)
