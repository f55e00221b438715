"""TREC runs (``query Q0 candidate rank score tag``) and qrels (``query 0 candidate label``)."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverfuse.io.tables import BINARY, Table
from coverfuse.io.text import ending, opening_lines, read_utf8

_PIECE = 1 << 22  # bytes that a thread takes at a time
_NUMBER = r"(?:[-+]?[\d.]+(?:e[-+]?\d+)?|[-+]?inf(?:inity)?|nan)"
_START = r"\s*\S+\s+(?:Q?\d+|Q|iter)\s+\S+\s+"
_RUN = re.compile(rf"{_START}{_NUMBER}\s+{_NUMBER}(\s.*)?", re.IGNORECASE)
_QRELS = re.compile(rf"{_START}{_NUMBER}\s*", re.IGNORECASE)


def read_trec(path: Path) -> Table | None:
    """None if the file is neither. As trec_eval does, it passes over the second field, the tag and comments."""
    if not path.is_file() or ending(path) in (*BINARY, ".csv", ".json", ".jsonl"):
        return None
    first = next((line for line in opening_lines(path) if not line.lstrip().startswith("#")), "")
    names = ["rank", "score"] if _RUN.fullmatch(first) else ["label"] if _QRELS.fullmatch(first) else None
    if not names:
        return None
    data, least = read_utf8(path), 3 + len(names)
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    edges = [0, *(data.find(b"\n", place) + 1 or len(data) for place in range(_PIECE, len(data), _PIECE)), len(data)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        pieces = list(pool.map(_fields, (data[start:end] for start, end in itertools.pairwise(edges))))
        table = Table(pd.DataFrame(index=np.flatnonzero(np.concatenate([own for own, _ in pieces])) + 1), str(path))
        lines = pa.chunked_array([fields for _, fields in pieces])
        counts = pc.list_value_length(lines).to_numpy()
        table.refuse(counts < least if "score" in names else counts != least, f"a TREC line needs {least} fields here")
        columns = pool.map(lambda place: pd.array(pc.list_element(lines, place), "str"), (0, *range(2, least)))
        return table.assign(**dict(zip(["query", "candidate", *names], columns, strict=True)))


def _fields(data: bytes) -> tuple[np.ndarray, pa.Array]:
    """Which lines are neither empty nor comments, and the fields of those."""
    lines = pc.split_pattern(pa.array([data.removesuffix(b"\n")], pa.large_binary()), b"\n").flatten()
    lines = pc.ascii_trim_whitespace(lines.view(pa.large_string()))
    filled = pc.and_(pc.not_equal(lines, ""), pc.invert(pc.starts_with(lines, "#")))
    fields = pc.ascii_split_whitespace(lines if filled.false_count == 0 else lines.filter(filled))
    return filled.to_numpy(zero_copy_only=False), fields
