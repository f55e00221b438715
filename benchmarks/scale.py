"""Time and memory on large catalogues.

    python benchmarks/scale.py everything FOLDER    # all of shs-chroma against itself, from an empty store
    python benchmarks/scale.py growth FOLDER        # indexes of 1,000 to 100,000 tracks

FOLDER is for the stores, runs and indexes. COVERFUSE_DATA names the folder of data sets.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import coverfuse
from coverfuse.recipes.chroma_encoder import is_reported

SHS = Path(os.environ["COVERFUSE_DATA"], "shs-chroma/tracks.csv")
app = typer.Typer(add_completion=False)


# A child's peak memory starts at its parent's, so a small process stands between.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def command(*arguments):
    """The seconds and peak gigabytes of a whole command, on Linux."""
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", MEASURE, sys.executable, "-m", "coverfuse", *arguments])
    return round(time.perf_counter() - start, 2), round(int(peak) / 2**20, 2)


@app.command()
def everything(folder: Path, sample: int = 60):
    """Then the same for a sample of unseen queries with every pair scored."""
    store = folder / "store"
    print("seconds and GB:", command("rank", SHS, "--store", store, "-o", folder / "run.parquet"), flush=True)
    tracks, run = coverfuse.load_tracks(SHS), pd.read_parquet(folder / "run.parquet")
    print(coverfuse.evaluate(run, tracks)[["queries", "map", "listed", "seen_in_training"]], flush=True)
    asked = tracks[is_reported(tracks)].sample(sample, random_state=0)
    runs = {
        "exhaustive": coverfuse.rank(tracks, queries=asked, top="all", store=store),
        "shortlisted": run[run["query"].isin(asked["id"])],
    }
    print(coverfuse.evaluate(runs, tracks, own_queries=True)[["name", "queries", "map", "listed"]])


def variations(tracks, count, seconds=20):
    """Synthetic tracks: transposed, noisy excerpts of real ones, under their titles. Short, to be quick to index."""
    generator, frames = np.random.default_rng(0), round(seconds * 2.153)
    chroma, sources = [np.load(file) for file in tracks["chroma"]], np.arange(count) % len(tracks)

    def vary(whole):
        piece = np.roll(whole, (-generator.integers(len(whole)), generator.integers(12)), (0, 1))[:frames]
        return piece // 2 + generator.integers(16, size=piece.shape, dtype=np.uint8)

    table = tracks.iloc[sources].drop(columns="work").reset_index(drop=True)
    return table.assign(id=[f"v{n}" for n in range(count)], chroma=[vary(chroma[source]) for source in sources])


@app.command()
def growth(folder: Path):
    """Queries are whole real tracks that the index lacks, extracted beforehand."""
    tracks, store = coverfuse.load_tracks(SHS), folder / "store"
    queries = tracks.sample(12, random_state=0)
    queries[:1].to_csv(folder / "query.csv", index=False)
    coverfuse.extract(queries, store=store)
    made = variations(tracks, 100_001)
    for name, catalogue, index in (
        ("6,581 real tracks", tracks.drop(queries.index), folder / "real"),
        ("1,000 excerpts", made[:1000], folder / "small"),
        ("10,000 excerpts", made[:10_000], folder / "large"),
        ("90,000 more", made[10_000:100_000], folder / "large"),
        ("one more", made[100_000:], folder / "large"),
    ):
        start = time.perf_counter()
        coverfuse.index(catalogue, output=index, store=store)
        adding, times = time.perf_counter() - start, []
        for row in range(len(queries)):
            start = time.perf_counter()
            coverfuse.rank(index, queries=queries[row : row + 1], store=store)
            times.append(time.perf_counter() - start)
        whole = command("rank", index, "--queries", folder / "query.csv", "--store", store, "-o", folder / "run.csv")
        size = sum(file.stat().st_size for file in index.iterdir()) / 2**30
        print(f"{name}: added in {adding:.1f} s, {size:.2f} GB on disk", end="; ")
        print(f"a warm query {np.median(times):.2f} s; as a command, seconds and GB {whole}", flush=True)


if __name__ == "__main__":
    app()
