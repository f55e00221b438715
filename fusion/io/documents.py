"""Readers of tables that are stored in JSON files and in workbooks."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from coverfuse.errors import EmptyTableError, InputError, first_line, some
from coverfuse.io.delimited import HEADER_SEARCH_LINES, column_name, header_score
from coverfuse.io.text import read_text

JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")


def read_json(path: Path) -> Any:
    """Read a file's one JSON value or, if it has an object on each line, a DataFrame of those by line number.

    Integers are read as text, so that ids stay whole.
    """
    text = read_text(path).strip("\n\r\t ")
    if not text:
        raise EmptyTableError(f"{path}: the file is empty")
    decoder = json.JSONDecoder(parse_int=str)
    try:
        value, end = decoder.raw_decode(text)
    except ValueError as error:
        raise InputError(f"{path}: not JSON ({first_line(error)})") from error
    if end == len(text):
        return value

    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            records[number] = {**decoder.decode(line)}  # unpacking raises TypeError for all but an object
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}, line {number}: not one JSON object ({first_line(error)})") from error
    return pd.DataFrame(list(records.values()), index=list(records))


def json_table(value: Any, source: str, known: Collection[str]) -> pd.DataFrame:
    """Make a table of what ``read_json`` returned. ``known`` are the column names to expect."""
    if isinstance(value, pd.DataFrame):
        return value
    records = _records_in_object(value, known) if isinstance(value, dict) else value
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{source}: this JSON is no table; give a list of objects, one for each row")
    return pd.DataFrame(records, index=range(1, len(records) + 1))


def _records_in_object(document: dict[str, Any], known: Collection[str]) -> list[Any] | None:
    """Find the rows in a JSON object, in any of the usual layouts. Return None if it has none of them."""
    if {"columns", "data"} <= document.keys():  # pandas' "split" layout
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]

    value_types = set(map(type, document.values()))
    keys_are_columns = not set(known).isdisjoint(map(column_name, document))
    if keys_are_columns:
        if value_types in ({list}, {dict}):  # whole columns by name
            return pd.DataFrame(document).to_dict("records")
        return [document]  # a single record
    if value_types == {dict}:  # records by id
        return [{"id": name} | record for name, record in document.items()]

    # One list of records beside other values, as in pandas' "table" layout.
    lists = [value for value in document.values() if isinstance(value, list)]
    return lists[0] if len(lists) == 1 else None


def read_workbook(path: Path, known: Collection[str]) -> pd.DataFrame:
    """Read the one sheet whose header has the most ``known`` names, as text indexed by row number."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False, engine="calamine")
    except CalamineError as error:
        raise InputError(f"{path}: cannot be read as a workbook ({first_line(error)})") from error

    scores = {}
    for name, sheet in sheets.items():
        for row, cells in enumerate(sheet[:HEADER_SEARCH_LINES].to_numpy()):
            scores[name, row] = header_score([cell for cell in cells if cell], known)
    if not scores:
        return pd.DataFrame()

    best_name, header_row = max(scores, key=scores.__getitem__)
    best_score = scores[best_name, header_row]
    tied_sheets = dict.fromkeys(name for (name, _), score in scores.items() if score == best_score)
    if len(tied_sheets) > 1:
        raise InputError(f"{path}: the sheets {some(tied_sheets)} could each be the table; save the one that you mean")

    sheet = sheets[best_name]
    sheet = sheet.set_axis(sheet.iloc[header_row], axis=1).set_axis(sheet.index + 1)
    return sheet.iloc[header_row + 1 :].replace("", None)
