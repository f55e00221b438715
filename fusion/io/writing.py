"""Writing runs and tables. The format follows the file's ending."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from coverfuse.errors import InputError
from coverfuse.eval.presentation import readable
from coverfuse.io.atomic import replacing
from coverfuse.io.tables import FORMULA, as_path

Writer = Callable[[pd.DataFrame, Path], object]


def check_output(path: str | Path | None, endings: Collection[str], *inputs: object) -> None:
    """Refuse, before the work starts, an output that cannot be written or would overwrite an input."""
    if path is None:
        return
    path = Path(path).expanduser()
    if path.suffix.lower() not in endings or path.is_dir():
        raise InputError(f"{path}: the output must be a file ending in one of {', '.join(endings)}")
    if any(source and source.resolve() == path.resolve() for source in map(as_path, inputs)):
        raise InputError(f"{path} is also an input: choose another output")


def write(table: pd.DataFrame, path: str | Path | None, endings: dict[str, Writer]) -> None:
    if path is not None:
        with replacing(Path(path).expanduser()) as temporary:
            endings[temporary.suffix.lower()](table, temporary)


def _delimited(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which our readers take off."""
    texts = [column for column in table if table[column].dtype.kind == "O"]
    guarded = {c: table[c].astype("str").str.replace(f"^({FORMULA})", r"'\1", regex=True) for c in texts}
    options = pyarrow.csv.WriteOptions(delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    pyarrow.csv.write_csv(pa.Table.from_pandas(table.assign(**guarded), preserve_index=False), path, options)


def _trec(run: pd.DataFrame, path: Path) -> None:
    for ids in (run["query"], run["candidate"]):
        if (spaced := ids.str.contains(r"\s")).any():
            raise InputError(f"TREC files cannot hold an id with a space, such as {ids[spaced].iloc[0]!r}: use .csv")
    lines = run["query"] + " Q0 " + run["candidate"] + " " + run["rank"].astype(str) + " " + run["score"].astype(str)
    path.write_text((lines + " coverfuse\n").str.cat(), encoding="utf-8")


def _mirex(run: pd.DataFrame, path: Path) -> None:
    """Distances are the best score less each score. A pair that the run lacks is the most distant."""
    codes, names = pd.factorize(pd.concat([run["query"], run["candidate"]]), sort=True)
    queries, candidates = np.split(codes, 2)
    distances = 1 + run["score"].max() - run["score"].to_numpy(float)
    with path.open("w", encoding="utf-8") as file:
        file.write("coverfuse\n")
        file.writelines(f"{index}\t{name}\n" for index, name in enumerate(names, 1))
        file.write("\t".join(["Q/R", *map(str, range(1, len(names) + 1))]) + "\n")
        farthest = distances.max() + 1
        for query, pairs in pd.Series(queries).groupby(queries).indices.items():
            row = np.full(len(names), farthest)
            row[query], row[candidates[pairs]] = 0, distances[pairs]
            file.write("\t".join([str(query + 1), *map("{:.9g}".format, row)]) + "\n")


def _markdown(table: pd.DataFrame, path: Path) -> None:
    cells = readable(table).replace(r"([\\`*_\[\]<>|])", r"\\\1", regex=True)
    path.write_text(cells.to_markdown(index=False, disable_numparse=True) + "\n", encoding="utf-8")


def json_lines(table: pd.DataFrame) -> str:
    return str(table.to_json(orient="records", lines=True, force_ascii=False, double_precision=15))


_DATA: dict[str, Writer] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".parquet": lambda table, path: table.to_parquet(path, index=False),
    ".jsonl": lambda table, path: path.write_text(json_lines(table), encoding="utf-8"),
}
TRACKS = _DATA
RUNS: dict[str, Writer] = {**_DATA, ".trec": _trec, ".run": _trec, ".mirex": _mirex}
REPORTS: dict[str, Writer] = {
    **_DATA,
    ".json": lambda table, path: table.to_json(path, orient="records", indent=1, force_ascii=False),
    ".md": _markdown,
    ".tex": lambda table, path: readable(table).to_latex(path, index=False, escape=True),
}
