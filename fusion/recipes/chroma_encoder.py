"""Rebuild the bundled chroma encoder.

    python -m coverfuse.recipes.chroma_encoder SHS_CHROMA/tracks.csv WORK_FOLDER

It trains in runs of under an hour on one core, each from the one before. A killed run goes on from its last checkpoint.
"""

import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import coverfuse
from coverfuse.eval.splits import assign_folds
from coverfuse.models.folders import CARD, WEIGHTS, read_card, write_card
from coverfuse.models.hub import BUNDLED

RUNS = ((3000, 5e-3), (5000, 4e-3))  # the steps and the peak learning rate of each run


def is_reported(tracks: pd.DataFrame) -> np.ndarray:
    """Return whether each track is in the fixed fifth of the works that is never trained or tuned on."""
    return assign_folds(tracks["work"], 5, salt="report") == 0


def main(table: Path, work: Path) -> None:
    """Train on the tracks in TABLE, keep each run in the folder WORK, and bundle the last."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    tracks = coverfuse.load_tracks(table)
    tracks = tracks[~is_reported(tracks)]
    previous_run = None
    for number, (steps, learning_rate) in enumerate(RUNS):
        output = work / f"run-{number}"
        is_finished = (output / CARD).exists()
        if not is_finished:
            results = coverfuse.finetune(
                "chroma",
                tracks,
                output=output,
                steps=steps,
                learning_rate=learning_rate,
                base=previous_run,
                from_scratch=previous_run is None,
            )
            print(results)
        previous_run = output
    _bundle(output)


def _bundle(model: Path) -> None:
    """Copy a trained encoder into the package."""
    shutil.copy(model / WEIGHTS, BUNDLED / "chroma")
    card = read_card(model)
    works_by_dataset = card["trained_on"]["works"]
    (works,) = works_by_dataset.values()
    works_by_dataset["shs100k"] = works  # the data set numbers its works as SHS100K numbers its sets
    write_card(BUNDLED / "chroma", "chroma", design=card["design"], runs=card["runs"], trained_on=card["trained_on"])


if __name__ == "__main__":
    typer.run(main)
