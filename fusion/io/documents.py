"""Tables inside JSON and workbooks."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from coverfuse.errors import EmptyTableError, InputError, first_line, some
from coverfuse.io.delimited import column_name, header_fit
from coverfuse.io.text import read_text

JSON, WORKBOOKS = (".jsonl", ".ndjson", ".json"), (".xlsx", ".xlsm", ".xls", ".ods")


def read_json(path: Path) -> Any:
    """The file's one value or, if it has one on each line, a table of them. Integers are text, so ids stay whole."""
    text, decoder = read_text(path).strip("\n\r\t "), json.JSONDecoder(parse_int=str)
    if not text:
        raise EmptyTableError(f"{path}: the file is empty")
    try:
        value, end = decoder.raw_decode(text)
    except ValueError as error:
        raise InputError(f"{path}: not JSON ({first_line(error)})") from error
    if end == len(text):
        return value
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records[number] = {**decoder.decode(line)}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}, line {number}: not one JSON object ({first_line(error)})") from error
    return pd.DataFrame(list(records.values()), index=list(records))


def json_table(value: Any, source: str, known: Collection[str]) -> pd.DataFrame:
    """From records, one record, columns by name, records by id, or pandas' "split" and "table"."""
    if isinstance(value, pd.DataFrame):
        return value
    if isinstance(value, dict):
        is_named = not set(known).isdisjoint(map(column_name, value))
        kinds = set(map(type, value.values()))
        if {"columns", "data"} <= value.keys():
            value = [dict(zip(value["columns"], row, strict=True)) for row in value["data"]]
        elif is_named:
            value = pd.DataFrame(value).to_dict("records") if kinds in ({list}, {dict}) else [value]
        elif kinds == {dict}:
            value = [{"id": name} | record for name, record in value.items()]
        elif len(lists := [own for own in value.values() if isinstance(own, list)]) == 1:
            value = lists[0]
    if not isinstance(value, list) or not all(isinstance(record, dict) for record in value):
        raise InputError(f"{source}: this JSON is no table; give a list of objects, one for each row")
    return pd.DataFrame(value, range(1, len(value) + 1))


def read_workbook(path: Path, known: Collection[str]) -> pd.DataFrame:
    """The one sheet that has the best header."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False, engine="calamine")
    except CalamineError as error:
        raise InputError(f"{path}: cannot be read as a workbook ({first_line(error)})") from error
    fits = {
        (name, row): header_fit([cell for cell in cells if cell], known)
        for name, sheet in sheets.items()
        for row, cells in enumerate(sheet[:30].to_numpy())
    }
    if not fits:
        return pd.DataFrame()
    name, row = max(fits, key=fits.__getitem__)
    if len(rivals := dict.fromkeys(sheet for (sheet, _), fit in fits.items() if fit == fits[name, row])) > 1:
        raise InputError(f"{path}: the sheets {some(rivals)} could each be the table; save the one that you mean")
    sheet = sheets[name].set_axis(sheets[name].iloc[row], axis=1).set_axis(sheets[name].index + 1)
    return sheet.iloc[row + 1 :].replace("", None)
