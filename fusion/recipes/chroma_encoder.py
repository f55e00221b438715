"""Rebuild the bundled chroma encoder.

    python -m coverfuse.recipes.chroma_encoder SHS_CHROMA/tracks.csv WORK_FOLDER

It trains in runs of under an hour on one core, each from the one before. A killed run goes on from its last checkpoint.
"""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import coverfuse
from coverfuse.eval.splits import assign_folds
from coverfuse.models.folders import CARD, WEIGHTS, read_card, write_card
from coverfuse.models.hub import BUNDLED

RUNS = ((3000, 5e-3), (5000, 4e-3))  # steps and learning rate


def is_reported(tracks: pd.DataFrame) -> np.ndarray:
    """The fixed fifth of the works that is never trained or tuned on."""
    return assign_folds(tracks["work"], 5, salt="report") == 0


def main(table: Path, work: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    tracks = coverfuse.load_tracks(table)
    tracks, base = tracks[~is_reported(tracks)], None
    for number, (steps, rate) in enumerate(RUNS):
        output = work / f"run-{number}"
        if not (output / CARD).exists():
            options: dict[str, Any] = {"steps": steps, "learning_rate": rate, "base": base, "from_scratch": not base}
            print(coverfuse.finetune("chroma", tracks, output=output, **options))
        base = output
    shutil.copy(output / WEIGHTS, BUNDLED / "chroma")
    card = read_card(output)
    (works,) = card["trained_on"]["works"].values()
    card["trained_on"]["works"]["shs100k"] = works  # its works are numbered as SHS100K's sets are
    write_card(BUNDLED / "chroma", "chroma", **{name: card[name] for name in ("design", "runs", "trained_on")})


if __name__ == "__main__":
    typer.run(main)
