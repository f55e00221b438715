"""Writes runs and tables. The format follows the file's ending."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from coverfuse.errors import UNPRINTABLE, InputError
from coverfuse.io.atomic import replacing
from coverfuse.io.tables import FORMULA, as_path
from coverfuse.models.folders import CARD, user_path

Writer = Callable[[pd.DataFrame, Path], object]
_READ_FROM_FOLDERS = ("tracks.csv", CARD)
_MOST_PATHS = 1000  # a longer list holds data or audio files, which no output can be
log = logging.getLogger(__name__)


def check_output(path: str | Path | None, endings: Collection[str], arguments: Mapping[str, object]) -> None:
    """Refuse, before the work starts, an output that cannot be written, or would change a command's ``arguments``."""
    if path is None:
        return
    path = user_path(path)
    if path.suffix.lower() not in endings or path.is_dir():
        raise InputError(f"{path}: the output must be a file ending in one of {', '.join(endings)}")
    for source in _paths_in([value for name, value in arguments.items() if name != "output"]):
        if source.is_file() and path.exists() and source.samefile(path):
            raise InputError(f"{path} is also an input: choose another output")
        if source.is_dir() and any(path.resolve() == (source / name).resolve() for name in _READ_FROM_FOLDERS):
            raise InputError(f"{path} would change what {source} holds, which is an input: choose another output")
    is_metadata = path.exists() and path.parent.name == "da-tacos_metadata"
    if is_metadata or (path.name in (CARD, "README.md") and path.with_name(CARD).exists()):
        raise InputError(f"{path} belongs to a model or a data set: choose another output")


def _paths_in(value: object) -> Iterator[Path]:
    """Yield the existing paths among an argument, which may be a list or a mapping."""
    path = as_path(value)
    if path:
        if os.path.lexists(path):  # unlike Path.exists, it accepts any text, however long
            yield path
    elif isinstance(value, Mapping | list | tuple) and len(value) < _MOST_PATHS:
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(part)


def write(table: pd.DataFrame, path: str | Path | None, endings: dict[str, Writer]) -> None:
    if path is not None:
        with replacing(user_path(path)) as temporary:
            endings[temporary.suffix.lower()](table, temporary)


def _delimited(table: pd.DataFrame, path: Path) -> None:
    """Write CSV or TSV. Text that a spreadsheet would run as a formula gets an apostrophe, which our readers remove."""
    texts = {name: table[name].astype("str") for name in table if table[name].dtype.kind == "O"}
    guarded = {name: text.str.replace(f"^({FORMULA})", r"'\1", regex=True) for name, text in texts.items()}
    options = pyarrow.csv.WriteOptions(delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    pyarrow.csv.write_csv(pa.Table.from_pandas(table.assign(**guarded), preserve_index=False), path, options)


def _warn_of_lost_marks(run: pd.DataFrame, format_name: str) -> None:
    seen_count = run.loc[run["seen_in_training"], "query"].nunique() if "seen_in_training" in run else 0
    if seen_count:
        log.warning(
            "a %s file cannot mark the %d queries that were seen in training, so figures on it would be inflated; "
            "write .csv or .parquet to keep seen_in_training",
            format_name,
            seen_count,
        )


def _trec(run: pd.DataFrame, path: Path) -> None:
    _warn_of_lost_marks(run, "TREC")
    for ids in (run["query"], run["candidate"]):
        unfit_ids = ids[ids.str.contains(r"\s|^#")]
        if len(unfit_ids):
            raise InputError(
                f"TREC files cannot hold an id with a space or a leading #, such as {unfit_ids.iloc[0]!r}: use .csv"
            )
    lines = run["query"] + " Q0 " + run["candidate"] + " " + run["rank"].astype(str) + " " + run["score"].astype(str)
    path.write_text((lines + " coverfuse\n").str.cat(), encoding="utf-8")


def _mirex(run: pd.DataFrame, path: Path) -> None:
    """Write a matrix of distances: 1 plus the best score, less each score. A pair that the run lacks is farthest."""
    _warn_of_lost_marks(run, "MIREX")
    codes, names = pd.factorize(pd.concat([run["query"], run["candidate"]]), sort=True)
    queries, candidates = np.split(codes, 2)
    distances = 1 + run["score"].max() - run["score"].to_numpy(float)
    with path.open("w", encoding="utf-8") as file:
        file.write("coverfuse\n")
        file.writelines(f"{index}\t{name}\n" for index, name in enumerate(names, 1))
        file.write("\t".join(["Q/R", *map(str, range(1, len(names) + 1))]) + "\n")
        farthest = distances.max(initial=0) + 1
        for query, pairs in pd.Series(queries).groupby(queries).indices.items():
            row = np.full(len(names), farthest)
            row[query] = 0
            row[candidates[pairs]] = distances[pairs]
            file.write("\t".join([str(query + 1), *map("{:.15g}".format, row)]) + "\n")


def json_lines(table: pd.DataFrame) -> str:
    """Return a JSON object for each row, a line each."""
    return _escaped(table.to_json(orient="records", lines=True, force_ascii=False, double_precision=15))


def _json(table: pd.DataFrame, path: Path) -> None:
    text = table.to_json(orient="records", indent=1, force_ascii=False, double_precision=15)
    path.write_text(_escaped(text), encoding="utf-8")


def _escaped(json_text: str) -> str:
    """Write as escapes the characters that JSON allows in a string, but that could steer a terminal."""
    return UNPRINTABLE.sub(lambda match: match[0] if match[0] == "\n" else f"\\u{ord(match[0]):04x}", json_text)


TABLES: dict[str, Writer] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".parquet": lambda table, path: table.to_parquet(path, index=False),
    ".jsonl": lambda table, path: path.write_text(json_lines(table), encoding="utf-8"),
    ".json": _json,
}
RUNS: dict[str, Writer] = {**TABLES, ".trec": _trec, ".run": _trec, ".mirex": _mirex}
