"""``coverfuse finetune``: one subcommand for each kind of model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import coverfuse
from coverfuse.cli import options as shared
from coverfuse.cli.printing import show_table

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Train a network on your own data.")
Steps = Annotated[int, Option(min=1, help="Training steps.")]
Epochs = Annotated[int, Option(min=1, help="The most epochs; the best is kept.")]
Base = Annotated[str | None, Option(help="The Hugging Face name or the folder of the model to start from.")]
Titles = Annotated[Path, Argument(metavar="DATA", help="Tracks with works, or labelled pairs of titles.")]
Exclude = Annotated[
    list[Path] | None, Option(help="Tracks or pairs that you will report on: their songs are not trained on.")
]


@app.command()
@shared.takes("whisper", "recogniser", "store", "device")
def phonemes(
    data: Annotated[
        Path, Argument(metavar="LYRICS", help="JamendoLyrics, a folder with LRC files, or a table of lines.")
    ],
    output: shared.Folder,
    steps: Steps = 2000,
    minutes: Annotated[float, Option(min=1, help="The most audio for each language.")] = 300,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Do not start from the bundled head.")] = False,
    **options: Any,
) -> None:
    """Train the phone head, or with --recogniser a wav2vec2 or XLS-R, on audio with line-timed lyrics."""
    options |= {"steps": steps, "minutes": minutes, "from_scratch": from_scratch}
    show_table(coverfuse.finetune("phonemes", data, output=output, **options))


@app.command()
@shared.takes("store", "device", "jobs")
def chroma(
    tracks: shared.Tracks,
    output: shared.Folder,
    steps: Steps = 1000,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Do not start from the bundled encoder.")] = False,
    base: Annotated[Path | None, Option(help="Start from this earlier run's folder.")] = None,
    learning_rate: Annotated[float | None, Option(min=0, help="Default: 0.001, or 0.005 from scratch.")] = None,
    **options: Any,
) -> None:
    """Train the chroma encoder on tracks with works and audio or chroma."""
    options |= {"steps": steps, "from_scratch": from_scratch, "base": base, "learning_rate": learning_rate}
    show_table(coverfuse.finetune("chroma", tracks, output=output, **options))


@app.command()
@shared.takes("whisper", "store", "device", "jobs")
def xcover(
    tracks: shared.Tracks,
    output: shared.Folder,
    steps: Steps = 20000,
    branches: Annotated[str, Option(help="cqt, whisper or both.")] = "both",
    width: Annotated[int, Option(min=4, help="Channels of the ResNet's first stage.")] = 64,
    downsample: Annotated[int, Option(min=1, max=200, help="How many CQT frames are averaged into one.")] = 20,
    top_k: Annotated[int | None, Option(min=1, help="Keep only this many works in the softmax.")] = None,
    **options: Any,
) -> None:
    """Train X-Cover (Du et al. 2024) on tracks with works and audio. It wants a GPU."""
    options |= {"steps": steps, "branches": branches, "width": width, "downsample": downsample, "top_k": top_k}
    show_table(coverfuse.finetune("xcover", tracks, output=output, **options))


@app.command()
@shared.takes("store", "device")
def titles(
    data: Titles, output: shared.Folder, epochs: Epochs = 3, base: Base = None, exclude: Exclude = None, **options: Any
) -> None:
    """Train the sentence model that compares titles."""
    show_table(coverfuse.finetune("titles", data, output=output, epochs=epochs, base=base, exclude=exclude, **options))


@app.command()
@shared.takes("store", "device")
def pairs(
    data: Titles, output: shared.Folder, epochs: Epochs = 3, base: Base = None, exclude: Exclude = None, **options: Any
) -> None:
    """Train a Ditto-style cross-encoder that reads two tracks' metadata together."""
    show_table(coverfuse.finetune("pairs", data, output=output, epochs=epochs, base=base, exclude=exclude, **options))


@app.command()
@shared.takes("whisper", "store", "device", "jobs")
def lyrics(
    tracks: shared.Tracks, output: shared.Folder, epochs: Epochs = 50, folds: shared.Folds = 5, **options: Any
) -> None:
    """Train a head for lyrics on the frozen sentence model, and measure it beside its baselines."""
    show_table(coverfuse.finetune("lyrics", tracks, output=output, epochs=epochs, folds=folds, **options))
