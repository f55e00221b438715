"""Time and memory on large catalogues.

    python benchmarks/scale.py everything FOLDER    # all of shs-chroma against itself, from an empty store
    python benchmarks/scale.py growth FOLDER        # indexes of 1,000 to 100,000 tracks
    python benchmarks/scale.py search FOLDER        # search alone, among 100,000 and a million synthetic rows
    python benchmarks/scale.py forced FOLDER        # what approximate search costs on the real tracks

The first two also run with an earlier release's interpreter. FOLDER is for the stores, runs and indexes.
 COVERFUSE_DATA names the folder of data sets.
"""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

import coverfuse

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
def everything(folder: Path):
    print(
        "seconds and GB:", command("rank", SHS, "--store", folder / "store", "-o", folder / "run.parquet"), flush=True
    )
    print(coverfuse.evaluate(folder / "run.parquet", SHS)[["queries", "map", "listed", "seen_in_training"]])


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


@app.command()
def forced(folder: Path, sample: int = 400):
    """Unseen queries against an index of all the real tracks, with postings cut to a tenth of their usual length."""
    from coverfuse.catalogue import approximate
    from coverfuse.recipes.chroma_encoder import is_reported

    tracks, runs = coverfuse.load_tracks(SHS), {}
    asked, options = tracks[is_reported(tracks)].sample(sample, random_state=0)[["id"]], {"store": folder / "store"}
    coverfuse.index(tracks, output=folder / "all", **options)
    pipelines = {
        name: coverfuse.Pipeline(coverfuse.Config(modalities=name, **options)) for name in ("audio,metadata", "audio")
    }
    approximate.EXACT, approximate.LONGEST_POSTINGS = 0, approximate.LONGEST_POSTINGS // 10
    for name, pipeline in pipelines.items():
        exact = pipeline.open(folder / "all")
        index = replace(exact.index, approximate=approximate.Approximate().refreshed(exact.index.segments, 2))
        rough = coverfuse.Catalogue(index, exact.extracted, exact.modalities, exact.resources)
        runs |= {f"{name}, exact": pipeline.rank(exact, asked), f"{name}, approximate": pipeline.rank(rough, asked)}
    print(coverfuse.evaluate(runs, tracks, queries=asked)[["name", "queries", "map", "listed"]])


def varied_segment(scorers, first, size, generator):
    """Synthetic rows that can only be searched. Each is one real track's vectors and terms, mixed with another's."""
    import pyarrow as pa

    from coverfuse.features.bags import Postings
    from coverfuse.features.scorers import quantise
    from coverfuse.io.segments import SERIAL, Segment

    arrays = {SERIAL: first + np.arange(size)}
    for name, scorer in scorers.items():
        ours, theirs = generator.choice(np.flatnonzero(scorer.present), (2, size))
        if hasattr(scorer, "bags"):
            searched = vars(Postings.of(0.9 * scorer.bags[ours] + 0.44 * scorer.bags[theirs]))
        elif hasattr(scorer, "vectors"):
            others = np.roll(scorer.vectors[theirs], generator.integers(12) * scorer.vectors.shape[1] // 12, 1)
            searched = {
                "vectors": quantise(scorer.vectors[ours] + generator.uniform(0.5, 1.5, (size, 1)).astype("f") * others)
            }
        else:
            continue
        arrays |= {f"{name}@{part}": own for part, own in (searched | {"rows": np.arange(size)}).items()}
    return Segment(str(first), pa.table({"id": arrays[SERIAL].astype(str)}), arrays)


@app.command()
def search(folder: Path):
    """All of a query's searches: by the audio embedding in 12 keys, and by its title's meaning and letters."""
    from coverfuse.io.segments import Segments
    from coverfuse.retrieval.extraction import new_index

    pipeline, generator = coverfuse.Pipeline(coverfuse.Config(store=folder / "store")), np.random.default_rng(0)
    real = pipeline.extract(SHS)
    asked = pipeline.extract(coverfuse.load_tracks(SHS).sample(20, random_state=0).assign(role="query"))
    index, parts = new_index(asked.extracted.tracks, real.modalities, real.resources, large=True), []
    for size in (100_000, 1_000_000):
        starts = range(10_000 * len(parts), size, 10_000)
        parts += [varied_segment(real.resident.named_scorers(), first, 10_000, generator) for first in starts]
        start, segments = time.perf_counter(), Segments(tuple(parts))
        index = replace(index, segments=segments, approximate=index.approximate.refreshed(segments, 2))
        building, times = time.perf_counter() - start, []
        catalogue = coverfuse.Catalogue(index, asked.extracted, real.modalities, real.resources)
        for row in range(size, len(catalogue)):
            start = time.perf_counter()
            catalogue.neighbours(np.array([row]), 100)
            times.append(time.perf_counter() - start)
        audio, recalls = asked.resident.named_scorers()["audio.embedding"], []
        for query in np.arange(len(times))[:, None]:
            cosines = [audio.search_saved(query, own.searched("audio.embedding"), 10_000, 200)[0] for own in parts]
            found = catalogue.neighbours(size + query, 100).candidates
            recalls.append(np.isin(np.argsort(-np.concatenate(cosines))[:200], found).mean())
        print(
            f"{size:,} rows: built in {building:.0f} s; {np.median(times):.3f} s a query;",
            f"the top 200 by audio: {np.mean(recalls):.0%}",
            flush=True,
        )


if __name__ == "__main__":
    app()
