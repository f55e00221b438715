"""Checks that an installed coverfuse finds the covers among audio files. It writes in the current folder.

Synthetic songs are always ranked, as mp3, Opus and FLAC. Real recordings join them if ``COVERFUSE_DATA`` is set.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import soundfile

import coverfuse
from coverfuse.synthetic.performance import perform
from coverfuse.synthetic.songbook import SONGS

RATE = 16000
ENCODINGS = {".mp3": ("MP3", "MPEG_LAYER_III"), ".opus": ("OGG", "OPUS"), ".flac": ("FLAC", "PCM_16")}
REAL_TRACKS = ["c01", "c05", "c15", "c16"]  # of web-covers: two short recordings of each of two works
MODALITIES = ["audio", "phonemes", "lyrics"]


def write_songs(folder: Path) -> dict[str, str]:
    """Write the files under names that give nothing away, and return the work of each by its id."""
    works = {}
    for number, song in enumerate(SONGS[:2]):
        for ending, (container, codec) in ENCODINGS.items():
            seed = len(works)
            soundfile.write(folder / f"{seed}{ending}", perform(song, seed), RATE, codec, format=container)
            works[str(seed)] = f"synthetic {number}"
    if "COVERFUSE_DATA" in os.environ:
        data = Path(os.environ["COVERFUSE_DATA"], "web-covers")
        for track in pd.read_csv(data / "tracks.csv", index_col="id").loc[REAL_TRACKS].itertuples():
            name = str(len(works))
            shutil.copyfile(data / track.audio, folder / f"{name}.opus")
            works[name] = track.work
    return works


def faults_in(run: pd.DataFrame, works: dict[str, str]) -> list[str]:
    """List the tracks whose best candidate is no cover of them, and the modalities that scored no pair."""
    best = run.sort_values("score").groupby("query")["candidate"].last()
    faults = [
        f"track {track}, of {work}, has {best.get(track)} as its best candidate"
        for track, work in works.items()
        if works.get(best.get(track)) != work
    ]
    for modality in MODALITIES:
        if run.filter(regex=rf"^{modality}\.").isna().all(axis=None):
            faults.append(f"{modality} scored no pair")
    return faults


def main() -> None:
    if not Path(coverfuse.__file__).is_relative_to(sys.prefix):
        sys.exit(f"{coverfuse.__file__} is not an installed copy")
    folder = Path("songs")
    folder.mkdir()
    works = write_songs(folder)
    subprocess.run(["coverfuse", "rank", folder, "-o", "run.csv"], check=True)
    faults = faults_in(pd.read_csv("run.csv", dtype={"query": str, "candidate": str}), works)
    if faults:
        sys.exit("\n".join(faults))
    print(f"The installed wheel found a cover of each of {len(works)} recordings.")


if __name__ == "__main__":
    main()
