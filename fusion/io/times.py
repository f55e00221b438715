"""Times in a table's cells."""

import pandas as pd

from coverfuse.io.tables import Table, as_text, parse_numbers


def read_seconds(table: Table, column: str, *, separator: str) -> pd.Series:
    """Read a column of times as seconds. Each is written as ``83.5``, ``1:23.5`` or ``0:01:23.5``, or is empty.

    ``separator`` is as for ``parse_numbers``: beside commas, "1,234" is refused as ambiguous.
    """
    if table[column].dtype.kind in "fiu":
        return table[column].astype(float)
    if table[column].dtype.kind == "m":
        return table[column].dt.total_seconds()
    parts = as_text(table[column]).str.extract(r"(?s)^(?:(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?=\d))?(?P<seconds>.*)$")
    seconds, is_wrong = parse_numbers(parts["seconds"], separator)
    table.refuse(is_wrong, "is not a time in seconds", column)
    return seconds + 60 * parts["minutes"].astype(float).fillna(0) + 3600 * parts["hours"].astype(float).fillna(0)
