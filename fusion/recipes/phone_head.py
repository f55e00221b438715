"""Rebuild the bundled phone head.

    python -m coverfuse.recipes.phone_head JAMENDO_FOLDER KARAOKE_FOLDER TALK_FOLDER SOUNDFONT WORK_FOLDER

Needs the ``recipes`` extra, FluidSynth, a General MIDI soundfont, and a folder with some long recordings of speech.
The model's card says which were ours. A killed run goes on from where it was.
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

CLIPS, SPOKEN, STEPS = 800, 160, 1200


def main(jamendo: Path, karaoke: Path, talk: Path, soundfont: Path, work: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    songs, output = SingingSet(jamendo, karaoke, talk, soundfont, work / "clips"), work / "head"
    lines = songs.write(CLIPS, SPOKEN)
    print(coverfuse.finetune("phonemes", lines, output=output, steps=STEPS, minutes=600, from_scratch=True).to_string())
    bundled, card = BUNDLED / "phones-base", read_card(output)
    shutil.copy(output / WEIGHTS, bundled)
    # The clips exist nowhere else, so the record is of the real songs behind them.
    real = pd.concat(songs.lines[name][:1] for name in (*songs.audio, *songs.tuning))
    facts = {name: card[name] for name in ("whisper", "encoder", "design")}
    write_card(bundled, "phonemes", **facts, trained_on=training_record(real, ["audio"], Store()))


if __name__ == "__main__":
    typer.run(main)
