"""``demo``: the whole job on a small synthetic set."""

import logging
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

_MARK = ".coverfuse-demo"
_MEDLEY = (3, 5, 2)  # works whose versions all keep their title
_TITLES = ("{}", "Synthetic Choir - {} (Official Video)", "{} [acoustic cover]")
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
        folder: It receives the audio, ``tracks.csv``, a ``medley.flac``, the ``ranker`` and ``report.html``.
        {options}

    Returns:
        The table that ``ablate`` returns.

    Example:
        >>> coverfuse.demo("demo")
    """
    options: dict[str, Any] = {"whisper": whisper, "store": store, "device": device, "jobs": jobs}
    folder = user_path(folder)
    if folder.exists() and not (folder / _MARK).exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty: choose another folder for the demo")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    log.info("synthesising %d recordings in %s", len(SONGS) * len(_TITLES), folder)
    rows: list[dict[str, str]] = []
    for work, song in enumerate(SONGS):
        for version, title in enumerate(_TITLES):
            number = len(rows)
            # To give fusion something to do, some versions are instrumentals and some have lost their title.
            write_performance(folder / "audio" / f"{number:02}.flac", song, number, sung=(version, work % 4) != (2, 0))
            title = f"Track {number}" if (version, work % 3) == (1, 1) else title.format(song.title)
            rows.append({"id": f"{number:02}", "work": song.title, "audio": f"audio/{number:02}.flac", "title": title})
    writing.write(pd.DataFrame(rows), folder / "tracks.csv", writing.TABLES)
    medley = np.concatenate([np.tile(perform(SONGS[work], 100 + work), 2) for work in _MEDLEY])
    soundfile.write(folder / "medley.flac", medley, RATE)
    train(folder / "tracks.csv", folds=4, output=folder / "ranker", **options)
    results = ablate(folder / "tracks.csv", folds=4, output=folder / "report.html", **options)
    log.info(
        "wrote %s and %s. These songs are synthetic: their figures show only that it all runs.",
        folder / "ranker",
        folder / "report.html",
    )
    return results
