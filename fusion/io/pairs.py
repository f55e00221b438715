"""Lists of pairs: tables under the usual column names, TREC runs and TREC qrels."""

import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, first_line, some
from coverfuse.io import tables

MOST_PAIRS = 50_000_000
_ALIASES = {
    "query": "query_id queryid qid q reference reference_id reference_yt_id ref ref_id query_yt_id query_track "
    "source src id1 id_1 id_a track1 track_1 track_a song1 song_a",
    "candidate": "candidate_id candidateid cand cand_id cid doc docno docid doc_id document candidate_yt_id yt_id "
    "candidate_track target target_id dst id2 id_2 id_b track2 track_2 track_b song2 song_b reference reference_id",
    "work": "work_id set_id clique clique_id group group_id query_work",
    "rank": "position",
}
_LABEL = re.compile(r"label|relevan|^(rel|qrel|y|gt|target|grade|judge?ment|class|match|cover)$|truth|^(is|same)_")
_NO_SCORE = re.compile(
    r"(^|_)(id|idx|index|work|set|clique|group|fold|split|year|duration|seconds|share)($|_)|^seen_in|@"
)
_SCORE = re.compile(r"score|sim|dist|pred|prob|cos|conf|logit|[qd]max")
_KNOWN = {*_ALIASES, *" ".join(_ALIASES.values()).split(), "score", "distance", "similarity", "label"}
_ROLES = ("query", "candidate", "label", "work", "rank", "score")
Columns = Mapping[str, str | Sequence[str]]
log = logging.getLogger(__name__)


def read_pairs(source: tables.Source, columns: Columns | None = None, *, features: bool = True) -> pd.DataFrame:
    """A table of ``query``, ``candidate``, any of ``label``, ``work``, ``rank`` and ``seen_in_training``,
    and the score columns, whose names are in ``attrs["scores"]``. Ids are categorical.

    ``columns`` says which column has a role, for names that are not the usual ones. Without ``features``,
    columns named ``modality.feature`` are skipped where there is a ``score``.
    """
    given = _given_columns(columns or {})
    known = _KNOWN.union(*given.values())
    table = None if isinstance(source, pd.DataFrame) else _read_trec(Path(source))
    if table is None:
        only = None if features or "score" in given else (lambda name: "." not in name)
        table = tables.read_table(source, known, only=only)
    if len(table) > MOST_PAIRS:
        raise InputError(f"{table.attrs['source']}: more than the limit of {MOST_PAIRS:,} pairs")
    table = _name_roles(table, given)
    ids = {name: table[name] for name in ("query", "candidate", "work") if name in table}
    with ThreadPoolExecutor() as pool:
        table = table.assign(**dict(zip(ids, pool.map(tables.as_ids, ids.values()), strict=True)))
    tables.require(table, "query", "candidate", advice="; name it with --column ROLE=NAME")
    pairs = table[list(ids)]
    if "rank" in table:
        pairs["rank"] = tables.as_numbers(table, "rank")
    if "seen_in_training" in table:
        pairs["seen_in_training"] = tables.as_flags(table, "seen_in_training").fillna(False).astype(bool)
    if (labels := _labels(table, "label" in given)) is not None:
        pairs["label"] = labels
    named = [name for name in given.get("score", []) if name in table and name not in pairs]
    scores = {name: tables.as_numbers(table, name) for name in named} or _scores(
        table.drop(columns=pairs.columns, errors="ignore")
    )
    pairs = pairs.assign(**scores)
    pairs.attrs = {"source": table.attrs["source"], "scores": list(scores)}
    return pairs


def _given_columns(columns: Columns) -> dict[str, list[str]]:
    if unknown := set(columns) - set(_ROLES):
        raise InputError(f"there is no column role {some(unknown)}; choose from {', '.join(_ROLES)}")
    listed = {role: [names] if isinstance(names, str) else names for role, names in columns.items()}
    return {role: [tables.column_name(name) for name in names] for role, names in listed.items()}


def _name_roles(table: pd.DataFrame, given: dict[str, list[str]]) -> pd.DataFrame:
    for role, names in given.items():
        found = [name for name in names if name in table]
        if not found and role not in table:
            raise InputError(f"{table.attrs['source']}: no column {some(names)} among {some(table.columns, 12)}")
        if found and role not in ("score", found[0]):
            table = table.drop(columns=role, errors="ignore").rename(columns={found[0]: role})
    return tables.rename_known(table, {role: aliases.split() for role, aliases in _ALIASES.items()})


def _labels(table: pd.DataFrame, named: bool) -> pd.Series | None:
    """The one label column that holds numbers or yes and no."""
    names = ["label"] if named else [name for name in table if _LABEL.search(name) and not _SCORE.search(name)]
    readable = {}
    for name in names:
        numbers, wrong = tables.parse_numbers(table[name], table.attrs.get("separator", ","))
        numbers = numbers.fillna(tables.parse_flags(table[name]).astype(float)) if wrong.any() else numbers
        if len(names) == 1 and (named or numbers.notna().any()):
            tables.refuse(table, wrong & numbers.isna(), "is neither a number nor yes or no", name)
        if numbers.notna().any():
            readable[name] = numbers
    if len(readable) > 1:
        raise InputError(f"{table.attrs['source']}: {some(readable)} could each be the label; use --column label=NAME")
    return next(iter(readable.values()), None)


def _scores(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Columns named like scores, and others that hold fractions. Whole numbers could be a label in disguise."""
    scores = {}
    for name in table:
        named = bool(_SCORE.search(name)) or "." in name
        if _NO_SCORE.search(name) or (_LABEL.search(name) and not named):
            continue
        numbers, wrong = tables.parse_numbers(table[name], table.attrs.get("separator", ","))
        if wrong.sum() > numbers.notna().sum():
            continue
        if named or (numbers[np.isfinite(numbers)] % 1 != 0).any():
            scores[name] = tables.as_numbers(table, name) if wrong.any() else numbers
        elif numbers.notna().any():
            log.info(
                "%s: column %r is not taken for a score; --column score=%s would", table.attrs["source"], name, name
            )
    return scores


def _read_trec(path: Path) -> pd.DataFrame | None:
    """A run (``query Q0 candidate rank score tag``) or qrels (``query 0 candidate label``); else None."""
    if not path.is_file() or path.suffix.lower() in (*tables.PARQUET, *tables.JSON_LINES, ".csv"):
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
    table = table.set_axis(range(1, len(table) + 1))
    table.attrs["source"] = str(path)
    tables.refuse(table, table[names[-1]].isna(), f"a TREC line needs {len(names)} fields")
    return table.drop(columns=["", "rank", "tag"], errors="ignore")  # trec_eval goes by the score alone
