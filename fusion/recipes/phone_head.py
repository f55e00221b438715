"""Rebuild the bundled phone head.

    python -m coverfuse.recipes.phone_head JAMENDO_FOLDER SOUNDFONT WORK_FOLDER

Needs the ``recipes`` extra, FluidSynth, and a General MIDI soundfont (ours was FluidR3_GM.sf2). A killed
run goes on from where it was.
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
from coverfuse.recipes.singing_set import REPORTING_SONGS, TRAINING_SONGS, TUNING_SONGS, SingingSet
from coverfuse.runtime.store import Store

CLIPS, STEPS = 1000, 1600


def main(jamendo: Path, soundfont: Path, work: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    songs = SingingSet(jamendo, soundfont, work / "clips")
    lines = pd.concat([songs.write(CLIPS), *(songs.real_song(name, "test") for name in REPORTING_SONGS)])
    output = work / "head"
    print(coverfuse.finetune("phonemes", lines, output=output, steps=STEPS, from_scratch=True).to_string())
    bundled, card = BUNDLED / "phones-base", read_card(output)
    shutil.copy(output / WEIGHTS, bundled)
    # The clips exist nowhere else, so the record is of the real songs behind them.
    real = pd.concat(songs.real_song(name, "") for name in (*TRAINING_SONGS, *TUNING_SONGS))
    record = training_record(real.drop_duplicates("audio"), ["audio"], Store())
    write_card(bundled, "phonemes", whisper=card["whisper"], encoder=card["encoder"], trained_on=record)


if __name__ == "__main__":
    typer.run(main)
