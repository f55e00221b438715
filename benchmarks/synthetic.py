"""Synthetic data at a size that the tests cannot afford.

python benchmarks/synthetic.py songs FOLDER        # random sung works, to show that X-Cover learns
python benchmarks/synthetic.py da-tacos FOLDER     # Da-TACOS's real metadata, with made-up HPCP files
"""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import typer

from coverfuse.synthetic.performance import write_performance
from coverfuse.synthetic.songbook import SONGS, Song

app = typer.Typer(add_completion=False)


@app.command()
def songs(folder: Path, works: int = 80, versions: int = 3):
    """Random tunes to random words. A quarter of the works go to ``test``, the rest to ``train``."""
    words = " ".join(line for song in SONGS[:6] for line, _ in song.lines).replace(",", "").split()
    for work in range(works):
        generator = np.random.default_rng(work)
        tunes = [
            " ".join(generator.choice(list("gaCDEFGA"), 10) + generator.choice(["", "2", "2"], 10)) for _ in range(2)
        ]
        song = Song("", "en", tuple((" ".join(generator.choice(words, 8)), tune) for tune in tunes))
        for version in range(versions):
            part = "train" if work % 4 else "test"
            write_performance(folder / part / f"{work}/{version}.flac", song, work * versions + version)


@app.command()
def da_tacos(folder: Path, seconds: int = 60):
    """One file for each of the 15,000 tracks, at the real frame rate: a work's chords in a random key and tempo."""
    shutil.copytree(Path(os.environ["COVERFUSE_DATA"], "da-tacos/da-tacos_metadata"), folder / "da-tacos_metadata")
    metadata = json.loads((folder / "da-tacos_metadata/da-tacos_benchmark_subset_metadata.json").read_bytes())
    for number, (work, tracks) in enumerate(metadata.items()):
        generator = np.random.default_rng(number)
        roots = generator.integers(12, size=seconds)
        chords = sum(np.eye(12, dtype=np.float32)[(roots + step) % 12] for step in (0, 4, 7))
        (place := folder / "da-tacos_benchmark_subset_hpcp" / f"{work}_hpcp").mkdir(parents=True)
        for track in tracks:
            noisy = np.roll(chords, generator.integers(12), 1) + generator.random(chords.shape, np.float32)
            with h5py.File(place / f"{track}_hpcp.h5", "w") as file:
                file["hpcp"] = noisy.repeat(generator.integers(76, 96), 0)


if __name__ == "__main__":
    app()
