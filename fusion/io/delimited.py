"""The reader of CSV and TSV files, with any usual separator, and with whatever people leave above and between rows."""

import csv
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from coverfuse.errors import InputError

HEADER_SEARCH_LINES = 30  # the header must be among this many lines at the top
_HEADER_SEARCH_BYTES = 1 << 23  # and within this many bytes
_HEADER_SAMPLE_BYTES = 10_000  # how much of each line is parsed to see whether it is the header
_SEPARATORS = ",;\t|"  # in order of preference
_BLOCK_BYTES = 1 << 24  # how much Arrow parses at a time


def column_name(name: object) -> str:
    """Normalise a column's name: trimmed, in lower case, and with underscores for spaces."""
    return re.sub(r"\s+", "_", str(name).strip().lower())


def header_score(cells: Sequence[object], known: Collection[str]) -> tuple[int, bool]:
    """Rate how much a line looks like the header: by its count of ``known`` names, then by having several cells."""
    known_names = set(known) & set(map(column_name, cells))
    return len(known_names), len(cells) > 1


def read_delimited(
    data: bytes, source: str, known: Collection[str], only: Callable[[str], bool] | None, *, whole_rows: bool
) -> tuple[pd.DataFrame, str]:
    """Parse UTF-8 ``data`` into a table of text, indexed by row number in the file. Return it and its separator.

    The header is the line with the most ``known`` names, and ``only`` picks columns by name. With ``whole_rows``,
    a row may not stop short, because nothing would tell which of its cells is missing.
    """
    lines = data[:_HEADER_SEARCH_BYTES].splitlines(keepends=True)[:HEADER_SEARCH_LINES]
    header_row, separator = _find_header(lines, known)
    header_line = lines[header_row - 1]
    header = _split_line(header_line, separator)
    body_start = sum(map(len, lines[:header_row]))
    body = data[body_start:]

    has_spaces_after_separator = f"{separator} ".encode() in header_line
    if has_spaces_after_separator:  # Arrow sees a quote only at the very start of a cell
        body = re.sub(rb'(?<=[%b]) +(?=")' % separator.encode(), b"", body)

    positions = [position for position, name in enumerate(header) if not only or only(column_name(name))]
    table, ragged_rows = _parse_body(body, separator, len(header), positions)
    if _may_have_multiline_cells(body, len(table) + len(ragged_rows)):
        _refuse_open_quotes(body, separator, len(header), source, header_row + 1)
    if ragged_rows:
        _refuse_ragged_rows(ragged_rows, separator, len(header), source, header_row, whole_rows=whole_rows)
        table = _insert_ragged_rows(table, ragged_rows, positions, whole_rows=whole_rows)
    if has_spaces_after_separator and len(table):
        table = table.apply(lambda column: column.str.lstrip(" ").replace("", None))

    names = [header[position] for position in positions]
    table = table.set_axis(names, axis=1).set_axis(table.index + header_row)
    return _drop_repeated_headers(table, names), separator


def _find_header(lines: list[bytes], known: Collection[str]) -> tuple[int, str]:
    """Return the header's row number (from 1) and its separator. Ties go to the earlier line, then to more cells."""
    ratings = {}
    for row, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            cells = _split_line(line[:_HEADER_SAMPLE_BYTES], separator)
            ratings[row, separator] = (header_score(cells, known), -row, len(cells))
    return max(ratings, key=ratings.__getitem__)


def _split_line(line: bytes, separator: str) -> list[str]:
    reader = csv.reader([line.decode(errors="ignore")], delimiter=separator, skipinitialspace=True)
    return next(reader, [])


def _parse_body(
    body: bytes, separator: str, width: int, positions: list[int]
) -> tuple[pd.DataFrame, dict[int, list[str]]]:
    """Parse the rows below the header, and keep the columns at ``positions``.

    Return a table of the rows that have ``width`` cells, and all cells of the other, "ragged" rows. Those are keyed
    by their row number in the body, from 1.
    """
    names = list(map(str, range(width)))
    ragged_lines = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged_lines[row.number] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(body or b"\n"),
        # With threads, Arrow cannot tell a row's number.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            include_columns=[names[position] for position in positions],
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    ragged_rows = {number: _split_line(line.encode(), separator) for number, line in ragged_lines.items()}
    return table.to_pandas().set_axis(range(1, len(table) + 1)), ragged_rows


def _may_have_multiline_cells(body: bytes, row_count: int) -> bool:
    """Check cheaply whether a quoted cell could hold a line break, before the slow search for open quotes."""
    if b'"' not in body:
        return False
    line_breaks = max(body.count(b"\r"), body.count(b"\n"))
    return line_breaks >= row_count


def _refuse_open_quotes(body: bytes, separator: str, width: int, source: str, first_row: int) -> None:
    """Raise an error if a quote at the start of a cell was left open, and so takes in every row up to the next quote.

    ``first_row`` is the number in the file of the body's first row.
    """
    delimiter = separator.encode()
    quoted_cell = rb'(?<![^%b\r\n])"(?P<text>(?:[^"]|"")*+)(?P<closing>"(?=[%b\r\n]|\Z))?' % (delimiter, delimiter)
    for cell in re.finditer(quoted_cell, body):
        later_lines = cell["text"].strip().splitlines()[1:]
        if not later_lines:
            continue
        looks_like_rows = (
            delimiter != b","  # lyrics may well have a comma on every line
            and all(delimiter in line for line in later_lines if line)
            and cell["text"].count(delimiter) >= width - 1
        )
        if looks_like_rows or not cell["closing"]:
            through_quote = body[: cell.start() + 1]
            row = first_row + len(through_quote.splitlines()) - 1
            raise InputError(
                f"{source}, row {row}: a quote is left open, and takes in the rows below it; "
                "put that cell in quotes, and double those inside"
            )


def _refuse_ragged_rows(
    ragged_rows: dict[int, list[str]], separator: str, width: int, source: str, header_row: int, *, whole_rows: bool
) -> None:
    """Raise an error for a row with text past the last column or, with ``whole_rows``, for one that stops short."""
    for number, cells in ragged_rows.items():
        is_too_long = any(cells[width:])
        is_too_short = whole_rows and len(cells) < width and any(cells[1:])
        if is_too_long or is_too_short:
            raise InputError(
                f"{source}, row {header_row + number}: {len(cells)} cells, where the header has {width}; "
                f"is a {separator!r} missing, or part of a value?"
            )


def _insert_ragged_rows(
    table: pd.DataFrame, ragged_rows: dict[int, list[str]], positions: list[int], *, whole_rows: bool
) -> pd.DataFrame:
    """Put ragged rows back in their places, padded with missing values, and number every row as in the body.

    Empty rows are left out, and so are the fences of a table pasted from Markdown. With ``whole_rows``, so is a row
    with nothing but a first cell, such as a remark.
    """
    padded_rows = {}
    for number, cells in ragged_rows.items():
        has_data = any(cells[1:]) if whole_rows else any(cells)
        if has_data and not cells[0].startswith("```"):
            text_by_position = {position: cell for position, cell in enumerate(cells) if cell}
            padded_rows[number] = [text_by_position.get(position) for position in positions]

    all_numbers = np.arange(1, len(table) + len(ragged_rows) + 1)
    table = table.set_axis(np.setdiff1d(all_numbers, list(ragged_rows)))
    padded = pd.DataFrame(padded_rows.values(), index=list(padded_rows), columns=table.columns, dtype="str")
    return pd.concat([table, padded]).sort_index()


def _drop_repeated_headers(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Drop the copies of the header that are left where several files were joined into one."""
    if not names:
        return table
    is_header = (table.iloc[:, 0] == names[0]) & (table.iloc[:, -1] == names[-1])
    return table[~is_header] if is_header.any() else table
