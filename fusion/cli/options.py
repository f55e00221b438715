"""Options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from coverfuse.errors import InputError
from coverfuse.models.folders import user_path

_TRACKS_HELP = "A table of tracks, a folder of audio, a known data set's folder or an index."
Tracks = Annotated[Path, Argument(metavar="TRACKS", help=_TRACKS_HELP)]
MaybeTracks = Annotated[Path | None, Argument(metavar="[TRACKS]", help=_TRACKS_HELP)]
TracksOption = Annotated[Path | None, Option(help=_TRACKS_HELP)]
Queries = Annotated[Path | None, Option(help="Tracks, or one audio file, to find the covers of.")]
Candidates = Annotated[Path | None, Option(help="Another system's lists, matrix or embeddings.")]
Run = Annotated[Path | None, Option("--output", "-o", help="The run: .csv, .tsv, .parquet, .jsonl, .trec or .mirex.")]
Answer = Annotated[Path | None, Option("--output", "-o", help="A page (.html), or .csv, .tsv, .parquet or .jsonl.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to save it in.")]
Ranker = Annotated[str | None, Option(metavar="DIR", help="A trained ranker, or 'untrained'.")]
Top = Annotated[str, Option(metavar="K|all", help="How many candidates to keep for each query.")]
Subset = Annotated[
    str | None, Option(help="A protocol: lists, originals, vocal, instrumental, distinct-titles or hard-negatives.")
]
RelevantFrom = Annotated[float | None, Option(help="The lowest graded label that means a cover.")]
Folds = Annotated[int, Option(help="Folds of works for cross-validation.")]
By = Annotated[list[str] | None, Option(metavar="COLUMN", help="Also report each value of this column.")]
IncludeSeen = Annotated[bool, Option("--include-seen", help="Keep queries whose works a model was trained on.")]
Explain = Annotated[bool, Option("--explain", help="Add each modality's share of each score.")]
Seed = Annotated[int, Option(min=0, help="Of everything that is drawn at random.")]
Metrics = Annotated[list[str] | None, Option(metavar="A,B", help="Those that tables show, such as map,mr1,nar.")]
PerQuery = Annotated[bool, Option("--per-query", help="Give a row for each system and query.")]
Reports = Annotated[
    list[Path] | None, Option("--output", "-o", help="A table (.tex, .md, .csv, .json), figure (.pdf, .svg) or .html.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]

# The options that a command can ask for with ``takes``, by their keyword in ``Config``.
_SHARED_OPTIONS: dict[str, Any] = {
    "modalities": Annotated[
        str | None, Option(metavar="A,B", help="Names or module:Class. Default: all that the tracks allow.")
    ],
    "scores": Annotated[list[str] | None, Option(metavar="NAME=FILE", help="Another system's scores.")],
    "columns": Annotated[
        list[str] | None,
        Option("--column", metavar="ROLE=NAME", help="Name a column of your tables: id, title, score, label, ..."),
    ],
    "compare_by": Annotated[
        list[str] | None,
        Option(metavar="[NAME=]METRIC:REDUCTION", help="For embeddings, such as cosine:best or sqeuclidean:pairs-10."),
    ],
    "distance": Annotated[list[str] | None, Option(metavar="NAME", help="For this score, less is more alike.")],
    "similarity": Annotated[list[str] | None, Option(metavar="NAME", help="For this score, more is more alike.")],
    "models": Annotated[list[Path] | None, Option("--model", metavar="DIR", help="A folder from `finetune`.")],
    "whisper": Annotated[str | None, Option(help="A Hugging Face name, a folder or a .pt file.")],
    "recogniser": Annotated[str | None, Option(help="A Hugging Face CTC model, in place of the phone head.")],
    "store": Annotated[Path | None, Option(help="Default: $COVERFUSE_STORE, else your cache folder.")],
    "device": Annotated[str | None, Option(help="cpu, cuda or mps. Default: the best there is.")],
    "jobs": Annotated[int | None, Option(help="Threads. Default: one for each core.")],
    "ray": Annotated[str | None, Option(metavar="ADDRESS", help="Extract and score on this Ray cluster.")],
}
EVERY_OPTION = tuple(_SHARED_OPTIONS)
# For a command that reads audio files alone, and for one that also reads a table of tracks.
MODEL_OPTIONS = ("modalities", "models", "whisper", "recogniser", "store", "device", "jobs", "ray")
TRACK_OPTIONS = ("columns", *MODEL_OPTIONS)
Command = Callable[..., None]


def takes(*names: str) -> Callable[[Command], Command]:
    """Give a command these shared options. Those that the user sets arrive in its ``**options``."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            command(**_parse_shared_options(arguments, names))

        # Typer reads a command's options from its signature, so there the shared ones take the place of ``**options``.
        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for name in names:
            annotation = _SHARED_OPTIONS[name]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _parse_shared_options(arguments: dict[str, Any], shared_names: tuple[str, ...]) -> dict[str, Any]:
    """Drop the shared options that the user did not set, and turn those of the form NAME=VALUE into dicts."""
    arguments = {name: value for name, value in arguments.items() if value is not None or name not in shared_names}
    if "columns" in arguments:
        arguments["columns"] = _parse_assignments(arguments["columns"], "--column ROLE=NAME")
    if "scores" in arguments:
        files_by_name = _parse_assignments(arguments["scores"], "--scores NAME=FILE")
        if len(files_by_name) < len(arguments["scores"]):
            raise InputError("each --scores needs a name of its own")
        arguments["scores"] = {name: user_path(files[0]) for name, files in files_by_name.items()}
    return arguments


def _parse_assignments(texts: list[str], form: str) -> dict[str, list[str]]:
    """Collect the values of NAME=VALUE texts by name. ``form`` is what an error shows as the right form."""
    values: dict[str, list[str]] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise InputError(f"{text!r} is not of the form {form}")
        values.setdefault(name, []).append(value)
    return values
