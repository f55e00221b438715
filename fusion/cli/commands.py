"""The commands. Nothing heavy is imported until one of them runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Exit, Option, Typer

import coverfuse
from coverfuse.cli import finetune
from coverfuse.cli import options as o
from coverfuse.cli.printing import show_results, show_verdict

T = TypeVar("T")
app = Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.add_typer(finetune.app, name="finetune")


def _call(function: Callable[..., T], arguments: dict[str, Any]) -> T:
    """With a command's arguments, less those that only choose how it prints."""
    own = {name: value for name, value in arguments.items() if name not in ("options", "json")}
    return function(**own, **arguments["options"])


def _show_version(asked: bool) -> None:
    if asked:
        print(f"coverfuse {coverfuse.__version__}")
        raise Exit


@app.callback()
def _(version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False) -> None:
    """Find cover songs by late fusion of audio, phonemes, lyrics and metadata."""


@app.command()
@o.takes("whisper", "store", "device", "jobs")
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to work in.")] = Path("coverfuse-demo"),
    **options: Any,
) -> None:
    """Make a small synthetic set of songs, train on it, and print the ablation."""
    show_results(coverfuse.demo(output, **options))


@app.command()
@o.takes(*o.TRACK_OPTIONS)
def extract(
    tracks: o.Tracks,
    output: Annotated[Path | None, Option("--output", "-o", help="A table of the lyrics and phones.")] = None,
    **options: Any,
) -> None:
    """Compute and store what the modalities need of each track."""
    table = coverfuse.extract(tracks, output=output, **options)
    counts = (f"{name.removeprefix('has_')} {count}" for name, count in table.filter(like="has_").sum().items())
    print(f"{len(table)} tracks: {', '.join(counts)}; {table['error'].notna().sum()} skipped")


@app.command()
@o.takes(*o.TRACK_OPTIONS)
def index(tracks: o.Tracks, output: o.Folder, **options: Any) -> None:
    """Index a catalogue for quick queries, or add tracks to its index."""
    counts = coverfuse.index(tracks, output=output, **options)["status"].value_counts()
    print(", ".join(f"{count} {status}" for status, count in counts.items()))


@app.command()
@o.takes(*o.EVERY_OPTION)
def rank(
    tracks: o.Tracks,
    output: o.Run,
    queries: o.Queries = None,
    ranker: o.Ranker = None,
    top: o.Top = "100",
    subset: o.Subset = None,
    precision: Annotated[float | None, Option(help="Keep only pairs that are sure enough for this precision.")] = None,
    explain: o.Explain = False,
    **options: Any,
) -> None:
    """Rank the tracks as covers of each query, or of each other."""
    _call(coverfuse.rank, locals())


@app.command()
@o.takes(*o.EVERY_OPTION)
def rerank(
    candidates: Annotated[Path, Argument(metavar="CANDIDATES", help="Another system's lists, matrix or embeddings.")],
    output: o.Run,
    tracks: o.TracksOption = None,
    queries: o.Queries = None,
    ranker: o.Ranker = None,
    top: o.Top = "all",
    explain: o.Explain = False,
    **options: Any,
) -> None:
    """Rank exactly the pairs that another system listed."""
    _call(coverfuse.rerank, locals())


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
    **options: Any,
) -> None:
    """Train a ranker, and compare it with simpler methods on held-out works."""
    ranker = _call(coverfuse.train, locals())
    show_results(ranker.report_)
    shares = (f"{name} {share:.0%}" for name, share in ranker.feature_importances_[:8].items())
    print(f"The features that matter most: {', '.join(shares)}.")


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
    show_results(_call(coverfuse.evaluate, locals()), metrics or (), k, as_json=json)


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
    show_results(_call(coverfuse.ablate, locals()), metrics or (), as_json=json)


@app.command()
@o.takes(*o.MODEL_OPTIONS)
def compare(file_a: Path, file_b: Path, ranker: o.Ranker = None, **options: Any) -> None:
    """Say whether two audio files are versions of one song, and why."""
    show_verdict(coverfuse.compare(file_a, file_b, ranker=ranker, **options))
