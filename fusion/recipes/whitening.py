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


def main(jamendo: Path) -> None:
    resources, verses = resources_for(Config()), []
    for file in sorted((jamendo / "lines").iterdir()):
        lines = pd.read_csv(file)["lyrics_line"].dropna().unique().tolist()
        verses += [" ".join(lines[start : start + 6]) for start in range(0, len(lines), 3)]
    meanings, speech = np.array(sentence_vectors(resources, SENTENCE_MODEL, verses)), speech_models(resources)
    whitenings = {
        MEANING: fit_whitening(meanings, 1),
        encoder_fingerprint(speech.whisper, resources.cache): calibrate(speech),
    }
    save_file(whitenings, BUNDLED / WHITENING / WEIGHTS)
    write_card(BUNDLED / WHITENING, WHITENING)


if __name__ == "__main__":
    typer.run(main)
