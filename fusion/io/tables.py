"""Tables as people save them: CSV with any usual separator, TSV, Parquet and JSON lines.

A table that we read has lower-case column names, text for whatever a text file held, missing values for
empty cells, and its rows' numbers in the file as its index, so that a message can name a row.
"""

import csv
import itertools
import json
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeAlias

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
Source: TypeAlias = str | Path | pd.DataFrame


def column_name(name: object) -> str:
    return re.sub(r"\s+", "_", str(name).strip().lower())


def read_table(source: Source, known: Collection[str], *, only: Callable[[str], bool] | None = None) -> pd.DataFrame:
    """Read a file, or tidy a DataFrame. The header is the line with the most ``known`` column names.

    ``only`` picks columns by name, to save time on a wide file.
    """
    name = "the table" if isinstance(source, pd.DataFrame) else str(source)
    if isinstance(source, pd.DataFrame):
        table = source.reset_index(drop=source.index.name in (None, *source.columns))
        table.index += 1
    else:
        table = _read_file(Path(source), known, only)
    names = pd.Index([column_name(column) for column in table.columns])
    named = (names != "") & ~names.str.startswith("unnamed:")
    if names[named].has_duplicates:
        raise InputError(f"{name}: more than one column is called {some(names[named & names.duplicated()])}")
    table = table.set_axis(names, axis=1).loc[:, named & (names.map(only) if only else True)]
    if not any(table[name].notna().all() for name in table):
        table = table.dropna(how="all")
    if table.empty:
        raise InputError(f"{name}: it has no rows")
    table.attrs["source"] = name
    return table


def _read_file(path: Path, known: Collection[str], only: Callable[[str], bool] | None) -> pd.DataFrame:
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
            table = pd.read_parquet(path)
            table = table.reset_index(drop=table.index.name in (None, *table.columns))
            return table.set_axis(range(1, len(table) + 1))
        return _read_json_lines(path) if path.suffix.lower() in JSON_LINES else _read_text(path, known, only)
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


def _read_text(path: Path, known: Collection[str], only: Callable[[str], bool] | None) -> pd.DataFrame:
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
    table.attrs["separator"] = separator
    return table


def rename_known(table: pd.DataFrame, aliases: Mapping[str, Collection[str]]) -> pd.DataFrame:
    """Give each wanted name to the first of its aliases that the table has, unless it has the name itself."""
    renames: dict[str, str] = {}
    for name, others in aliases.items():  # in order: a column that one name took is not there for the next
        renames[next((a for a in (name, *others) if a in table and a not in renames), name)] = name
    return table.rename(columns=renames)


def require(table: pd.DataFrame, *columns: str, advice: str = "") -> None:
    """Every one of these columns must be there, with no empty cell."""
    for column in columns:
        if column not in table:
            raise InputError(f"{table.attrs['source']}: no {column!r} column among {some(table.columns, 12)}{advice}")
        refuse(table, table[column].isna(), f"{column} is empty")


def refuse(table: pd.DataFrame, wrong: pd.Series | np.ndarray, cause: str, column: str | None = None) -> None:
    """Raise an error for the first wrong row, if there is one, quoting its cell in ``column``."""
    if np.any(wrong):
        row = table.index[np.argmax(wrong)]
        cell = f"{column} {str(table.at[row, column])[:60]!r} " if column else ""
        raise InputError(f"{table.attrs['source']}, row {row}: {cell}{cause}")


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
        return (values if values.dtype == float else values.astype("float64[pyarrow]")).astype(float), pd.Series(
            False, values.index
        )
    except (ValueError, TypeError, NotImplementedError):
        text = as_text(values).str.lower().str.replace("−", "-").str.removeprefix("'")
    text = text.mask(text.isin(_NO_NUMBER))
    # A comma is a decimal mark, except that beside commas as separators "1,234" could be a thousand.
    unclear = text.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}") & (separator == ",")
    numbers = pd.to_numeric(text.str.replace(",", ".").mask(unclear), errors="coerce").astype(float)
    return numbers, numbers.isna() & text.notna()


def as_numbers(table: pd.DataFrame, column: str) -> pd.Series:
    numbers, wrong = parse_numbers(table[column], table.attrs.get("separator", ","))
    refuse(table, wrong, "is not a plain number such as 1234.5", column)
    return numbers


def parse_flags(values: pd.Series) -> pd.Series:
    """True or False for yes and no in their usual spellings; missing for anything else."""
    numbers = parse_numbers(values)[0]
    return as_text(values).str.lower().map(_FLAGS).astype("boolean").mask(numbers.isin([0, 1]), numbers == 1)


def as_flags(table: pd.DataFrame, column: str) -> pd.Series:
    flags = parse_flags(table[column])
    refuse(table, flags.isna() & as_text(table[column]).notna(), "is neither yes nor no", column)
    return flags
