"""From a candidates table to a run: scored, sorted, cut, and with what a reader needs beside each pair."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import seen_in_training
from coverfuse.errors import InputError
from coverfuse.eval.metrics import ranks_within
from coverfuse.indexing.catalogue import Catalogue
from coverfuse.io.schema import SIDES, derived_column, features_of, modalities_of, summary_column
from coverfuse.ranking.calibration import probabilities, query_kinds
from coverfuse.ranking.evidence import untrained_log_ratios
from coverfuse.ranking.learning import Fusion

if TYPE_CHECKING:
    from coverfuse.ranking.ranker import Ranker

Top = int | Literal["all"]
_LISTED_SHARE = 0.01  # about the share of a collection that a system lists, if the collection is not known
_LOCATED = 10  # how many of a clip's results say where they matched


@dataclass(frozen=True)
class Listing:
    """What a run lists of each query's candidates."""

    top: int | None
    precision: float | None = None
    explain: bool = False

    @classmethod
    def parse(cls, top: Top | str, precision: float | None = None, explain: bool = False) -> "Listing":
        everything = str(top).lower() == "all"
        if not everything and not (str(top).isdecimal() and int(top) >= 1):
            raise InputError(f"top must be a number from 1, or 'all', not {top!r}")
        if precision is not None and not 0 < precision <= 1:
            raise InputError(f"the precision must be above 0 and at most 1, not {precision}")
        return cls(None if everything else int(top), precision, explain)


def make_run(
    catalogue: Catalogue, table: pd.DataFrame, ranker: "Ranker | None", listing: Listing, seen: np.ndarray
) -> pd.DataFrame:
    """With no ``ranker``, by training-free fusion. The result has rows for ids; see ``with_ids``."""
    fusion = ranker.fusion_ if ranker else Fusion(dict.fromkeys(modalities_of(table), 1.0))
    scores = fusion.scores(table)
    ranks = ranks_within(table["query"].to_numpy(), scores)
    run = table[list(SIDES)].assign(score=scores, rank=ranks)
    kept = ranks <= (listing.top or len(ranks))
    log_ratios = (
        ranker.log_ratios(table, scores)
        if ranker
        else untrained_log_ratios(table, query_kinds(table, table["query"].to_numpy()))
    )
    run["probability"] = probabilities(table["query"].to_numpy(), log_ratios, _rivals(catalogue, ranker))
    kept &= run["probability"].to_numpy() >= (listing.precision or 0)
    run, table = run[kept], table[kept]
    parts = [run.assign(seen_in_training=seen[run["query"]]), _match_times(catalogue, run, table)]
    parts.append(table[features_of(table)])
    if listing.explain and len(table):
        shares = fusion.shares(table)[modalities_of(table)]
        parts.append(shares.rename(columns=lambda name: derived_column(name, "share")))
    return pd.concat(parts, axis=1)


def _rivals(catalogue: Catalogue, ranker: "Ranker | None") -> int:
    """How many candidates a query has, besides itself; 0 for those of its list."""
    given, offered = catalogue.extracted.given, catalogue.offered & catalogue.usable()
    size = int(offered.sum() - offered[catalogue.usable()].all())
    if given is None or (catalogue.modalities and not ranker):
        return size
    if ranker:
        return 0 if ranker.calibration_.within_lists else size
    return max(size, round(len(given) / len(np.unique(given.queries)) / _LISTED_SHARE))


def seen_queries(catalogue: Catalogue, queries: np.ndarray, *records: dict[str, Any]) -> np.ndarray:
    """For each row, whether it is a query whose work was in the training of a model in use, or in these records."""
    asked, extracted, rows = catalogue.tracks(queries), catalogue.extracted.tracks, queries
    if "work" in asked:  # another version may give the work away
        fresh = np.flatnonzero(extracted["work"].isin(asked["work"].dropna())) if "work" in extracted else queries[:0]
        kin = np.append(catalogue.index.segments.rows_with("work", asked["work"]), catalogue.indexed + fresh)
        rows = np.union1d(queries, kin)
    seen = np.zeros(len(catalogue), bool)
    seen[rows] = seen_in_training(
        catalogue.tracks(rows), [catalogue.index.trained_on, *records], catalogue.resources.cache
    )
    return seen


def with_ids(table: pd.DataFrame, catalogue: Catalogue, order: np.ndarray) -> pd.DataFrame:
    """The table with ids for rows, and its queries in this ``order``."""
    places = np.zeros(len(catalogue), int)
    places[order] = np.arange(len(order))
    ranks = [table["rank"].to_numpy()] if "rank" in table else []
    table = table.iloc[np.lexsort([*ranks, places[table["query"]]])]
    ids = {side: catalogue.ids.array.take(table[side].to_numpy()) for side in SIDES}
    return table.assign(**ids).reset_index(drop=True)


def _match_times(catalogue: Catalogue, run: pd.DataFrame, table: pd.DataFrame) -> pd.Series | None:
    """For a clip's best results, the second of the candidate at which it starts, by the surest modality."""
    best = run[run["rank"] <= _LOCATED]
    view = catalogue.view(Pairs.of(best).rows())
    locators = {name: s for name, scorers in view.scorers.items() for s in scorers if s.clips is not None}
    clips = np.any([scorer.clips for scorer in locators.values() if scorer.clips is not None], axis=0)
    if not clips.any():
        return None
    times = pd.Series(np.nan, run.index, name="match_seconds")
    queries, candidates = (view.positions(best[side].to_numpy()) for side in SIDES)
    for row, query, candidate in zip(best.index, queries, candidates, strict=True):
        if clips[query]:
            summaries = pd.Series({name: table.at[row, summary_column(name)] for name in locators})
            surest = summaries.dropna().sort_values(ascending=False).index
            found = (locators[name].locate(query, candidate) for name in surest)
            times[row] = round(next((time for time in found if not np.isnan(time)), np.nan), 1)
    return times
