"""Lists of pairs: tables under the usual column names, wide tables, nested dicts, and TREC files."""

import itertools
import logging
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.errors import EmptyTableError, InputError, some
from coverfuse.features.registry import BUILT_IN
from coverfuse.io import tables
from coverfuse.io.documents import read_json
from coverfuse.io.schema import PAIR_ALIASES, PAIR_ONLY, PAIR_ROLES, SIDES, is_derived, is_feature, modality_of
from coverfuse.io.tables import Columns, Source, Table
from coverfuse.io.text import ending
from coverfuse.io.trec import read_trec
from coverfuse.io.wide import OF_MATRIX, SHAPE, lengthened

MOST_PAIRS = 50_000_000
_LABEL = re.compile(r"label|relevan|^(rel|qrel|y|gt|target|grade|judge?ment|class|match|cover)$|truth|^(is|same)_")
_NO_SCORE = re.compile(
    r"(^|_)(id|idx|index|work|set|clique|group|fold|split|year|duration|seconds|share)($|_)|^seen_in"
)
_SCORE = re.compile(r"score|sim|dist|pred|prob|cos|conf|logit|[qd]max")
_KNOWN = {*PAIR_ROLES, *itertools.chain(*PAIR_ALIASES.values()), "distance", "similarity"}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairTable:
    """``cells`` has both sides, the ``scores``, and any of label, work, dataset, rank and seen_in_training."""

    cells: pd.DataFrame
    source: str
    scores: list[str]

    def with_cells(self, cells: pd.DataFrame) -> "PairTable":
        return replace(self, cells=cells)

    def ranking_columns(self) -> list[str]:
        """Its scores; of a run of ours, its features; and with no score at all, the rank."""
        features = list(filter(is_feature, self.scores)) if "score" in self.scores else []
        return features or self.scores or (["rank"] if "rank" in self.cells else [])


def is_nested(source: object) -> bool:
    """Whether it is ``{query: {candidate: number}}``."""
    if not isinstance(source, Mapping) or not source or not all(isinstance(v, Mapping) for v in source.values()):
        return False
    first = next((value for inner in source.values() for value in inner.values()), 0)
    return (
        np.ndim(first) == 0 and not isinstance(first, Mapping) and len(_KNOWN.intersection(source) - {"q"}) < 2
    )  # else, a table's columns


def is_one_run(source: object) -> bool:
    """Whether a dict holds one run's lists, and not several runs by name."""
    return is_nested(source) or _is_ranked(source)


def read_pairs(
    source: Source, columns: Columns | None = None, *, features: bool = True, holds: str = "score"
) -> PairTable:
    """The pairs in a file, a DataFrame or a nested dict, whose numbers are what it ``holds``. Ids are categorical.

    ``columns`` says which column has a role, for names that are not the usual ones. Without ``features``,
    the columns of our own features are skipped.
    """
    given = tables.given_columns(columns, (*PAIR_ROLES, "dataset"))
    table = _read_headless(source, holds)
    if table is None:
        only = (
            None
            if features or "score" in given
            else (lambda name: modality_of(name) not in BUILT_IN or name in BUILT_IN)
        )
        table = tables.read_table(source, _KNOWN.union(*given.values()), only=only, whole_rows=True)
        table = _name_roles(table, given)
        if "candidate" not in table:
            table = lengthened(table, holds)
            given = {"score": [name for name in table.cells if name.endswith(OF_MATRIX)]}
    if len(table.cells) > MOST_PAIRS:
        raise InputError(f"{table.source}: more than the limit of {MOST_PAIRS:,} pairs")
    ids = [name for name in (*SIDES, "work", "dataset") if name in table]
    with ThreadPoolExecutor() as pool:
        tidied = pool.map(tables.as_ids, [table[name] for name in ids])
        ranks = table.numbers("rank") if "rank" in table else None
    table = table.assign(**dict(zip(ids, tidied, strict=True)))
    table.require(*SIDES, advice=f"; name it with --column ROLE=NAME. {SHAPE}")

    pairs = table.cells[ids]
    if ranks is not None:
        pairs["rank"] = ranks
    if "seen_in_training" in table:
        pairs["seen_in_training"] = table.flags("seen_in_training").fillna(False).astype(bool)
    if (labels := _labels(table, "label" in given and "label" in table)) is not None:
        pairs["label"] = labels
    others = [name for name in table.cells if name not in pairs]
    named = {name: table.numbers(name) for name in given.get("score", []) if name in others}
    scores = named or _scores(table, others)
    return PairTable(pairs.assign(**scores), table.source, list(scores))


def _read_headless(source: Source, holds: str) -> Table | None:
    """TREC files, ``{query: {candidate: number}}`` and ``{query: [candidate, ...]}``; None for a table."""
    path = tables.as_path(source)
    if path and not (path.is_file() and path.stat().st_size and ending(path) == ".json"):
        return read_trec(path)
    lists: Any = read_json(path) if path else source
    name = str(path or "the lists")
    if _is_ranked(lists):
        lists = {query: {c: 1 if holds == "label" else n for n, c in enumerate(own, 1)} for query, own in lists.items()}
        holds = holds if holds == "label" else "rank"
    if not is_nested(lists):
        return None
    cells = {
        "query": pd.array(list(map(str, lists)), "str").repeat(list(map(len, lists.values()))),
        "candidate": list(itertools.chain(*lists.values())),
        holds: list(itertools.chain(*(own.values() for own in lists.values()))),
    }
    if not cells[holds]:
        raise EmptyTableError(f"{name}: it has no pairs")
    return Table(pd.DataFrame(cells, range(1, len(cells[holds]) + 1)), name)


def _is_ranked(source: object) -> bool:
    """Whether it is ``{query: [candidate, ...]}``."""
    if not isinstance(source, Mapping) or not _KNOWN.isdisjoint(set(map(tables.column_name, source)) - {"q"}):
        return False
    return all(isinstance(own, list) and all(isinstance(name, str) for name in own) for own in source.values())


def _name_roles(table: Table, given: dict[str, list[str]]) -> Table:
    """One ``--column`` serves all of a command's tables, so a table that has the usual name may lack the user's."""
    usual = table.rename_known(PAIR_ALIASES)
    table.name_roles({r: names for r, names in given.items() if r in PAIR_ONLY and r not in usual}, strict=True)
    renamed = table.name_roles({role: names for role, names in given.items() if role != "score"}, strict=False)
    return renamed.rename_known(PAIR_ALIASES)


def _labels(table: Table, named: bool) -> pd.Series | None:
    """The one label column that holds numbers or yes and no."""
    names = ["label"] if named else [name for name in table.cells if _LABEL.search(name) and not _SCORE.search(name)]
    readable = {}
    for name in names:
        numbers, wrong = tables.parse_numbers(table[name], table.separator)
        numbers = numbers.fillna(tables.parse_flags(table[name]).astype(float)) if wrong.any() else numbers
        if len(names) == 1 and (named or numbers.notna().any()):
            table.refuse(wrong & numbers.isna(), "is neither a number nor yes or no", name)
        if numbers.notna().any():
            readable[name] = numbers
    if len(readable) > 1:
        raise InputError(f"{table.source}: {some(readable)} could each be the label; use --column label=NAME")
    return next(iter(readable.values()), None)


def _scores(table: Table, names: list[str]) -> dict[str, pd.Series]:
    """Columns named like scores, and others that hold fractions. Whole numbers could be a label in disguise."""
    scores = {}
    for name in names:
        named = bool(_SCORE.search(name)) or is_feature(name)
        if is_derived(name) or _NO_SCORE.search(name) or (_LABEL.search(name) and not named):
            continue
        numbers, wrong = tables.parse_numbers(table[name], table.separator)
        if wrong.sum() > numbers.notna().sum():
            continue
        if named or (numbers[np.isfinite(numbers)] % 1 != 0).any():
            scores[name] = table.numbers(name) if wrong.any() else numbers
        elif numbers.notna().any():
            log.info("%s: column %r is not taken for a score; --column score=%s would", table.source, name, name)
    return scores
