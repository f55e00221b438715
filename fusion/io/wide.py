"""Tables with a row for each query, as a row for each pair."""

import re

import pandas as pd

from coverfuse.io.tables import Table, as_text, parse_numbers

OF_MATRIX = "_matrix"  # ends the name of a matrix's numbers
SHAPE = (
    "We need a row for each pair (query, candidate, score), a row for each query "
    "(query, candidate_1, score_1, candidate_2, ...), or a matrix with ids along its top and its left"
)
_NUMBERED = re.compile(r"(?P<before>[a-z_]*?)[_ .#-]*(?P<number>\d+)[_ .-]*(?P<after>[a-z_]*)")
_CANDIDATE = re.compile(r"(cand(idate)?|top|rank|match|result|doc|neighbou?r|nn|hit|cover|id)(_id)?")
_SCORE = re.compile(r".*?(score|similarity|sim|distance|dist)")


def lengthened(table: Table, holds: str) -> Table:
    """The pairs of a wide table, whose numbers are what it ``holds``. Any other table is returned as it is."""
    cells = _from_matrix(table, holds)
    cells = _from_numbered_columns(table) if cells is None else cells
    if cells is None:
        return table
    return Table(cells.set_axis(range(1, len(cells) + 1)), f"{table.source}, as a list of pairs", table.separator)


def _from_numbered_columns(table: Table) -> pd.DataFrame | None:
    places: dict[int, dict[str, str]] = {}
    for column in table.cells:
        if parts := _NUMBERED.fullmatch(column):
            name = f"{parts['before']}_{parts['after']}".strip("_")
            score = _SCORE.fullmatch(name)
            if score or _CANDIDATE.fullmatch(name):
                places.setdefault(int(parts["number"]), {})[column] = score[1] if score else "candidate"
    if "query" not in table or not places or any(list(own.values()).count("candidate") != 1 for own in places.values()):
        return None
    shared = list(table.cells.columns.intersection(["query", "work", "dataset"]))
    ranks = [table.cells[[*shared, *own]].rename(columns=own).assign(rank=rank) for rank, own in sorted(places.items())]
    return pd.concat(ranks).dropna(subset="candidate").sort_index(kind="stable")


def _from_matrix(table: Table, holds: str) -> pd.DataFrame | None:
    written = table.as_written
    if written is None or written.shape[1] < 3:
        return None
    written = written.dropna(how="all")
    is_total = written.iloc[:, 0].astype("str").str.lower() == "total"
    written = written.loc[~is_total, [str(name).lower() != "total" for name in written]]
    corner, queries, candidates = str(written.columns[0]), as_text(written.iloc[:, 0]), written.columns[1:].map(str)
    if corner.strip() and not corner.startswith("Unnamed") and not queries.isin(candidates.str.strip()).any():
        return None
    values = pd.Series(written.iloc[:, 1:].to_numpy().ravel())
    if parse_numbers(values, table.separator)[1].mean() > 0.5:
        return None
    # Only the file's name can say whether these are distances.
    name = (
        holds if holds == "label" else re.sub(r"\W+", "_", table.source.replace("\\", "/").split("/")[-1].split(".")[0])
    )
    cells = {"query": queries.repeat(len(candidates)).array, "candidate": list(candidates) * len(queries)}
    return pd.DataFrame(cells | {name if name == "label" else name + OF_MATRIX: values}).dropna()
