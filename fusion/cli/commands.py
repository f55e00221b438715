"""The commands. Nothing heavy is imported until one of them runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import coverfuse
from coverfuse.cli import finetune, printing
from coverfuse.cli import options as o
from coverfuse.errors import UnreadableQueriesError

app = Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.add_typer(finetune.app, name="finetune")


def _answer(
    function: Callable[..., Any], given: dict[str, Any], show: Callable[..., None], *, always: bool = True
) -> None:
    """Call a ``function`` with a command's arguments, and print its result: ``always``, or if it has no output."""
    arguments = {name: value for name, value in given.items() if name not in ("options", "json")} | given["options"]
    try:
        result = function(**arguments)
    except UnreadableQueriesError as error:
        if given["json"]:
            printing.show_unreadable_json(error.causes, "id" if function is coverfuse.group else "query")
        raise
    if given["json"]:
        printing.show_json(getattr(result, "report_", result))
    elif always or arguments["output"] is None:
        show(result, arguments)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"coverfuse {coverfuse.__version__}")
        raise Exit


@app.callback()
def _(version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False) -> None:
    """Find cover songs by late fusion of audio, melody, phonemes, lyrics and metadata."""


@app.command()
@o.takes("whisper", "store", "device", "jobs")
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to work in.")] = Path("coverfuse-demo"),
    **options: Any,
) -> None:
    """Sing a few synthetic songs, and show a search, a verdict and an ablation."""
    results = coverfuse.demo(output, **options)
    search = {"tracks": output / "tracks.csv", "queries": output / "medley.flac"}
    pair, page = (output / "audio/03.flac", output / "audio/05.flac"), output / "evidence.html"
    lines, verdict = coverfuse.scan(**search, **options), coverfuse.compare(*pair, output=page, **options)  # type: ignore[arg-type]
    print(f"\n$ coverfuse scan {search['tracks']} --queries {search['queries']}")
    printing.show_lines(lines, search)
    print(f"\n$ coverfuse compare {pair[0]} {pair[1]} -o {page}")
    printing.show_verdict(verdict, {})
    print(f"\n$ coverfuse ablate {search['tracks']} -o {output / 'report.html'}   # in short")
    printing.show_results(results[results["name"].str.fullmatch(r"all|\w+ alone")], {"metrics": ["map,interval,mr1"]})


@app.command()
@o.takes(*o.TRACK_OPTIONS)
def extract(
    tracks: o.Tracks,
    output: Annotated[Path | None, Option("--output", "-o", help="A table of the lyrics and phones.")] = None,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Compute and store what the modalities need of each track."""
    _answer(coverfuse.extract, locals(), printing.show_extracted)


@app.command()
@o.takes(*o.TRACK_OPTIONS)
def index(
    output: o.Folder,
    tracks: o.MaybeTracks = None,
    remove: Annotated[
        Path | None, Option(metavar="IDS", help="A table whose `id` column names tracks to delete.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Let other recordings take the ids that are there.")] = False,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Index a catalogue for quick queries; add, edit or remove tracks; or check an index."""
    _answer(coverfuse.index, locals(), printing.show_statuses)


@app.command()
@o.takes(*o.EVERY_OPTION)
def rank(
    tracks: o.Tracks,
    output: o.Run = None,
    queries: o.Queries = None,
    ranker: o.Ranker = None,
    top: o.Top = "100",
    subset: o.Subset = None,
    precision: Annotated[float | None, Option(help="Keep only pairs that are sure enough for this precision.")] = None,
    explain: o.Explain = False,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Rank the tracks as covers of each query, or of each other."""
    _answer(coverfuse.rank, locals(), printing.show_covers, always=False)


@app.command()
@o.takes(*o.EVERY_OPTION)
def rerank(
    candidates: Annotated[Path, Argument(metavar="CANDIDATES", help="Another system's lists, matrix or embeddings.")],
    output: o.Run = None,
    tracks: o.TracksOption = None,
    queries: o.Queries = None,
    ranker: o.Ranker = None,
    top: o.Top = "all",
    explain: o.Explain = False,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Rank exactly the pairs that another system listed."""
    _answer(coverfuse.rerank, locals(), printing.show_covers, always=False)


@app.command()
@o.takes(*o.EVERY_OPTION)
def train(
    output: o.Folder,
    tracks: o.MaybeTracks = None,
    candidates: o.Candidates = None,
    subset: o.Subset = None,
    relevant_from: o.RelevantFrom = None,
    measure: Annotated[str, Option(help="What stopping and search watch: map or ndcg.")] = "map",
    search: Annotated[bool, Option("--search", help="Try a few tree sizes and learning rates.")] = False,
    folds: o.Folds = 5,
    seed: o.Seed = 0,
    include_seen: o.IncludeSeen = False,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Train a ranker, and compare it with simpler methods on held-out works."""
    _answer(coverfuse.train, locals(), printing.show_ranker)


@app.command()
@o.takes("columns", "compare_by", "distance", "similarity")
def evaluate(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Later runs are tested against the first.")],
    tracks: o.TracksOption = None,
    queries: o.Queries = None,
    qrels: Annotated[Path | None, Option(help="Labelled pairs, in place of the tracks' works.")] = None,
    subset: o.Subset = None,
    relevant_from: o.RelevantFrom = None,
    by: o.By = None,
    k: Annotated[int, Option("--k", min=1, help="The depth of recall.")] = 100,
    threshold: Annotated[
        float | None, Option(help="Add precision, recall and false alarms at this probability, or else score.")
    ] = None,
    own_queries: Annotated[bool, Option("--own-queries", help="Do not count 0 for a query that a run lacks.")] = False,
    include_seen: o.IncludeSeen = False,
    metrics: o.Metrics = None,
    per_query: o.PerQuery = False,
    seed: o.Seed = 0,
    output: o.Reports = None,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Measure runs on the same queries: MAP, MR1, NAR, precision, recall and nDCG."""
    _answer(coverfuse.evaluate, locals(), printing.show_results)


@app.command()
@o.takes(*o.EVERY_OPTION)
def ablate(
    tracks: o.MaybeTracks = None,
    candidates: o.Candidates = None,
    subset: o.Subset = None,
    relevant_from: o.RelevantFrom = None,
    features: Annotated[bool, Option("--features", help="Also measure each feature, and its importance.")] = False,
    by: o.By = None,
    folds: o.Folds = 5,
    seed: o.Seed = 0,
    include_seen: o.IncludeSeen = False,
    rows: Annotated[list[str] | None, Option(metavar="A,B", help="The rows to keep, by name or by kind.")] = None,
    metrics: o.Metrics = None,
    per_query: o.PerQuery = False,
    output: o.Reports = None,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Cross-validate a ranker for every subset of the modalities."""
    _answer(coverfuse.ablate, locals(), printing.show_results)


@app.command()
@o.takes(*o.MODEL_OPTIONS)
def compare(
    first: Annotated[Path, Argument(metavar="A", help="An audio file.")],
    second: Annotated[Path, Argument(metavar="B", help="Another.")],
    ranker: o.Ranker = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A page of the evidence: .html.")] = None,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Say whether two audio files are versions of one song, and why."""
    _answer(coverfuse.compare, locals(), printing.show_verdict)


@app.command()
@o.takes(*o.TRACK_OPTIONS)
def scan(
    tracks: o.Tracks,
    queries: Annotated[Path, Option(metavar="RECORDINGS", help="A file, a folder or a table of recordings to scan.")],
    ranker: o.Ranker = None,
    output: o.Answer = None,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Find the tracks' works in a live set, medley, broadcast or video, and say when."""
    _answer(coverfuse.scan, locals(), printing.show_lines, always=False)


@app.command()
@o.takes(*o.TRACK_OPTIONS)
def group(
    tracks: o.Tracks, ranker: o.Ranker = None, output: o.Answer = None, json: o.Json = False, **options: Any
) -> None:
    """Sort tracks into works, and tell copies of one recording from covers."""
    _answer(coverfuse.group, locals(), printing.show_groups, always=False)


for command in (*app.registered_commands, *finetune.app.registered_commands):
    command.short_help = command.callback.__doc__  # else the list of commands cuts it off
