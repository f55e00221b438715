"""``demo``: train and ablate a ranker on a small synthetic collection."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from coverfuse.commands.ablate import ablate
from coverfuse.commands.train import train
from coverfuse.errors import InputError
from coverfuse.io import writing
from coverfuse.models.folders import user_path
from coverfuse.runtime.config import Folder, documents_options
from coverfuse.synthetic.performance import perform, write_performance
from coverfuse.synthetic.singer import RATE
from coverfuse.synthetic.songbook import SONGS

_MARKER_FILE = ".coverfuse-demo"  # marks a folder as the demo's, so that another run may write over it
_TITLE_FORMATS = ("{}", "Synthetic Choir - {} (Official Video)", "{} [acoustic cover]")  # one for each version
_MEDLEY_WORKS = (3, 5, 2)  # positions in SONGS, of works whose versions all keep their title
_MEDLEY_SEED = 100  # above every track's seed, so that the medley's performances are new ones
_FOLDS = 4
log = logging.getLogger(__name__)


@documents_options
def demo(
    folder: Folder = "coverfuse-demo",
    *,
    whisper: Folder | None = None,
    store: Folder | None = None,
    device: str = "auto",
    jobs: int | None = None,
) -> pd.DataFrame:
    """Synthesise three versions each of eight public-domain songs, train a ranker, and return the ablation.

    Args:
        folder: The folder to write into. It receives the audio, ``tracks.csv``, a ``medley.flac``, the ``ranker``
            and ``report.html``.
        {options}

    Returns:
        The table that ``ablate`` returns.

    Example:
        >>> coverfuse.demo("demo")
    """
    folder = user_path(folder)
    if folder.exists() and not (folder / _MARKER_FILE).exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty: choose another folder for the demo")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER_FILE).touch()

    log.info("synthesising %d recordings in %s", len(SONGS) * len(_TITLE_FORMATS), folder)
    writing.write(_synthesise_tracks(folder), folder / "tracks.csv", writing.TABLES)
    soundfile.write(folder / "medley.flac", _synthesise_medley(), RATE)

    options: dict[str, Any] = {"whisper": whisper, "store": store, "device": device, "jobs": jobs}
    train(folder / "tracks.csv", folds=_FOLDS, output=folder / "ranker", **options)
    results = ablate(folder / "tracks.csv", folds=_FOLDS, output=folder / "report.html", **options)
    log.info(
        "wrote %s and %s. These songs are synthetic: their figures show only that it all runs.",
        folder / "ranker",
        folder / "report.html",
    )
    return results


def _synthesise_tracks(folder: Path) -> pd.DataFrame:
    """Write the audio of every version of every song into ``folder``, and return their tracks table.

    To give fusion something to do, some versions are instrumentals and some have lost their title.
    """
    rows: list[dict[str, str]] = []
    for work, song in enumerate(SONGS):
        for version, title_format in enumerate(_TITLE_FORMATS):
            number = len(rows)
            is_instrumental = version == 2 and work % 4 == 0
            is_untitled = version == 1 and work % 3 == 1
            audio = f"audio/{number:02}.flac"
            write_performance(folder / audio, song, seed=number, sung=not is_instrumental)
            title = f"Track {number}" if is_untitled else title_format.format(song.title)
            rows.append({"id": f"{number:02}", "work": song.title, "audio": audio, "title": title})
    return pd.DataFrame(rows)


def _synthesise_medley() -> np.ndarray:
    """Return the audio of three songs in a row, each sung twice."""
    performances = [perform(SONGS[work], _MEDLEY_SEED + work) for work in _MEDLEY_WORKS]
    return np.concatenate([np.tile(performance, 2) for performance in performances])
