"""Tables as people save them: CSV with any usual separator, TSV, Parquet, JSON and workbooks.

A table that we read has lower-case column names, text for whatever a text file held, missing values for
empty cells, and its rows' numbers in the file as its index, so that a message can name a row.
"""

import csv
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from coverfuse.errors import EmptyTableError, InputError, first_line, some
from coverfuse.io.delimited import column_name, read_delimited
from coverfuse.io.documents import JSON, WORKBOOKS, json_table, read_json, read_workbook
from coverfuse.io.schema import ROLES
from coverfuse.io.text import LARGEST_FILE, ending, read_utf8
from coverfuse.models.folders import user_path

PARQUET = (".parquet", ".pq")
BINARY = (*PARQUET, *WORKBOOKS)
TABLE_ENDINGS = (*BINARY, *JSON, ".csv", ".tsv")
FORMULA = r"'*[=+\-@\t\r]"  # how a cell starts if a spreadsheet would run it; we write an apostrophe first
_NO_NUMBER = ["nan", "na", "n/a", "#n/a", "null", "none", "-"]
_FLAGS = dict.fromkeys(["true", "yes", "y", "t"], True)
_FLAGS |= dict.fromkeys(["false", "no", "n", "f"], False)
# A path, or what it would hold: a table, a list of files, a waveform and its rate, an array or a nested dict.
Source: TypeAlias = str | Path | pd.DataFrame | np.ndarray | Sequence[Any] | Mapping[Any, Any]
Columns: TypeAlias = Mapping[str, str | Sequence[str]]  # by role, what the user's tables call it


@dataclass(frozen=True)
class Table:
    """Cells, and where they came from, for messages."""

    cells: pd.DataFrame
    source: str
    separator: str = ","
    as_written: pd.DataFrame | None = None  # under its own header, for a table whose columns are named after tracks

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

    def name_roles(self, given: Mapping[str, list[str]], *, strict: bool) -> "Table":
        """Give each role to the first of the user's columns for it. Unless ``strict``, a table may have none."""
        renames = {}
        for role, names in given.items():
            if found := [name for name in names if name in self]:
                renames[found[0]] = role
            elif strict:
                raise InputError(f"{self.source}: no column {some(names)} among {some(self.cells.columns, 12)}")
        displaced = [role for role in renames.values() if role in self and role not in renames]
        return self.with_cells(self.cells.drop(columns=displaced).rename(columns=renames))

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
    return user_path(source) if isinstance(source, str | os.PathLike) else None


def given_columns(columns: Columns | None, roles: Collection[str]) -> dict[str, list[str]]:
    """The user's names for those of these roles that they named."""
    if unknown := set(columns or ()) - set(ROLES):
        raise InputError(f"there is no column role {some(unknown)}; choose from {', '.join(ROLES)}")
    listed = {role: [names] if isinstance(names, str) else names for role, names in (columns or {}).items()}
    return {role: list(map(column_name, names)) for role, names in listed.items() if role in roles}


def read_table(
    source: Source, known: Collection[str], *, only: Callable[[str], bool] | None = None, whole_rows: bool = False
) -> Table:
    """Read a file, or tidy a DataFrame. The header is the line with the most ``known`` column names.

    ``only`` picks columns by name, to save time on a wide file. With ``whole_rows``, no row may stop short.
    """
    if path := as_path(source):
        name, (written, separator) = str(source), _read_file(path, known, only, whole_rows)
    else:
        name, written, separator = "the table", _numbered(_as_frame(source)), ","
    names = pd.Index([column_name(column) for column in written.columns], dtype="str")
    named = (names != "") & ~names.str.startswith("unnamed:")
    if names[named].has_duplicates:
        raise InputError(f"{name}: more than one column is called {some(names[named & names.duplicated()])}")
    table = written.set_axis(names, axis=1).loc[:, named & (names.map(only) if only and len(names) else True)]
    if not any(table[name].notna().all() for name in table):
        table = table.dropna(how="all")
    if table.empty:
        raise EmptyTableError(f"{name}: it has no rows")
    return Table(table, name, separator, written)


def _as_frame(source: Any) -> pd.DataFrame:
    try:
        return pd.DataFrame(source)
    except (ValueError, TypeError) as error:
        raise InputError(f"a {type(source).__name__} like this is no table: {first_line(error)}") from error


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    """With a named index as a column, and rows numbered from 1."""
    table = table.reset_index(drop=table.index.name in (None, *table.columns))
    return table.set_axis(range(1, len(table) + 1))


def _read_file(
    path: Path, known: Collection[str], only: Callable[[str], bool] | None, whole_rows: bool
) -> tuple[pd.DataFrame, str]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if not path.stat().st_size:
        raise EmptyTableError(f"{path}: the file is empty")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: larger than the limit of {LARGEST_FILE >> 30} GB for a table")
    try:
        if ending(path) in PARQUET:
            return _numbered(pd.read_parquet(path)), ","
        if ending(path) in WORKBOOKS:
            return read_workbook(path, known), ","
        if ending(path) in JSON:
            return json_table(read_json(path), str(path), known), ","
        return read_delimited(read_utf8(path) or b"\n", str(path), known, only, whole_rows=whole_rows)
    except InputError:
        raise
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {first_line(error)}") from error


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
