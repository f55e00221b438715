"""What a run lists, and what it has beside each pair's score: ids, a clip's place, and whether it was trained on."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import Record, seen_in_training
from coverfuse.errors import InputError
from coverfuse.features.durations import is_clip
from coverfuse.io.schema import SEEN, SIDES
from coverfuse.retrieval.cutting import durations
from coverfuse.retrieval.passages import all_passages, start_in_candidate

Top = int | Literal["all"]
_LOCATED_RESULTS = 10  # how many of a clip's results say where they matched


@dataclass(frozen=True)
class Listing:
    """What a run lists of each query's candidates. With no ``top``, it lists them all."""

    top: int | None
    precision: float | None = None
    explain: bool = False

    @classmethod
    def parse(cls, top: Top | str, precision: float | None = None, explain: bool = False) -> "Listing":
        """Check a user's options."""
        lists_all = str(top).lower() == "all"
        if not lists_all and not (str(top).isdecimal() and int(top) >= 1):
            raise InputError(f"top must be a number from 1, or 'all', not {top!r}")
        if precision is not None and not 0 < precision <= 1:
            raise InputError(f"the precision must be above 0 and at most 1, not {precision}")
        return cls(None if lists_all else int(top), precision, explain)

    def as_options(self) -> dict[str, Any]:
        """Return it as the keywords that ``parse`` takes."""
        return {"top": self.top or "all", "precision": self.precision, "explain": self.explain}

    def keeps(self, ranks: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Tell which pairs are listed."""
        return (ranks <= (self.top or len(ranks))) & (probabilities >= (self.precision or 0))


def match_seconds(catalogue: Catalogue, run: pd.DataFrame) -> pd.Series | None:
    """Return, for each clip's best results, the candidate's second at which it starts; None if no query is a clip."""
    queries = np.unique(run["query"])
    clips = queries[is_clip(durations(catalogue, queries))]
    if not len(clips):
        return None
    best = run[run["query"].isin(clips) & (run["rank"] <= _LOCATED_RESULTS)]
    view = catalogue.view(Pairs.of(best).rows())
    starts = [
        start_in_candidate(all_passages(view, query, candidate, most=1))
        for query, candidate in zip(best["query"], best["candidate"], strict=True)
    ]
    return pd.Series(starts, best.index, float, name="match_seconds").round(1).reindex(run.index)


def seen_queries(
    catalogue: Catalogue, queries: np.ndarray, record: Record | None = None, known_seen: np.ndarray | None = None
) -> np.ndarray:
    """Tell, for each row, whether its work was in the training of a model in use, or is in a ranker's ``record``.

    Only the ``queries`` and the other versions of their works are looked up. The rows ``known_seen`` count as seen.
    """
    rows = queries
    tracks = catalogue.tracks(rows)
    if "work" in tracks:  # another version may show that the work was seen
        rows = np.union1d(queries, _versions_of(catalogue, tracks["work"]))
        if len(rows) > len(queries):
            tracks = catalogue.tracks(rows)
    is_marked = tracks[SEEN].eq(True) if SEEN in tracks else False
    tracks[SEEN] = np.isin(rows, [] if known_seen is None else known_seen) | is_marked
    seen = np.zeros(len(catalogue), bool)
    seen[rows] = seen_in_training(tracks, [catalogue.index.trained_on, record or {}], catalogue.resources.cache)
    return seen


def with_ids(table: pd.DataFrame, catalogue: Catalogue, query_order: np.ndarray) -> pd.DataFrame:
    """Return the table with ids in place of rows, sorted by query in this order, and then by rank."""
    places = np.zeros(len(catalogue), int)
    places[query_order] = np.arange(len(query_order))
    ranks = [table["rank"].to_numpy()] if "rank" in table else []
    table = table.iloc[np.lexsort([*ranks, places[table["query"]]])]
    ids = {side: catalogue.ids.array.take(table[side].to_numpy()) for side in SIDES}
    return table.assign(**ids).reset_index(drop=True)


def _versions_of(catalogue: Catalogue, works: pd.Series) -> np.ndarray:
    """Return the rows of all tracks of these works."""
    indexed_rows = catalogue.index.segments.rows_with("work", works)
    extracted = catalogue.extracted.tracks
    if "work" not in extracted:
        return indexed_rows
    return np.append(indexed_rows, catalogue.indexed + np.flatnonzero(extracted["work"].isin(works.dropna())))
