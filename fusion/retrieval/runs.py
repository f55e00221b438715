"""From a candidates table to a run: scored, sorted, cut, and with what a reader needs beside each pair."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.manifest import by_column
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import Record, seen_in_training
from coverfuse.data.systems import System
from coverfuse.errors import InputError
from coverfuse.eval.metrics import ranks_within
from coverfuse.io.schema import SEEN, SIDES, derived_column, features_of, modalities_of, summary_column
from coverfuse.ranking.calibration import NO_EVIDENCE, probabilities, query_kinds
from coverfuse.ranking.evidence import untrained_log_ratios
from coverfuse.ranking.learning import Fusion
from coverfuse.ranking.summary import summarise
from coverfuse.retrieval.cutting import in_time
from coverfuse.retrieval.parts import Parts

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
    catalogue: Catalogue, table: pd.DataFrame, ranker: "Ranker | None", listing: Listing, parts: Parts
) -> pd.DataFrame:
    """With no ``ranker``, by training-free fusion. The result has rows for ids; see ``with_ids``."""
    fusion = ranker.fusion_ if ranker else Fusion(dict.fromkeys(modalities_of(table), 1.0))
    pairs, lone = Pairs.of(table), None if ranker else lone_system(catalogue)
    if lone:
        table, scores = _as_given(lone, table)
    else:
        scores = fusion.scores(table)
    as_wholes = log_ratios_of(table, ranker, scores)
    log_ratios = parts.raised(pairs, as_wholes)
    gains = _score_gains(pairs.queries, scores, as_wholes, log_ratios)
    scores = scores + gains
    ranks = ranks_within(pairs.queries, scores, lone.order(pairs) if lone else None)
    chances = probabilities(pairs.queries, log_ratios, _rivals(catalogue, ranker))
    kept = (ranks <= (listing.top or len(ranks))) & (chances >= (listing.precision or 0))
    run, table = table[list(SIDES)].assign(score=scores, rank=ranks, probability=chances)[kept], table[kept]
    columns = [run, _match_times(catalogue, run, table), table[features_of(table)]]
    if listing.explain and len(table):
        shares = run["score"].to_frame(lone.name) if lone else fusion.shares(table)[modalities_of(table)]
        if gains.any():
            timed = shares.columns.intersection([modality.name for modality in in_time(catalogue.modalities)])
            shares[timed] += gains[kept, None] / len(timed)
        columns.append(shares.rename(columns=lambda name: derived_column(name, "share")))
    return pd.concat(columns, axis=1)


def log_ratios_of(table: pd.DataFrame, ranker: "Ranker | None", scores: np.ndarray | None = None) -> np.ndarray:
    """Of a candidates table, whose ``scores`` by the ranker may be known already."""
    if ranker is None:
        return untrained_log_ratios(table, query_kinds(table, table["query"].to_numpy()))
    return ranker.log_ratios(table, ranker.fusion_.scores(table) if scores is None else scores)


def _score_gains(queries: np.ndarray, scores: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """What brings a pair whose log ratio was raised to the score that such a ratio has in its list."""
    gains = np.zeros(len(scores))
    for query in np.unique(queries[after > before]):
        rows = np.arange(*queries.searchsorted([query, query + 1]))
        raised, ratios = rows[after[rows] > before[rows]], np.sort(before[rows])
        due = np.interp(after[raised], ratios, np.sort(scores[rows])) + (after[raised] - ratios[-1]).clip(0)
        gains[raised] = (due - scores[raised]).clip(0)
    return gains


def lone_system(catalogue: Catalogue) -> System | None:
    """The outside system, if its one score is all that there is. Its ranking then stands as it is."""
    systems = [] if catalogue.modalities else catalogue.systems
    return systems[0] if sum(len(system.features) for system in systems) == 1 else None


def _as_given(system: System, table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The table with a summary that keeps each list's order, and the system's own scores."""
    ((column, feature),) = by_column(system.name, system.features).items()
    ours, theirs = derived_column(column, "query"), derived_column(column, "candidate")
    by_query = {ours: table[ours], theirs: table[ours]}
    scores = system.exact(Pairs.of(table))[:, 0]
    table = table.assign(**{summary_column(system.name): summarise(by_query, {column: feature}), column: scores})
    return table, np.nan_to_num(scores, nan=np.nanmin(scores, initial=0) + NO_EVIDENCE)


def _rivals(catalogue: Catalogue, ranker: "Ranker | None") -> int:
    """How many candidates a query has, besides itself; 0 for those of its list."""
    given, offered = catalogue.extracted.given, catalogue.offered & catalogue.usable()
    size = int(offered.sum() - offered[catalogue.usable()].all())
    if given is None or (catalogue.modalities and not ranker):
        return size
    if ranker:
        return 0 if ranker.calibration_.within_lists else size
    return max(size, round(len(given) / len(np.unique(given.queries)) / _LISTED_SHARE))


def seen_queries(
    catalogue: Catalogue, queries: np.ndarray, record: Record | None = None, known: np.ndarray | None = None
) -> np.ndarray:
    """For each row, whether it is a query whose work was in the training of a model in use, or in this ``record``.

    The rows that are ``known`` were.
    """
    asked, extracted, rows = catalogue.tracks(queries), catalogue.extracted.tracks, queries
    if "work" in asked:  # another version may give the work away
        fresh = np.flatnonzero(extracted["work"].isin(asked["work"].dropna())) if "work" in extracted else queries[:0]
        kin = np.append(catalogue.index.segments.rows_with("work", asked["work"]), catalogue.indexed + fresh)
        rows = np.union1d(queries, kin)
    tracks, seen = asked if len(rows) == len(queries) else catalogue.tracks(rows), np.zeros(len(catalogue), bool)
    tracks[SEEN] = np.isin(rows, [] if known is None else known) | (SEEN in tracks and tracks[SEEN].eq(True))
    seen[rows] = seen_in_training(tracks, [catalogue.index.trained_on, record or {}], catalogue.resources.cache)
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
