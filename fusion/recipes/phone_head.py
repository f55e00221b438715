"""Rebuild the bundled phone head.

    python -m coverfuse.recipes.phone_head JAMENDO_FOLDER KARAOKE_FOLDER TALK_FOLDER SOUNDFONT WORK_FOLDER

Needs the ``recipes`` extra, FluidSynth, a General MIDI soundfont, and a folder with some long recordings of speech.
The model's card says which ones were used. A killed run goes on from where it was.
"""

import logging
import shutil
from pathlib import Path

import pandas as pd
import typer

import coverfuse
from coverfuse.data.provenance import training_record
from coverfuse.models.folders import WEIGHTS, read_card, write_card
from coverfuse.models.hub import BUNDLED
from coverfuse.recipes.singing_set import SingingSet
from coverfuse.runtime.store import Store

TRAINING_CLIPS = 800
SPOKEN_CLIPS = 160  # more clips, of talk whose words are known
STEPS = 1200
MINUTES_PER_LANGUAGE = 600  # the cap on training audio


def main(jamendo: Path, karaoke: Path, talk: Path, soundfont: Path, work: Path) -> None:
    """Write the training clips into the folder WORK, train a head on them, and bundle it."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    singing_set = SingingSet(jamendo, karaoke, talk, soundfont, work / "clips")
    lines = singing_set.write(TRAINING_CLIPS, SPOKEN_CLIPS)
    output = work / "head"
    results = coverfuse.finetune(
        "phonemes", lines, output=output, steps=STEPS, minutes=MINUTES_PER_LANGUAGE, from_scratch=True
    )
    print(results.to_string())
    _bundle(output, singing_set)


def _bundle(model: Path, singing_set: SingingSet) -> None:
    """Copy a trained head into the package. The clips exist nowhere else, so its record is of the real songs."""
    bundled = BUNDLED / "phones-base"
    card = read_card(model)
    shutil.copy(model / WEIGHTS, bundled)
    song_names = [*singing_set.training_audio, *singing_set.validation_songs]
    real_songs = pd.concat(singing_set.lines[name].head(1) for name in song_names)
    write_card(
        bundled,
        "phonemes",
        whisper=card["whisper"],
        encoder=card["encoder"],
        design=card["design"],
        trained_on=training_record(real_songs, ["audio"], Store()),
    )


if __name__ == "__main__":
    typer.run(main)
