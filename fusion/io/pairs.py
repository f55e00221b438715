"""Lists of pairs: tables under the usual column names, nested dicts, TREC runs and TREC qrels."""

import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, first_line, some
from coverfuse.io import tables
from coverfuse.io.schema import PAIR_ALIASES, PAIR_ROLES, SIDES, is_derived, is_feature
from coverfuse.io.tables import Source, Table

MOST_PAIRS = 50_000_000
_LABEL = re.compile(r"label|relevan|^(rel|qrel|y|gt|target|grade|judge?ment|class|match|cover)$|truth|^(is|same)_")
_NO_SCORE = re.compile(
    r"(^|_)(id|idx|index|work|set|clique|group|fold|split|year|duration|seconds|share)($|_)|^seen_in"
)
_SCORE = re.compile(r"score|sim|dist|pred|prob|cos|conf|logit|[qd]max")
_KNOWN = {*PAIR_ROLES, *itertools.chain(*PAIR_ALIASES.values()), "distance", "similarity"}
Columns = Mapping[str, str | Sequence[str]]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairTable:
    """``cells`` has ``query``, ``candidate``, the ``scores``, and any of label, work, rank and seen_in_training."""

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
    return not isinstance(first, Mapping)


def read_pairs(
    source: Source, columns: Columns | None = None, *, features: bool = True, holds: str = "score"
) -> PairTable:
    """The pairs in a file, a DataFrame or a nested dict, whose numbers are what it ``holds``. Ids are categorical.

    ``columns`` says which column has a role, for names that are not the usual ones. Without ``features``,
    columns named ``modality.feature`` are skipped where there is a ``score``.
    """
    given = _given_columns(columns or {})
    if isinstance(source, Mapping) and is_nested(source):
        rows = [(query, *entry) for query, listed in source.items() for entry in listed.items()]
        source, given = pd.DataFrame(rows, columns=[*SIDES, holds]), {}
    only = None if features or "score" in given else (lambda name: not is_feature(name))
    table = _read_trec(source) or tables.read_table(source, _KNOWN.union(*given.values()), only=only)
    if len(table.cells) > MOST_PAIRS:
        raise InputError(f"{table.source}: more than the limit of {MOST_PAIRS:,} pairs")
    table = _name_roles(table, given)
    ids = [name for name in (*SIDES, "work") if name in table]
    with ThreadPoolExecutor() as pool:
        tidied = pool.map(tables.as_ids, [table[name] for name in ids])
    table = table.assign(**dict(zip(ids, tidied, strict=True)))
    table.require(*SIDES, advice="; name it with --column ROLE=NAME")

    pairs = table.cells[ids]
    if "rank" in table:
        pairs["rank"] = table.numbers("rank")
    if "seen_in_training" in table:
        pairs["seen_in_training"] = table.flags("seen_in_training").fillna(False).astype(bool)
    if (labels := _labels(table, "label" in given)) is not None:
        pairs["label"] = labels
    others = [name for name in table.cells if name not in pairs]
    named = {name: table.numbers(name) for name in given.get("score", []) if name in others}
    scores = named or _scores(table, others)
    return PairTable(pairs.assign(**scores), table.source, list(scores))


def _given_columns(columns: Columns) -> dict[str, list[str]]:
    if unknown := set(columns) - set(PAIR_ROLES):
        raise InputError(f"there is no column role {some(unknown)}; choose from {', '.join(PAIR_ROLES)}")
    listed = {role: [names] if isinstance(names, str) else names for role, names in columns.items()}
    return {role: [tables.column_name(name) for name in names] for role, names in listed.items()}


def _name_roles(table: Table, given: dict[str, list[str]]) -> Table:
    cells = table.cells
    for role, names in given.items():
        found = [name for name in names if name in cells]
        if not found and role not in cells:
            raise InputError(f"{table.source}: no column {some(names)} among {some(cells.columns, 12)}")
        if found and role not in ("score", found[0]):
            cells = cells.drop(columns=role, errors="ignore").rename(columns={found[0]: role})
    return table.with_cells(cells).rename_known(PAIR_ALIASES)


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


def _read_trec(source: Source) -> Table | None:
    """A run (``query Q0 candidate rank score tag``) or qrels (``query 0 candidate label``); else None."""
    path = tables.as_path(source)
    if not path or not path.is_file() or path.suffix.lower() in (*tables.PARQUET, *tables.JSON_LINES, ".csv"):
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        fields = next((line.split() for line in itertools.islice(file, 30) if line.strip()), [])
    if len(fields) not in (4, 6) or fields[1].upper() not in ("Q0", "0"):
        return None
    names = ["query", "", "candidate", *(["rank", "score", "tag"] if len(fields) == 6 else ["label"])]
    try:
        table = pd.read_csv(
            path,
            sep=r"\s+",
            names=names,
            dtype=str,
            quoting=3,
            keep_default_na=False,
            na_values=[""],
            encoding="utf-8-sig",
        )
    except ValueError as error:
        raise InputError(f"{path}: not a TREC file ({first_line(error)})") from error
    scored = table.drop(columns=["", "rank", "tag"], errors="ignore")  # trec_eval goes by the score alone
    result = Table(scored.set_axis(range(1, len(table) + 1)), str(path))
    result.refuse(table[names[-1]].isna(), f"a TREC line needs {len(names)} fields")
    return result
