"""Spots a catalogue's works in one piece of a recording.

Each window of the piece is ranked against the catalogue. A window with a likely candidate is a seed: alignment finds
the edges of the passage around it, and that passage is cut out and ranked in turn.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from coverfuse.answers.confirming import LogRatios
from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.passages import Passage
from coverfuse.ranking.calibration import probabilities
from coverfuse.retrieval.cutting import durations, windows_of, with_cuts
from coverfuse.retrieval.passages import all_passages, strongest
from coverfuse.retrieval.shortlist import shortlist

HOP_SECONDS = 10  # from one window to the next
ACCEPTED_PROBABILITY = 0.6  # from which a passage is reported
_SEED_PROBABILITY = 0.05  # from which a window is a seed
_VERSION_PROBABILITY = 0.3  # from which another candidate is taken for a version of the best one
_MARGIN_SECONDS = 20  # how far from its window a passage is sought
_SHORTEST_SECONDS = 10  # of a passage
_PASSAGES = 3  # from each scorer
_SPANS_AT_ONCE = 2000
_DEPTH = 50  # the neighbours of a span by each scorer
_KEPT_CANDIDATES = 20  # of a span
_SMALLEST_CATALOGUE = 30  # a span is no likelier to be of a given track because the catalogue has fewer than these


def spot_passages(catalogue: Catalogue, rows: np.ndarray, log_ratios_of: LogRatios, excluded: Pairs) -> pd.DataFrame:
    """Return the passages of these rows that may be of a candidate, each with the ``versions`` that it may also be of.

    A row is not compared with a track that it is ``excluded`` from.
    """
    seconds = pd.Series(durations(catalogue, rows), rows)
    windows = _rank_spans(catalogue, windows_of(rows, seconds.to_numpy(), HOP_SECONDS), log_ratios_of, excluded)
    seeds = _best_candidates(windows[windows["probability"] >= _SEED_PROBABILITY])
    seeds = seeds.assign(middle=(seeds["start"] + seeds["end"]) / 2)
    if seeds.empty:
        return seeds
    passages = _align(catalogue, _regions(seeds, _versions(windows), seconds), seeds)
    if passages.empty:
        return seeds[:0]

    spans = passages[["row", "start", "end"]].drop_duplicates().reset_index(drop=True)
    ranked = _rank_spans(catalogue, spans, log_ratios_of, excluded)
    passages = passages.merge(ranked.assign(versions=_versions(ranked)), on=["row", "start", "end", "candidate"])
    # A passage was cut to suit its candidate, which flatters a non-cover. Its window was not, so both count equally.
    log_odds = logit(passages[["probability", "window_probability"]].clip(1e-6, 1 - 1e-6)).mean(axis=1)
    versions = [others | {row} for others, row in zip(passages["versions"], passages["candidate"], strict=True)]
    return passages.assign(probability=expit(log_odds), versions=versions)


def _rank_spans(catalogue: Catalogue, spans: pd.DataFrame, log_ratios_of: LogRatios, excluded: Pairs) -> pd.DataFrame:
    """Repeat each span, under its index, for each likely ``candidate``, with a ``log_ratio`` and a ``probability``."""
    size = max(_SMALLEST_CATALOGUE, int(catalogue.is_candidate.sum()))
    ranked = []
    for start in range(0, len(spans), _SPANS_AT_ONCE):
        batch = spans[start : start + _SPANS_AT_ONCE]
        with_spans, rows = with_cuts(catalogue, batch)
        pairs = shortlist(with_spans, rows, _DEPTH)
        source_pairs = Pairs(batch["row"].to_numpy()[pairs.queries - rows[0]], pairs.candidates)
        pairs = pairs[~np.isin(source_pairs.keys(), excluded.keys())]
        if not len(pairs):
            continue
        log_ratios = log_ratios_of(with_spans, pairs)
        chances = probabilities(pairs.queries, log_ratios, size)
        results = batch.iloc[pairs.queries - rows[0]]
        results = results.assign(candidate=pairs.candidates, log_ratio=log_ratios, probability=chances)
        ranked.append(results[ranks_within(pairs.queries, log_ratios) <= _KEPT_CANDIDATES])
    return pd.concat(ranked) if ranked else spans[:0].assign(candidate=0, log_ratio=0.0, probability=0.0)


def _best_candidates(ranked: pd.DataFrame) -> pd.DataFrame:
    """Keep only the best candidate of each span."""
    best_first = ranked.sort_values("log_ratio", ascending=False, kind="stable")
    return best_first[~best_first.index.duplicated()].sort_index()


def _versions(ranked: pd.DataFrame) -> pd.Series:
    """Return, for each span, the set of candidates that it may well be of."""
    likely = ranked["candidate"].where(ranked["probability"] >= _VERSION_PROBABILITY)
    return likely.groupby(level=0).agg(lambda candidates: frozenset(candidates.dropna().astype(int)))


def _regions(seeds: pd.DataFrame, versions: pd.Series, seconds: pd.Series) -> pd.DataFrame:
    """Return where to seek each seed's passage: around its window, but not past the middle of another work's.

    Without that bound, an alignment would run on through a neighbouring song with similar chords.
    """
    middles = seeds["middle"].to_numpy()
    is_accepted = seeds["probability"].to_numpy() >= ACCEPTED_PROBABILITY
    seeds_versions = versions[seeds.index].tolist()
    starts, ends = [], []
    for seed in seeds.itertuples():
        is_other_work = np.array([seed.candidate not in candidates for candidates in seeds_versions])
        bounds = middles[is_accepted & (seeds["row"] == seed.row) & is_other_work]
        starts.append(max(0, seed.start - _MARGIN_SECONDS, *bounds[bounds < seed.middle]))
        ends.append(min(seconds[seed.row], seed.end + _MARGIN_SECONDS, *bounds[bounds > seed.middle]))
    return seeds.assign(start=np.array(starts, float), end=np.array(ends, float))


def _align(catalogue: Catalogue, regions: pd.DataFrame, seeds: pd.DataFrame) -> pd.DataFrame:
    """Find, in each region, the passage that matches its candidate and runs through the middle of its seed.

    Where the two cannot be aligned at all, as by lyrics alone, the passage is the seed's window.
    """
    with_regions, rows = with_cuts(catalogue, regions)
    view = with_regions.view(np.append(rows, regions["candidate"]))
    records = []
    for row, region, seed in zip(rows, regions.itertuples(), seeds.itertuples(), strict=True):
        middle = seed.middle - region.start
        window = Passage(max(0, seed.start - region.start), seed.end - region.start, np.nan, np.nan, 0)
        aligned = all_passages(view, row, region.candidate, _PASSAGES) or [window]
        passage = strongest(aligned, (middle - HOP_SECONDS / 2, middle + HOP_SECONDS / 2))
        if not passage:
            continue
        start = region.start + passage.start
        end = min(region.start + passage.end, region.end)
        if end - start >= _SHORTEST_SECONDS:
            times = round(start, 1), round(end, 1), passage.candidate_start, passage.candidate_end
            records.append((region.row, region.candidate, *times, seed.middle, seed.probability))
    columns = ["row", "candidate", "start", "end", "candidate_start", "candidate_end", "middle", "window_probability"]
    return pd.DataFrame(records, columns=columns).astype({"row": int, "candidate": int})
