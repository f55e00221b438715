"""The reader of lists of pairs: tables under the usual column names, wide tables, nested dicts, and TREC files."""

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
from coverfuse.features.registry import is_built_in_feature
from coverfuse.io import tables
from coverfuse.io.documents import read_json
from coverfuse.io.schema import PAIR_ALIASES, PAIR_ONLY, PAIR_ROLES, SIDES, is_derived, is_feature
from coverfuse.io.tables import Columns, Source, Table
from coverfuse.io.text import ending
from coverfuse.io.trec import read_trec
from coverfuse.io.wide import LAYOUT_ADVICE, MATRIX_SUFFIX, to_long_format

MOST_PAIRS = 50_000_000  # the limit on the rows of one list of pairs

# What the names of a label column, of a score column and of a column that is never a score look like.
_LABEL_NAME = re.compile(r"label|relevan|^(rel|qrel|y|gt|target|grade|judge?ment|class|match|cover)$|truth|^(is|same)_")
_SCORE_NAME = re.compile(r"score|sim|dist|pred|prob|cos|conf|logit|[qd]max")
_NON_SCORE_NAME = re.compile(
    r"(^|_)(id|idx|index|work|set|clique|group|fold|split|year|duration|seconds|share)($|_)|^seen_in"
)
# The names by which a header is recognised.
_KNOWN_COLUMNS = {*PAIR_ROLES, *itertools.chain(*PAIR_ALIASES.values()), "distance", "similarity"}
# The keys which show that a dict holds columns, and not queries. "q" is as likely to be a query's id.
_COLUMN_KEYS = _KNOWN_COLUMNS - {"q"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairTable:
    """A list of pairs, with a row for each."""

    cells: pd.DataFrame  # query, candidate, the scores, and any of label, work, dataset, rank and seen_in_training
    source: str  # what messages call it
    scores: list[str]  # the names of its score columns

    def with_cells(self, cells: pd.DataFrame) -> "PairTable":
        return replace(self, cells=cells)

    def ranking_columns(self) -> list[str]:
        """List the columns to rank by: the features of a run that coverfuse wrote, else the scores, else the rank."""
        features = list(filter(is_feature, self.scores))
        if features and "score" in self.scores:
            return features
        if self.scores:
            return self.scores
        return ["rank"] if "rank" in self.cells else []


def is_nested(source: object) -> bool:
    """Check whether the source is a dict of the form ``{query: {candidate: number}}``."""
    if not isinstance(source, Mapping) or not source:
        return False
    if not all(isinstance(scores, Mapping) for scores in source.values()):
        return False
    values = itertools.chain.from_iterable(scores.values() for scores in source.values())
    first_value = next(values, 0)
    holds_scalars = np.ndim(first_value) == 0 and not isinstance(first_value, Mapping)
    keys_are_columns = len(_COLUMN_KEYS.intersection(source)) >= 2
    return holds_scalars and not keys_are_columns


def is_one_run(source: object) -> bool:
    """Check whether a dict holds one run's lists by query, and not several runs by name."""
    return is_nested(source) or _is_ranked_lists(source)


def read_pairs(
    source: Source, columns: Columns | None = None, *, features: bool = True, holds: str = "score"
) -> PairTable:
    """Read the pairs in a file, a DataFrame or a nested dict. Their ids become categorical.

    Args:
        source: The file, or what it would hold.
        columns: Which column has which role, for names that are not the usual ones.
        features: Whether to read the columns of the built-in modalities' features.
        holds: What the numbers of a dict or a matrix are, since no header names them: "score" or "label".
    """
    user_columns = tables.given_columns(columns, (*PAIR_ROLES, "dataset"))
    table = _read_headerless(source, holds)
    if table is None:
        table = _read_with_header(source, user_columns, features=features)
        if "candidate" not in table:
            table = to_long_format(table, holds)
            user_columns = {"score": [name for name in table.cells if name.endswith(MATRIX_SUFFIX)]}
    if len(table.cells) > MOST_PAIRS:
        raise InputError(f"{table.source}: more than the limit of {MOST_PAIRS:,} pairs")
    return _parse_columns(table, user_columns)


def _read_headerless(source: Source, holds: str) -> Table | None:
    """Read a TREC file, ``{query: {candidate: number}}`` or ``{query: [candidate, ...]}``. Return None for a table."""
    path = tables.as_path(source)
    lists: Any = source
    if path:
        is_json = path.is_file() and path.stat().st_size > 0 and ending(path) == ".json"
        if not is_json:
            return read_trec(path)
        lists = read_json(path)

    value_column = holds
    if _is_ranked_lists(lists):
        if holds == "label":
            lists = {query: dict.fromkeys(covers, 1) for query, covers in lists.items()}
        else:
            lists = {query: dict(zip(ranked, itertools.count(1))) for query, ranked in lists.items()}
            value_column = "rank"
    if not is_nested(lists):
        return None
    return _flatten_nested(lists, value_column, str(path or "the lists"))


def _is_ranked_lists(source: object) -> bool:
    """Check whether the source is a dict of the form ``{query: [candidate, ...]}``."""
    if not isinstance(source, Mapping) or not _COLUMN_KEYS.isdisjoint(map(tables.column_name, source)):
        return False
    return all(map(_is_list_of_ids, source.values()))


def _is_list_of_ids(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _flatten_nested(lists: Mapping[Any, Mapping[Any, Any]], value_column: str, source: str) -> Table:
    """Turn ``{query: {candidate: number}}`` into a table with a row for each pair."""
    queries = pd.array(list(map(str, lists)), "str")
    list_lengths = list(map(len, lists.values()))
    candidates = list(itertools.chain(*lists.values()))
    values = list(itertools.chain.from_iterable(scores.values() for scores in lists.values()))
    if not values:
        raise EmptyTableError(f"{source}: it has no pairs")
    cells = {"query": queries.repeat(list_lengths), "candidate": candidates, value_column: values}
    return Table(pd.DataFrame(cells, index=range(1, len(values) + 1)), source)


def _read_with_header(source: Source, user_columns: dict[str, list[str]], *, features: bool) -> Table:
    """Read a table, and rename its columns after their roles."""
    only = None if features or "score" in user_columns else _is_not_built_in_feature
    table = tables.read_table(source, _KNOWN_COLUMNS.union(*user_columns.values()), only=only, whole_rows=True)

    # One --column serves all of a command's tables, so a table that has a role's usual name may lack the user's.
    with_usual_names = table.rename_known(PAIR_ALIASES)
    required = {
        role: names for role, names in user_columns.items() if role in PAIR_ONLY and role not in with_usual_names
    }
    table.name_roles(required, strict=True)  # only to raise its error

    all_but_scores = {role: names for role, names in user_columns.items() if role != "score"}
    return table.name_roles(all_but_scores, strict=False).rename_known(PAIR_ALIASES)


def _is_not_built_in_feature(column: str) -> bool:
    """Check that a column is no feature of a built-in modality. A name like "audio" alone may be anyone's score."""
    return not is_built_in_feature(column)


def _parse_columns(table: Table, user_columns: dict[str, list[str]]) -> PairTable:
    """Parse the ids, ranks, labels and scores of a table with a row for each pair, and drop its other columns."""
    id_columns = [name for name in (*SIDES, "work", "dataset") if name in table]
    with ThreadPoolExecutor() as pool:
        ids = pool.map(tables.as_ids, [table[name] for name in id_columns])
        ranks = table.numbers("rank") if "rank" in table else None  # while the threads work on the ids
    table = table.assign(**dict(zip(id_columns, ids, strict=True)))
    table.require(*SIDES, advice=f"; name it with --column ROLE=NAME. {LAYOUT_ADVICE}")

    pairs = table.cells[id_columns]
    if ranks is not None:
        pairs["rank"] = ranks
    if "seen_in_training" in table:
        pairs["seen_in_training"] = table.flags("seen_in_training").fillna(False).astype(bool)
    labels = _find_labels(table, named_by_user="label" in user_columns and "label" in table)
    if labels is not None:
        pairs["label"] = labels

    remaining = [name for name in table.cells if name not in pairs]
    scores = {name: table.numbers(name) for name in user_columns.get("score", []) if name in remaining}
    if not scores:
        scores = _find_scores(table, remaining)
    return PairTable(pairs.assign(**scores), table.source, list(scores))


def _find_labels(table: Table, *, named_by_user: bool) -> pd.Series | None:
    """Parse the one label column that holds numbers, or yes and no, as floats. Return None if there is none."""
    if named_by_user:
        names = ["label"]
    else:
        names = [name for name in table.cells if _LABEL_NAME.search(name) and not _SCORE_NAME.search(name)]

    readable = {}
    for name in names:
        labels, is_not_number = tables.parse_numbers(table[name], table.separator)
        if is_not_number.any():
            labels = labels.fillna(tables.parse_flags(table[name]).astype(float))
        has_labels = labels.notna().any()
        if len(names) == 1 and (named_by_user or has_labels):
            table.refuse(is_not_number & labels.isna(), "is neither a number nor yes or no", name)
        if has_labels:
            readable[name] = labels
    if len(readable) > 1:
        raise InputError(f"{table.source}: {some(readable)} could each be the label; use --column label=NAME")
    return next(iter(readable.values()), None)


def _find_scores(table: Table, names: list[str]) -> dict[str, pd.Series]:
    """Parse those of these columns that are named like scores, or that hold fractions.

    Whole numbers under any other name are left out, because they could be a label in disguise.
    """
    scores = {}
    for name in names:
        has_score_name = bool(_SCORE_NAME.search(name)) or is_feature(name)
        if is_derived(name) or _NON_SCORE_NAME.search(name) or (_LABEL_NAME.search(name) and not has_score_name):
            continue
        numbers, is_not_number = tables.parse_numbers(table[name], table.separator)
        is_mostly_text = is_not_number.sum() > numbers.notna().sum()
        if is_mostly_text:
            continue
        if has_score_name or _has_fractions(numbers):
            # Table.numbers raises the error that names the first bad cell.
            scores[name] = table.numbers(name) if is_not_number.any() else numbers
        elif numbers.notna().any():
            log.info("%s: column %r is not taken for a score; --column score=%s would", table.source, name, name)
    return scores


def _has_fractions(numbers: pd.Series) -> bool:
    finite = numbers[np.isfinite(numbers)]
    return (finite % 1 != 0).any()
