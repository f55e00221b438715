"""TREC runs (``query Q0 candidate rank score tag``) and qrels (``query 0 candidate label``)."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverfuse.io.tables import BINARY, Table
from coverfuse.io.text import ending, opening_lines, read_utf8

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
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([read_utf8(path)], pa.large_string()), "\n").flatten())
    filled = pc.and_(pc.not_equal(lines, ""), pc.invert(pc.starts_with(lines, "#")))
    fields = pc.ascii_split_whitespace(lines.filter(filled))
    table = Table(pd.DataFrame(index=np.flatnonzero(filled.to_numpy(zero_copy_only=False)) + 1), str(path))
    counts, least = pc.list_value_length(fields).to_numpy(), 3 + len(names)
    table.refuse(counts < least if "score" in names else counts != least, f"a TREC line needs {least} fields here")
    places = zip(["query", "candidate", *names], (0, 2, 3, 4), strict=False)
    return table.assign(**{name: pd.array(pc.list_element(fields, place), "str") for name, place in places})
