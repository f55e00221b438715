"""Rebuild the bundled chroma encoder.

    python -m coverfuse.recipes.chroma_encoder SHS_CHROMA/tracks.csv WORK_FOLDER

A killed run goes on from its last checkpoint.
"""

import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import coverfuse
from coverfuse.eval.splits import assign_folds
from coverfuse.models.folders import WEIGHTS, read_card, write_card
from coverfuse.models.hub import BUNDLED

STEPS = 5000


def is_reported(tracks: pd.DataFrame) -> np.ndarray:
    """The fixed fifth of the works that is never trained or tuned on."""
    return assign_folds(tracks["work"], 5, salt="report") == 0


def main(table: Path, work: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    tracks = coverfuse.load_tracks(table)
    print(coverfuse.finetune("chroma", tracks[~is_reported(tracks)], output=work, steps=STEPS, from_scratch=True))
    shutil.copy(work / WEIGHTS, BUNDLED / "chroma")
    record = read_card(work)["trained_on"]
    (works,) = record["works"].values()
    record["works"]["shs100k"] = works  # its works are numbered as SHS100K's sets are
    write_card(BUNDLED / "chroma", "chroma", trained_on=record)


if __name__ == "__main__":
    typer.run(main)
