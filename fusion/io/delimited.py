"""CSV and its kin, with any usual separator, and with whatever people leave above and between the rows."""

import csv
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from coverfuse.errors import InputError

_SEPARATORS = ",;\t|"
_ABOVE_HEADER = 30  # lines, at most


def column_name(name: object) -> str:
    return re.sub(r"\s+", "_", str(name).strip().lower())


def header_fit(cells: Sequence[object], known: Collection[str]) -> tuple[int, bool]:
    """How much a line looks like the header."""
    return len(set(known) & set(map(column_name, cells))), len(cells) > 1


def read_delimited(
    data: bytes, source: str, known: Collection[str], only: Callable[[str], bool] | None, *, whole_rows: bool
) -> tuple[pd.DataFrame, str]:
    """The cells as text, indexed by their row in the file, and the separator.

    With ``whole_rows``, a row may not stop short: nothing would tell which of its cells is missing.
    """
    lines = data[: 1 << 23].splitlines(keepends=True)[:_ABOVE_HEADER]
    headers = [(row, mark, _cells(line[:10_000], mark)) for row, line in enumerate(lines) for mark in _SEPARATORS]
    row, separator, _ = max(headers, key=lambda h: (header_fit(h[2], known), -h[0], len(h[2])))
    header, body = _cells(lines[row], separator), data[sum(map(len, lines[: row + 1])) :]
    if is_spaced := f"{separator} ".encode() in lines[row]:
        body = re.sub(rb'(?<=[%b]) +(?=")' % separator.encode(), b"", body)
    places = [place for place, name in enumerate(header) if not only or only(column_name(name))]
    table, uneven = _parse(body, separator, len(header), places)
    if b'"' in body and max(map(body.count, b"\r\n")) >= len(table) + len(uneven):
        _refuse_open_quotes(body, separator, len(header), source, row + 2)

    padded = {}
    for number, cells in uneven.items():
        if any(cells[len(header) :]) or (whole_rows and len(cells) < len(header) and any(cells[1:])):
            raise InputError(
                f"{source}, row {row + 1 + number}: {len(cells)} cells, where the header has {len(header)}; "
                f"is a {separator!r} missing, or part of a value?"
            )
        if any(cells[whole_rows:]) and not cells[0].startswith("```"):  # pasted from Markdown
            padded[number] = [(cells[place] or None) if place < len(cells) else None for place in places]
    if uneven:
        table.index = np.setdiff1d(np.arange(1, len(table) + len(uneven) + 1), list(uneven))
        table = pd.concat([table, pd.DataFrame(padded.values(), list(padded), table.columns, "str")]).sort_index()
    table = table.apply(lambda column: column.str.lstrip(" ").replace("", None)) if is_spaced and len(table) else table
    names = [header[place] for place in places]
    table = table.set_axis(names, axis=1).set_axis(table.index + row + 1)
    repeats = (table.iloc[:, 0] == names[0]) & (table.iloc[:, -1] == names[-1]) if names else False  # joined files
    return table[~repeats] if np.any(repeats) else table, separator


def _cells(line: bytes, separator: str) -> list[str]:
    return next(csv.reader([line.decode(errors="ignore")], delimiter=separator, skipinitialspace=True), [])


def _parse(body: bytes, separator: str, width: int, places: list[int]) -> tuple[pd.DataFrame, dict[int, list[str]]]:
    """The rows that have as many cells as the header, and by their number from 1, the others."""
    names, uneven = list(map(str, range(width))), {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(body or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),  # threads lose count
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            include_columns=[names[place] for place in places],
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    cells = {number: _cells(text.encode(), separator) for number, text in uneven.items()}
    return table.to_pandas().set_axis(range(1, len(table) + 1)), cells


def _refuse_open_quotes(body: bytes, separator: str, width: int, source: str, first: int) -> None:
    """A quote at the start of a cell takes in every row up to the next quote."""
    mark = separator.encode()
    for cell in re.finditer(rb'(?<![^%b\r\n])"((?:[^"]|"")*+)("(?=[%b\r\n]|\Z))?' % (mark, mark), body):
        later = cell[1].strip().splitlines()[1:]
        like_rows = mark != b"," and all(mark in line for line in later if line) and cell[1].count(mark) >= width - 1
        if later and (like_rows or not cell[2]):
            line = first + len((body[: cell.start()] + b"-").splitlines()) - 1
            raise InputError(
                f"{source}, row {line}: a quote is left open, and takes in the rows below it; "
                "put that cell in quotes, and double those inside"
            )
