"""Conversion of wide tables, which have a row for each query, to long ones, which have a row for each pair."""

import re

import pandas as pd

from coverfuse.io.tables import Table, as_text, parse_numbers

MATRIX_SUFFIX = "_matrix"  # ends the name of the score column that is made from a matrix
LAYOUT_ADVICE = (  # ends the error for a table in none of these layouts
    "We need a row for each pair (query, candidate, score), a row for each query "
    "(query, candidate_1, score_1, candidate_2, ...), or a matrix with ids along its top and its left"
)
# A column's name with a rank in it, such as "candidate_1" or "top3_score".
_NUMBERED_NAME = re.compile(r"(?P<before>[a-z_]*?)[_ .#-]*(?P<rank>\d+)[_ .-]*(?P<after>[a-z_]*)")
# What is left of such a name without the rank, for a column of candidates and for one of scores.
_CANDIDATE_NAME = re.compile(r"(cand(idate)?|top|rank|match|result|doc|neighbou?r|nn|hit|cover|id)(_id)?")
_SCORE_NAME = re.compile(r".*?(?P<kind>score|similarity|sim|distance|dist)")


def to_long_format(table: Table, holds: str) -> Table:
    """Convert a wide table to one with a row for each pair. Any other table is returned as it is.

    ``holds`` says what the numbers of a matrix are: "score" or "label".
    """
    cells = _pairs_from_matrix(table, holds)
    if cells is None:
        cells = _pairs_from_numbered_columns(table)
    if cells is None:
        return table
    return Table(cells.set_axis(range(1, len(cells) + 1)), f"{table.source}, as a list of pairs", table.separator)


def _pairs_from_numbered_columns(table: Table) -> pd.DataFrame | None:
    """List the pairs of a table like ``query, candidate_1, score_1, candidate_2, ...``. Return None for any other."""
    renames_by_rank = _numbered_columns(table)
    if "query" not in table or not renames_by_rank:
        return None
    candidates_per_rank = [list(renames.values()).count("candidate") for renames in renames_by_rank.values()]
    if any(count != 1 for count in candidates_per_rank):
        return None

    query_columns = list(table.cells.columns.intersection(["query", "work", "dataset"]))
    pairs_by_rank = []
    for rank, renames in sorted(renames_by_rank.items()):
        pairs = table.cells[[*query_columns, *renames]].rename(columns=renames)
        pairs_by_rank.append(pairs.assign(rank=rank))
    return pd.concat(pairs_by_rank).dropna(subset="candidate").sort_index(kind="stable")


def _numbered_columns(table: Table) -> dict[int, dict[str, str]]:
    """Find the candidate and score columns of each rank, as ``{rank: {column: its name in a long table}}``."""
    renames_by_rank: dict[int, dict[str, str]] = {}
    for column in table.cells:
        numbered = _NUMBERED_NAME.fullmatch(column)
        if not numbered:
            continue
        name = f"{numbered['before']}_{numbered['after']}".strip("_")
        score = _SCORE_NAME.fullmatch(name)
        if score or _CANDIDATE_NAME.fullmatch(name):
            renames = renames_by_rank.setdefault(int(numbered["rank"]), {})
            renames[column] = score["kind"] if score else "candidate"
    return renames_by_rank


def _pairs_from_matrix(table: Table, holds: str) -> pd.DataFrame | None:
    """List the pairs of a matrix with queries down its left and candidates along its top. Return None for any other."""
    if table.as_written is None or table.as_written.shape[1] < 3:
        return None
    matrix = _drop_totals(table.as_written.dropna(how="all"))
    corner = str(matrix.columns[0])
    queries = as_text(matrix.iloc[:, 0])
    candidates = matrix.columns[1:].map(str)

    # A matrix has an empty corner, or else some id that is both on its left and along its top.
    has_named_corner = corner.strip() and not corner.startswith("Unnamed")
    if has_named_corner and not queries.isin(candidates.str.strip()).any():
        return None
    values = pd.Series(matrix.iloc[:, 1:].to_numpy().ravel())
    _, is_not_number = parse_numbers(values, table.separator)
    if is_not_number.mean() > 0.5:
        return None

    cells = {
        "query": queries.repeat(len(candidates)).array,
        "candidate": list(candidates) * len(queries),
        _value_column_name(table.source, holds): values,
    }
    return pd.DataFrame(cells).dropna()


def _drop_totals(matrix: pd.DataFrame) -> pd.DataFrame:
    """Drop the row and the column called "Total", which a spreadsheet's pivot table adds."""
    is_total_row = matrix.iloc[:, 0].astype("str").str.lower() == "total"
    keep_column = [str(name).lower() != "total" for name in matrix]
    return matrix.loc[~is_total_row, keep_column]


def _value_column_name(source: str, holds: str) -> str:
    """Name the column for a matrix's numbers after its file, since only that can say whether they are distances."""
    file_name = source.replace("\\", "/").split("/")[-1]
    stem = re.sub(r"\W+", "_", file_name.split(".")[0])
    if holds == "label" or stem == "label":
        return "label"
    return stem + MATRIX_SUFFIX
