"""Fit the weights by which a MIDI file's lead is guessed, on files whose lyrics or track names mark it.

python -m coverfuse.recipes.melody_lead LAKH_CLONE DATA_FOLDER
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import typer
from scipy import optimize, special

from coverfuse.errors import UnreadableFileError
from coverfuse.eval.splits import assign_folds
from coverfuse.features.midi.lead import marked_part, melodic_parts, part_features
from coverfuse.features.midi.score import Score, read_score


def lakh_scores(clone: Path, data: Path) -> Iterator[tuple[str, Path, Score]]:
    """The song, path and score of each readable file of the songs that are in none of our test sets."""
    allowed = set((data / "lakh-allowed.txt").read_text(encoding="utf-8").splitlines())
    for path in sorted((clone / "midi" / "clean_midi").glob("*/*.mid")):
        song = path.parent.name + "/" + re.sub(r"\.\d+$", "", path.stem)
        if song in allowed:
            with contextlib.suppress(UnreadableFileError):
                yield song, path, read_score(path)


def main(lakh: Path, data: Path) -> None:
    songs, descriptions, answers = [], [], []
    for song, _, score in lakh_scores(lakh, data):
        parts = melodic_parts(score)
        if len(parts) > 1 and (answer := marked_part(score, parts)) is not None:
            songs.append(song)
            descriptions.append(part_features(score, parts))
            answers.append(answer)
    features = np.zeros((len(songs), max(map(len, descriptions)), descriptions[0].shape[1]))
    padding = np.full(features.shape[:2], -np.inf)
    for file, description in enumerate(descriptions):
        features[file, : len(description)] = description
        padding[file, : len(description)] = 0
    is_lead = np.eye(features.shape[1])[answers]
    held_out = assign_folds(songs, 5, salt="lead") == 0

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        shares = special.softmax(features @ weights + padding, axis=1)
        errors = (shares - is_lead)[~held_out]
        gradient = np.tensordot(errors, features[~held_out], 2)
        return -np.log((shares * is_lead).sum(1)[~held_out]).sum(), gradient

    weights = optimize.minimize(loss, np.zeros(features.shape[2]), jac=True).x.round(2)
    is_right = (features @ weights + padding).argmax(1) == answers
    print(f"WEIGHTS = {weights.tolist()}\nRight in {is_right[held_out].mean():.0%} of {held_out.sum()} held-out files")


if __name__ == "__main__":
    typer.run(main)
