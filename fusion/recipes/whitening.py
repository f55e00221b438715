"""Rebuild the bundled whitenings of lyric embeddings.

python -m coverfuse.recipes.whitening JAMENDO_FOLDER
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from safetensors.numpy import save_file

from coverfuse.features.lyrics.whitening import MEANING, WHITENING, calibrate, fit_whitening
from coverfuse.features.sentences import sentence_vectors
from coverfuse.features.speech.requests import encoder_fingerprint, speech_models
from coverfuse.models.folders import WEIGHTS, write_card
from coverfuse.models.hub import BUNDLED, SENTENCE_MODEL
from coverfuse.runtime.config import Config
from coverfuse.runtime.workers import resources_for

_VERSE_LINES = 6
_VERSE_HOP = 3  # lines from the start of one verse to the next, so that verses overlap by half


def main(jamendo: Path) -> None:
    """Fit a whitening for the sentence model, on the lyrics in JAMENDO, and one for Whisper, and bundle both."""
    resources = resources_for(Config())
    verse_vectors = np.array(sentence_vectors(resources, SENTENCE_MODEL, _read_verses(jamendo)))
    speech = speech_models(resources)
    whitenings = {
        MEANING: fit_whitening(verse_vectors, 1),
        encoder_fingerprint(speech.whisper, resources.cache): calibrate(speech),
    }
    save_file(whitenings, BUNDLED / WHITENING / WEIGHTS)
    write_card(BUNDLED / WHITENING, WHITENING)


def _read_verses(jamendo: Path) -> list[str]:
    """Cut the distinct lines of each song into overlapping verses."""
    verses = []
    for file in sorted((jamendo / "lines").iterdir()):
        lines = pd.read_csv(file)["lyrics_line"].dropna().unique().tolist()
        for start in range(0, len(lines), _VERSE_HOP):
            verses.append(" ".join(lines[start : start + _VERSE_LINES]))
    return verses


if __name__ == "__main__":
    typer.run(main)
