"""The reader of tables as people save them: CSV with any usual separator, TSV, Parquet, JSON and workbooks.

Once it is read, a table has lower-case column names, text for whatever a text file held, and missing values for
empty cells. Its index is its rows' numbers in the file, so that a message can name a row.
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
from coverfuse.io.documents import JSON_ENDINGS, WORKBOOK_ENDINGS, json_table, read_json, read_workbook
from coverfuse.io.schema import ROLES
from coverfuse.io.text import LARGEST_FILE, ending, read_utf8
from coverfuse.models.folders import user_path

PARQUET_ENDINGS = (".parquet", ".pq")
BINARY_ENDINGS = (*PARQUET_ENDINGS, *WORKBOOK_ENDINGS)
TABLE_ENDINGS = (*BINARY_ENDINGS, *JSON_ENDINGS, ".csv", ".tsv")
# How a cell starts if a spreadsheet would run it as a formula. We write an apostrophe before such a cell.
FORMULA = r"'*[=+\-@\t\r]"
_MISSING_NUMBERS = ["nan", "na", "n/a", "#n/a", "null", "none", "-"]  # the usual ways of writing "no value"
# The usual ways of writing yes and no, apart from 1 and 0.
_FLAG_WORDS = {"true": True, "yes": True, "y": True, "t": True, "false": False, "no": False, "n": False, "f": False}

# A path, or what it would hold: a table, a list of files, a waveform and its rate, an array or a nested dict.
Source: TypeAlias = str | Path | pd.DataFrame | np.ndarray | Sequence[Any] | Mapping[Any, Any]
# For each role, such as "id" or "score", what the user's tables call its column.
Columns: TypeAlias = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Table:
    """A table's cells, together with where they came from, so that an error can name the file and the row."""

    cells: pd.DataFrame
    source: str  # what messages call the table
    separator: str = ","  # between cells in the file; it decides how a comma in a number is read
    as_written: pd.DataFrame | None = None  # with the header untouched, for a matrix whose columns are track ids

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def __getitem__(self, column: str) -> pd.Series:
        return self.cells[column]

    def with_cells(self, cells: pd.DataFrame) -> "Table":
        return replace(self, cells=cells)

    def assign(self, **columns: Any) -> "Table":
        return self.with_cells(self.cells.assign(**columns))

    def rename_known(self, aliases: Mapping[str, Collection[str]]) -> "Table":
        """Give each standard name to the first of its ``aliases`` that the table has, unless it has the name itself.

        The names are taken in order, and a column that one name took is not there for the next.
        """
        renames: dict[str, str] = {}
        for name, other_names in aliases.items():
            available = [alias for alias in (name, *other_names) if alias in self and alias not in renames]
            column = available[0] if available else name
            renames[column] = name
        return self.with_cells(self.cells.rename(columns=renames))

    def name_roles(self, user_columns: Mapping[str, list[str]], *, strict: bool) -> "Table":
        """Rename the first of the user's columns for each role after that role, and drop any column that had the name.

        With ``strict``, it is an error if the table has none of the user's columns for a role.
        """
        renames = {}
        for role, names in user_columns.items():
            present = [name for name in names if name in self]
            if present:
                renames[present[0]] = role
            elif strict:
                raise InputError(f"{self.source}: no column {some(names)} among {some(self.cells.columns, 12)}")
        displaced = [role for role in renames.values() if role in self and role not in renames]
        return self.with_cells(self.cells.drop(columns=displaced).rename(columns=renames))

    def require(self, *columns: str, advice: str = "") -> None:
        """Raise an error if one of these columns is missing, which ends in ``advice``, or if it has an empty cell."""
        for column in columns:
            if column not in self:
                raise InputError(f"{self.source}: no {column!r} column among {some(self.cells.columns, 12)}{advice}")
            self.refuse(self[column].isna(), f"{column} is empty")

    def refuse(self, is_invalid: pd.Series | np.ndarray, cause: str, column: str | None = None) -> None:
        """Raise an error for the first invalid row, if there is one, and quote its cell in ``column``."""
        if np.any(is_invalid):
            row = self.cells.index[np.argmax(is_invalid)]
            cell = f"{column} {str(self.cells.at[row, column])[:60]!r} " if column else ""
            raise InputError(f"{self.source}, row {row}: {cell}{cause}")

    def numbers(self, column: str) -> pd.Series:
        """Parse a column as floats, and raise an error for a cell that is neither a number nor missing."""
        numbers, is_invalid = parse_numbers(self[column], self.separator)
        self.refuse(is_invalid, "is not a plain number such as 1234.5", column)
        return numbers

    def flags(self, column: str) -> pd.Series:
        """Parse a column as nullable booleans, and raise an error for a cell that is not yes, no or empty."""
        flags = parse_flags(self[column])
        self.refuse(flags.isna() & as_text(self[column]).notna(), "is neither yes nor no", column)
        return flags


def as_path(source: object) -> Path | None:
    """Return the source's path, or None if it was given in memory."""
    return user_path(source) if isinstance(source, str | os.PathLike) else None


def given_columns(columns: Columns | None, roles: Collection[str]) -> dict[str, list[str]]:
    """Check the user's ``columns`` option, and return the normalised names that it gives for any of these ``roles``."""
    columns = columns or {}
    unknown = set(columns) - set(ROLES)
    if unknown:
        raise InputError(f"there is no column role {some(unknown)}; choose from {', '.join(ROLES)}")
    names_by_role = {role: [names] if isinstance(names, str) else names for role, names in columns.items()}
    return {role: list(map(column_name, names)) for role, names in names_by_role.items() if role in roles}


def read_table(
    source: Source, known: Collection[str], *, only: Callable[[str], bool] | None = None, whole_rows: bool = False
) -> Table:
    """Read a file, or tidy a DataFrame. The header is the line with the most ``known`` column names.

    ``only`` picks columns by name, to save time on a wide file. With ``whole_rows``, no row may stop short.
    """
    if path := as_path(source):
        source_name = str(source)
        as_written, separator = _read_file(path, known, only, whole_rows)
    else:
        source_name = "the table"
        as_written = _number_rows(_as_frame(source))
        separator = ","

    cells = _named_columns(as_written, source_name, only)
    has_full_column = any(cells[column].notna().all() for column in cells)
    if not has_full_column:  # with one, no row can be empty
        cells = cells.dropna(how="all")
    if cells.empty:
        raise EmptyTableError(f"{source_name}: it has no rows")
    return Table(cells, source_name, separator, as_written)


def _named_columns(table: pd.DataFrame, source: str, only: Callable[[str], bool] | None) -> pd.DataFrame:
    """Normalise the columns' names, and keep the columns that have a name which ``only`` accepts."""
    names = pd.Index([column_name(column) for column in table.columns], dtype="str")
    keep = (names != "") & ~names.str.startswith("unnamed:")  # which is what pandas calls a column without a name
    if names[keep].has_duplicates:
        raise InputError(f"{source}: more than one column is called {some(names[keep & names.duplicated()])}")
    if only and len(names):
        keep = keep & names.map(only)
    return table.set_axis(names, axis=1).loc[:, keep]


def _as_frame(source: Any) -> pd.DataFrame:
    try:
        return pd.DataFrame(source)
    except (ValueError, TypeError) as error:
        raise InputError(f"a {type(source).__name__} like this is no table: {first_line(error)}") from error


def _number_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Number the rows from 1. An index that has a name becomes a column, unless there is one of that name."""
    table = table.reset_index(drop=table.index.name in (None, *table.columns))
    return table.set_axis(range(1, len(table) + 1))


def _read_file(
    path: Path, known: Collection[str], only: Callable[[str], bool] | None, whole_rows: bool
) -> tuple[pd.DataFrame, str]:
    """Read a file in the format that its ending names. Return its cells and its separator, or "," if it has none."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if not path.stat().st_size:
        raise EmptyTableError(f"{path}: the file is empty")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: larger than the limit of {LARGEST_FILE >> 30} GB for a table")
    try:
        if ending(path) in PARQUET_ENDINGS:
            return _number_rows(pd.read_parquet(path)), ","
        if ending(path) in WORKBOOK_ENDINGS:
            return read_workbook(path, known), ","
        if ending(path) in JSON_ENDINGS:
            return json_table(read_json(path), str(path), known), ","
        return read_delimited(read_utf8(path) or b"\n", str(path), known, only, whole_rows=whole_rows)
    except InputError:
        raise
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {first_line(error)}") from error


def as_text(values: pd.Series) -> pd.Series:
    """Convert values to trimmed text, in which an empty string is missing.

    Whole numbers that pandas made floats get no ``.0``, and the apostrophe that we write before a formula is removed.
    """
    if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all():
        values = values.astype("Int64")
    text = values.astype("str").str.strip()
    if text.str.startswith("'").any():
        text = text.str.replace(f"^'({FORMULA})", r"\1", regex=True)
    is_empty = text == ""
    return text.mask(is_empty) if is_empty.any() else text


def as_ids(values: pd.Series) -> pd.Series:
    """Convert values as ``as_text`` does, but to categories, so that a repeated id is trimmed and looked up once."""
    codes, raw_ids = pd.factorize(values)
    code_of_raw_id, ids = pd.factorize(as_text(pd.Series(raw_ids)))
    if len(ids) != len(raw_ids):  # trimming made some ids equal, or empty
        codes = np.append(code_of_raw_id, -1)[codes]  # a missing value's code of -1 picks the last entry, and stays -1
    return pd.Series(pd.Categorical.from_codes(codes, ids, validate=False), values.index)


def parse_numbers(values: pd.Series, separator: str = ",") -> tuple[pd.Series, pd.Series]:
    """Parse values as floats. Also flag those that are neither a number nor a usual way of writing "missing"."""
    try:  # the quick way, for a clean column
        numbers = values if values.dtype == float else values.astype("float64[pyarrow]")
        return numbers.astype(float), pd.Series(False, values.index)
    except (ValueError, TypeError, NotImplementedError):
        text = as_text(values).str.lower().str.replace("−", "-").str.removeprefix("'")
    text = text.mask(text.isin(_MISSING_NUMBERS))
    # A comma is a decimal mark, except that beside commas as separators "1,234" could be a thousand.
    is_ambiguous = text.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}") & (separator == ",")
    with_decimal_points = text.str.replace(",", ".").mask(is_ambiguous)
    numbers = pd.to_numeric(with_decimal_points, errors="coerce").astype(float)
    return numbers, numbers.isna() & text.notna()


def parse_flags(values: pd.Series) -> pd.Series:
    """Parse yes and no in their usual spellings, 1 and 0 among them, as booleans. Anything else becomes missing."""
    numbers, _ = parse_numbers(values)
    flags = as_text(values).str.lower().map(_FLAG_WORDS).astype("boolean")
    return flags.mask(numbers.isin([0, 1]), numbers == 1)
