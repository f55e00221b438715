"""The reader of TREC runs (``query Q0 candidate rank score tag``) and qrels (``query 0 candidate label``)."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverfuse.io.tables import BINARY_ENDINGS, Table
from coverfuse.io.text import ending, opening_lines, read_utf8

_CHUNK_BYTES = 1 << 22  # about how much of the file a thread takes at a time
_NUMBER = r"(?:[-+]?[\d.]+(?:e[-+]?\d+)?|[-+]?inf(?:inity)?|nan)"
_LINE_START = r"\s*\S+\s+(?:Q?\d+|Q|iter)\s+\S+\s+"  # the query, the unused "iteration" field, and the candidate
_RUN_LINE = re.compile(rf"{_LINE_START}{_NUMBER}\s+{_NUMBER}(\s.*)?", re.IGNORECASE)
_QRELS_LINE = re.compile(rf"{_LINE_START}{_NUMBER}\s*", re.IGNORECASE)
# The position on a line of each field that is read.
_RUN_FIELDS = {"query": 0, "candidate": 2, "rank": 3, "score": 4}
_QRELS_FIELDS = {"query": 0, "candidate": 2, "label": 3}


def read_trec(path: Path) -> Table | None:
    """Read a TREC run or qrels as a table of text. Return None if the file is neither.

    As trec_eval does, it skips the second field, the tag and comments.
    """
    fields = _recognise_fields(path)
    if fields is None:
        return None
    data = read_utf8(path)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    chunks = (data[start:end] for start, end in itertools.pairwise(_chunk_edges(data)))

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        is_data_by_chunk, lines_by_chunk = zip(*pool.map(_split_into_fields, chunks), strict=True)
        line_numbers = np.flatnonzero(np.concatenate(is_data_by_chunk)) + 1
        table = Table(pd.DataFrame(index=line_numbers), str(path))
        lines = pa.chunked_array(lines_by_chunk)

        needed = max(fields.values()) + 1
        counts = pc.list_value_length(lines).to_numpy()
        may_have_tag = fields is _RUN_FIELDS
        is_invalid = counts < needed if may_have_tag else counts != needed
        table.refuse(is_invalid, f"a TREC line needs {needed} fields here")

        columns = pool.map(lambda position: pd.array(pc.list_element(lines, position), "str"), fields.values())
        return table.assign(**dict(zip(fields, columns, strict=True)))


def _recognise_fields(path: Path) -> dict[str, int] | None:
    """Tell from its first line of data whether a file is a run or qrels, and return that format's fields, or None."""
    if not path.is_file() or ending(path) in (*BINARY_ENDINGS, ".csv", ".json", ".jsonl"):
        return None
    first_line = next((line for line in opening_lines(path) if not line.lstrip().startswith("#")), "")
    if _RUN_LINE.fullmatch(first_line):
        return _RUN_FIELDS
    if _QRELS_LINE.fullmatch(first_line):
        return _QRELS_FIELDS
    return None


def _chunk_edges(data: bytes) -> list[int]:
    """List the offsets, from 0 to the end, that cut ``data`` into chunks of whole lines."""
    edges = [0]
    for offset in range(_CHUNK_BYTES, len(data), _CHUNK_BYTES):
        line_end = data.find(b"\n", offset)
        edges.append(line_end + 1 if line_end >= 0 else len(data))
    return [*edges, len(data)]


def _split_into_fields(chunk: bytes) -> tuple[np.ndarray, pa.Array]:
    """Flag the lines that hold data, being neither empty nor comments, and split each of those into its fields."""
    text = pa.array([chunk.removesuffix(b"\n")], pa.large_binary())
    lines = pc.split_pattern(text, b"\n").flatten()
    lines = pc.ascii_trim_whitespace(lines.view(pa.large_string()))
    is_comment = pc.starts_with(lines, "#")
    is_data = pc.and_(pc.not_equal(lines, ""), pc.invert(is_comment))
    if is_data.false_count:
        lines = lines.filter(is_data)
    return is_data.to_numpy(zero_copy_only=False), pc.ascii_split_whitespace(lines)
