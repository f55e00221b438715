"""The last stage: fuses a candidates table into scores and probabilities. Nothing changes them afterwards."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.manifest import by_column
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import System
from coverfuse.eval.metrics import ranks_within
from coverfuse.io.schema import SHARE, SIDES, derived_column, features_of, modalities_of, summary_column
from coverfuse.ranking.calibration import NO_EVIDENCE, probabilities, query_kinds
from coverfuse.ranking.evidence import untrained_log_ratios
from coverfuse.ranking.learning import Fusion
from coverfuse.ranking.summary import summarise
from coverfuse.retrieval.runs import Listing, match_seconds

if TYPE_CHECKING:
    from coverfuse.ranking.ranker import Ranker

_LISTED_SHARE = 0.01  # about the share of a collection that a system lists, if the collection's size is not known


def fuse(catalogue: Catalogue, table: pd.DataFrame, ranker: "Ranker | None", listing: Listing) -> pd.DataFrame:
    """Return the run of a candidates table, with rows for ids. With no ``ranker``, the fusion is training-free."""
    pairs = Pairs.of(table)
    fusion = ranker.fusion_ if ranker else Fusion(dict.fromkeys(modalities_of(table), 1.0))
    system = None if ranker else lone_system(catalogue)
    if system:
        table, scores = _as_given(system, table)
        ranks = ranks_within(pairs.queries, scores, system.order(pairs))
    else:
        scores = fusion.scores(table)
        ranks = ranks_within(pairs.queries, scores)
    log_ratios = log_ratios_of(table, ranker, scores)
    chances = probabilities(pairs.queries, log_ratios, _collection_size(catalogue, ranker))

    kept = listing.keeps(ranks, chances)
    run = table[list(SIDES)].assign(score=scores, rank=ranks, probability=chances)[kept]
    table = table[kept]
    columns = [run, match_seconds(catalogue, run), table[features_of(table)]]
    if listing.explain and len(table):
        shares = run["score"].to_frame(system.name) if system else fusion.shares(table)[modalities_of(table)]
        columns.append(shares.rename(columns=lambda name: derived_column(name, SHARE)))
    return pd.concat(columns, axis=1)


def log_ratios_of(table: pd.DataFrame, ranker: "Ranker | None", scores: np.ndarray | None = None) -> np.ndarray:
    """Return each pair's log-likelihood ratio of being a cover. The ranker's ``scores`` may be known already."""
    if ranker is None:
        return untrained_log_ratios(table, query_kinds(table, table["query"].to_numpy()))
    return ranker.log_ratios(table, ranker.fusion_.scores(table) if scores is None else scores)


def lone_system(catalogue: Catalogue) -> System | None:
    """Return the outside system, if its one score is all that there is. There is then nothing to fuse it with."""
    systems = [] if catalogue.modalities else catalogue.systems
    return systems[0] if sum(len(system.features) for system in systems) == 1 else None


def _as_given(system: System, table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table with a summary that keeps each list's order, and the system's own scores."""
    ((column, feature),) = by_column(system.name, system.features).items()
    query_z_scores = table[derived_column(column, "query")]
    by_query_alone = {derived_column(column, side): query_z_scores for side in SIDES}
    scores = system.exact(Pairs.of(table))[:, 0]
    table = table.assign(**{summary_column(system.name): summarise(by_query_alone, {column: feature}), column: scores})
    return table, np.nan_to_num(scores, nan=np.nanmin(scores, initial=0) + NO_EVIDENCE)


def _collection_size(catalogue: Catalogue, ranker: "Ranker | None") -> int:
    """Return how many candidates a query's covers are sought among; 0 for only those of its list."""
    usable = catalogue.usable()
    is_candidate = catalogue.is_candidate & usable
    size = int(is_candidate.sum())
    if is_candidate[usable].all():  # the query is one of them
        size -= 1
    given = catalogue.extracted.given
    if given is None:
        return size
    if ranker:
        return 0 if ranker.calibration_.within_lists else size
    if catalogue.modalities:
        return size
    list_length = len(given) / len(np.unique(given.queries))
    return max(size, round(list_length / _LISTED_SHARE))
