"""Tables as people save them: CSV with any usual separator, TSV, Parquet and JSON lines.

A table that we read has lower-case column names, text for whatever a text file held, missing values for
empty cells, and its rows' numbers in the file as its index, so that a message can name a row.
"""

import csv
import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, first_line, some

LARGEST_FILE = 8 << 30
PARQUET, JSON_LINES = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
FORMULA = r"'*[=+\-@\t\r]"  # how a cell starts if a spreadsheet would run it; we write an apostrophe first
_SEPARATORS = ",;\t|"
_NO_NUMBER = ["nan", "na", "n/a", "#n/a", "null", "none", "-"]
_FLAGS = dict.fromkeys(["true", "yes", "y", "t"], True)
_FLAGS |= dict.fromkeys(["false", "no", "n", "f"], False)
# A path, or what it would hold: a table, a list of files, a waveform and its rate, an array or a nested dict.
Source: TypeAlias = str | Path | pd.DataFrame | np.ndarray | Sequence[Any] | Mapping[Any, Any]


@dataclass(frozen=True)
class Table:
    """Cells, and where they came from, for messages."""

    cells: pd.DataFrame
    source: str
    separator: str = ","

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def __getitem__(self, column: str) -> pd.Series:
        return self.cells[column]

    def with_cells(self, cells: pd.DataFrame) -> "Table":
        return replace(self, cells=cells)

    def assign(self, **columns: Any) -> "Table":
        return self.with_cells(self.cells.assign(**columns))

    def rename_known(self, aliases: Mapping[str, Collection[str]]) -> "Table":
        """Give each wanted name to the first of its aliases that the table has, unless it has the name itself."""
        renames: dict[str, str] = {}
        for name, others in aliases.items():  # in order: a column that one name took is not there for the next
            free = [alias for alias in (name, *others) if alias in self and alias not in renames]
            renames[free[0] if free else name] = name
        return self.with_cells(self.cells.rename(columns=renames))

    def require(self, *columns: str, advice: str = "") -> None:
        """Every one of these columns must be there, with no empty cell."""
        for column in columns:
            if column not in self:
                raise InputError(f"{self.source}: no {column!r} column among {some(self.cells.columns, 12)}{advice}")
            self.refuse(self[column].isna(), f"{column} is empty")

    def refuse(self, wrong: pd.Series | np.ndarray, cause: str, column: str | None = None) -> None:
        """Raise an error for the first wrong row, if there is one, quoting its cell in ``column``."""
        if np.any(wrong):
            row = self.cells.index[np.argmax(wrong)]
            cell = f"{column} {str(self.cells.at[row, column])[:60]!r} " if column else ""
            raise InputError(f"{self.source}, row {row}: {cell}{cause}")

    def numbers(self, column: str) -> pd.Series:
        numbers, wrong = parse_numbers(self[column], self.separator)
        self.refuse(wrong, "is not a plain number such as 1234.5", column)
        return numbers

    def flags(self, column: str) -> pd.Series:
        flags = parse_flags(self[column])
        self.refuse(flags.isna() & as_text(self[column]).notna(), "is neither yes nor no", column)
        return flags


def as_path(source: object) -> Path | None:
    """The source's path, or None if it was given in memory."""
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def column_name(name: object) -> str:
    return re.sub(r"\s+", "_", str(name).strip().lower())


def read_table(source: Source, known: Collection[str], *, only: Callable[[str], bool] | None = None) -> Table:
    """Read a file, or tidy a DataFrame. The header is the line with the most ``known`` column names.

    ``only`` picks columns by name, to save time on a wide file.
    """
    if path := as_path(source):
        name, (table, separator) = str(source), _read_file(path, known, only)
    else:
        name, table, separator = "the table", _numbered(_as_frame(source)), ","
    names = pd.Index([column_name(column) for column in table.columns])
    named = (names != "") & ~names.str.startswith("unnamed:")
    if names[named].has_duplicates:
        raise InputError(f"{name}: more than one column is called {some(names[named & names.duplicated()])}")
    table = table.set_axis(names, axis=1).loc[:, named & (names.map(only) if only else True)]
    if not any(table[name].notna().all() for name in table):
        table = table.dropna(how="all")
    if table.empty:
        raise InputError(f"{name}: it has no rows")
    return Table(table, name, separator)


def _as_frame(source: Any) -> pd.DataFrame:
    try:
        return pd.DataFrame(source)
    except (ValueError, TypeError) as error:
        raise InputError(f"a {type(source).__name__} like this is no table: {first_line(error)}") from error


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    """With a named index as a column, and rows numbered from 1."""
    table = table.reset_index(drop=table.index.name in (None, *table.columns))
    return table.set_axis(range(1, len(table) + 1))


def _read_file(path: Path, known: Collection[str], only: Callable[[str], bool] | None) -> tuple[pd.DataFrame, str]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if not path.stat().st_size:
        raise InputError(f"{path}: the file is empty")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: larger than the limit of {LARGEST_FILE >> 30} GB for a table")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path}: workbooks are not read; save the sheet as CSV UTF-8")
    try:
        if path.suffix.lower() in PARQUET:
            return _numbered(pd.read_parquet(path)), ","
        if path.suffix.lower() in JSON_LINES:
            return _read_json_lines(path), ","
        return _read_text(path, known, only)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it with the UTF-8 encoding") from error
    except InputError:
        raise
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {first_line(error).removeprefix('Error tokenizing data. C error: ')}") from error


def _read_json_lines(path: Path) -> pd.DataFrame:
    records = {}
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    records[number] = dict(json.loads(line, parse_int=str))  # as text, an id stays whole
            except (ValueError, TypeError) as error:
                raise InputError(f"{path}, line {number}: not one JSON object ({first_line(error)})") from error
    return pd.DataFrame(list(records.values()), index=list(records))


def _read_text(path: Path, known: Collection[str], only: Callable[[str], bool] | None) -> tuple[pd.DataFrame, str]:
    with path.open(encoding="utf-8-sig") as file:
        opening = [line[:10000] for line in itertools.islice(file, 30)] or [""]
    headers = [
        (
            row,
            separator,
            [column_name(name) for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])],
        )
        for row, line in enumerate(opening)
        for separator in _SEPARATORS
    ]
    row, separator, names = max(headers, key=lambda h: (len(set(known) & set(h[2])), len(h[2]) > 1, -h[0], len(h[2])))
    table = pd.read_csv(
        path,
        sep=separator,
        header=None,
        skiprows=row,
        usecols=(only and [place for place, name in enumerate(names) if only(name)]) or None,
        dtype=str,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        encoding="utf-8-sig",
    )
    header = table.iloc[0].fillna("")
    table = table.iloc[1:].set_axis(header.tolist(), axis=1).set_axis(range(row + 2, row + len(table) + 1))
    table = table[(table.iloc[:, 0] != header.iloc[0]) | (table.iloc[:, -1] != header.iloc[-1])]  # joined files
    table = table[~table.iloc[:, 0].isin(["```"])]  # pasted from Markdown
    return table, separator


def as_text(values: pd.Series) -> pd.Series:
    """Trimmed text. A whole number that pandas made a float has no ``.0``, and our formula guard is undone."""
    if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all():
        values = values.astype("Int64")
    text = values.astype("str").str.strip()
    if text.str.startswith("'").any():
        text = text.str.replace(f"^'({FORMULA})", r"\1", regex=True)
    return text.mask(empty) if (empty := text == "").any() else text


def as_ids(values: pd.Series) -> pd.Series:
    """``as_text``, as categories: ids that repeat are then trimmed and looked up only once."""
    codes, distinct = pd.factorize(values)
    merged, names = pd.factorize(as_text(pd.Series(distinct)))
    codes = codes if len(names) == len(distinct) else np.append(merged, -1)[codes]
    return pd.Series(pd.Categorical.from_codes(codes, names, validate=False), values.index)


def parse_numbers(values: pd.Series, separator: str = ",") -> tuple[pd.Series, pd.Series]:
    """The values as floats, and which of them are neither a number nor a usual way of writing "missing"."""
    try:
        numbers = values if values.dtype == float else values.astype("float64[pyarrow]")
        return numbers.astype(float), pd.Series(False, values.index)
    except (ValueError, TypeError, NotImplementedError):
        text = as_text(values).str.lower().str.replace("−", "-").str.removeprefix("'")
    text = text.mask(text.isin(_NO_NUMBER))
    # A comma is a decimal mark, except that beside commas as separators "1,234" could be a thousand.
    unclear = text.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}") & (separator == ",")
    numbers = pd.to_numeric(text.str.replace(",", ".").mask(unclear), errors="coerce").astype(float)
    return numbers, numbers.isna() & text.notna()


def parse_flags(values: pd.Series) -> pd.Series:
    """True or False for yes and no in their usual spellings; missing for anything else."""
    numbers = parse_numbers(values)[0]
    return as_text(values).str.lower().map(_FLAGS).astype("boolean").mask(numbers.isin([0, 1]), numbers == 1)
