"""``evaluate``: the metrics of runs, ours or other systems', with intervals and paired tests."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse import direction, outside
from coverfuse.errors import InputError
from coverfuse.eval.metrics import score_queries
from coverfuse.identity import find_rows
from coverfuse.io import writing
from coverfuse.io.pairs import MOST_PAIRS, Columns, read_pairs
from coverfuse.io.tables import Source
from coverfuse.io.tracks import read_tracks
from coverfuse.labels import Labels, is_candidate, is_query, labels_from_column, labels_from_works
from coverfuse.options import as_list
from coverfuse.provenance import unseen_only
from coverfuse.slices import compare_slices

log = logging.getLogger(__name__)


def evaluate(
    runs: Source | Sequence[Source] | Mapping[str, Source],
    tracks: Source | None = None,
    *,
    queries: Source | None = None,
    qrels: Source | None = None,
    subset: str | None = None,
    relevant_from: float | None = None,
    by: Sequence[str] = (),
    k: int = 100,
    include_seen: bool = False,
    columns: Columns | None = None,
    distance: Sequence[str] = (),
    similarity: Sequence[str] = (),
    output: str | Path | None = None,
) -> pd.DataFrame:
    """One row for each run: MAP with its interval, MR1, MRR, P@1, P@10, MAP@10, recall@``k`` and nDCG.

    Labels come from ``qrels``, else the works of ``tracks``, else the runs' own label column. Later runs
    are tested against the first. ``by`` adds slices by columns of the tracks.

    >>> coverfuse.evaluate({"ours": run, "theirs": "theirs.trec"}, "tracks.csv")
    """
    named = dict(runs) if isinstance(runs, Mapping) else _named(as_list(runs))
    writing.check_output(output, writing.REPORTS, tracks, queries, qrels, *named.values())
    whole = None if tracks is None else read_tracks(tracks, queries, None)
    read = {name: _read_run(source, columns, whole) for name, source in named.items()}
    judged = (
        [read_pairs(qrels, columns)]
        if qrels is not None
        else []
        if whole is not None and "work" in whole
        else list(read.values())
    )
    if whole is None:
        ids = pd.concat([pairs[side] for pairs in (*read.values(), *judged) for side in ("query", "candidate")])
        whole = pd.DataFrame({"id": ids.astype("str").unique()})
    table = whole if subset is None or tracks is None else read_tracks(tracks, queries, subset)
    read = {name: _with_rows(pairs, table, whole) for name, pairs in read.items()}
    labels = _labels([_with_rows(pairs, table, whole) for pairs in judged if "label" in pairs], table, relevant_from)

    seen = np.zeros(len(table), bool)  # by any run's models, so that all runs answer the same queries
    for pairs in read.values():
        if "seen_in_training" in pairs and not include_seen:
            seen[pairs.loc[pairs["seen_in_training"], "query"]] = True
    asked = np.any([np.bincount(pairs["query"], minlength=len(table)) for pairs in read.values()], axis=0)
    if not labels.covers[asked].any():
        raise InputError(f"{', '.join(read)}: no query has a labelled cover")
    covers, left_out = unseen_only(labels.covers * asked, seen, ", ".join(read))
    if left_out:
        log.warning("left out %d queries whose works a model or ranker was trained on", left_out)
    if absent := np.count_nonzero(labels.covers[~asked]):
        log.info("%d tracks that have covers are not queries of the run, and are not scored", absent)

    stated = direction.Stated(as_list(distance), as_list(similarity))
    stated.check([*read, *(column for pairs in read.values() for column in outside.score_columns(pairs))])
    systems = {name: m for run in read for name, m in _measure(run, read[run], labels, covers, stated, k)}
    result = compare_slices(systems, labels.works, table, as_list(by)).assign(seen_in_training=left_out)
    writing.write(result, output, writing.REPORTS)
    return result


def _named(runs: list[Source]) -> dict[str, Source]:
    names = [f"run {number}" if isinstance(run, pd.DataFrame) else str(run) for number, run in enumerate(runs, 1)]
    return {
        f"{name} ({n + 1})" if name in names[:n] else name: run
        for n, (name, run) in enumerate(zip(names, runs, strict=True))
    }


def _read_run(source: Source, columns: Columns | None, tracks: pd.DataFrame | None) -> pd.DataFrame:
    """A run's pairs. A matrix, or embeddings, make a run of every pair."""
    dense = outside.read_dense("run", source, None if tracks is None else tracks["id"])
    if dense is None:
        return read_pairs(source, columns, features=False)
    rows, names = pd.factorize(dense.names)
    dense.place(rows, len(names))
    if len(names) ** 2 > MOST_PAIRS:
        raise InputError(f"{source}: more than the limit of {MOST_PAIRS:,} pairs; cut it first with `rerank --top K`")
    queries, candidates = np.divmod(np.arange(len(names) ** 2), len(names))
    hint = dense.hints["score"]
    pairs = pd.DataFrame(
        {"query": names[queries], "candidate": names[candidates], hint: dense.score(queries, candidates)[:, 0]}
    )
    pairs = pairs.dropna()
    pairs.attrs = {"source": str(source), "scores": [hint]}
    return pairs


def _with_rows(pairs: pd.DataFrame, tracks: pd.DataFrame, whole: pd.DataFrame) -> pd.DataFrame:
    """The pairs that the protocol allows, with rows for ids."""
    queries, candidates = (
        find_rows(pairs[side], tracks, pairs.attrs["source"], among=role(tracks), whole=whole)
        for side, role in (("query", is_query), ("candidate", is_candidate))
    )
    kept = np.append(is_query(tracks), False)[queries] & np.append(is_candidate(tracks), False)[candidates]
    kept &= queries != candidates
    pairs = pairs.assign(query=queries, candidate=candidates)
    return pairs if kept.all() else pairs[kept]


def _labels(judged: list[pd.DataFrame], tracks: pd.DataFrame, relevant_from: float | None) -> Labels:
    labels = labels_from_column(judged, tracks, relevant_from) if judged else labels_from_works(tracks)
    if labels is None:
        raise InputError("there are no labels: give --tracks with works, --qrels, or runs with a label column")
    return labels


def _measure(
    name: str, pairs: pd.DataFrame, labels: Labels, covers: np.ndarray, stated: direction.Stated, k: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each query's metrics under the run's ``score``, or else under each of its score columns."""
    columns = ["score"] if "score" in pairs else outside.score_columns(pairs)
    if not columns:
        raise InputError(f"{pairs.attrs['source']}: no score or rank column; name one with --column score=NAME")
    queries, candidates = pairs["query"].to_numpy(), pairs["candidate"].to_numpy()
    relevant, keys = labels.relevant(queries, candidates), queries * len(covers) + candidates
    repeats = (np.diff(np.sort(keys.astype(np.min_scalar_type(len(covers) ** 2)))) == 0).any()
    for column in columns:
        scores = pairs[column].to_numpy()
        # A bad run is still a run: its labels are asked only if nothing else tells which way it points.
        sign = stated.sign(column, name) or direction.sign_by_ranks(pairs, column) or direction.sign_by_name(column)
        sign = sign or direction.decide_sign(column, name, column, by_labels=direction.sign_by_labels(scores, relevant))
        scores, rows = sign * scores, np.s_[:]
        if repeats:
            order = np.argsort(-scores)
            rows = order[np.unique(keys[order], return_index=True)[1]]  # type: ignore[assignment]
        metrics = score_queries(queries[rows], scores[rows], relevant[rows], covers, size=labels.size, k=k)
        if metrics.empty:
            raise InputError(f"{name}: no query has a labelled cover")
        yield (name if len(columns) == 1 else f"{name}: {column}"), metrics
