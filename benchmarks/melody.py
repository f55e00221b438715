"""The melody modality's figures.

    python benchmarks/melody.py JOB

COVERFUSE_DATA names the folder of data sets.
"""

import contextlib
import itertools
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import coverfuse
from coverfuse.features.cqt import spectrum_from_audio
from coverfuse.features.decoding import RATE, decode
from coverfuse.features.melody.hearing import hear
from coverfuse.features.melody.matching import tune_similarities
from coverfuse.features.melody.notes import has_tune
from coverfuse.features.melody.paths import best_key, by_chance
from coverfuse.io.schema import features_of
from coverfuse.models.hub import BUNDLED
from coverfuse.models.melody_encoder import load_encoder
from coverfuse.recipes.melody_encoder import is_reported
from coverfuse.recipes.melody_fusion import hums_part
from coverfuse.recipes.melody_lead import lakh_scores

DATA = Path(os.environ["COVERFUSE_DATA"])
MODEL = BUNDLED / "melody"
app = typer.Typer(add_completion=False)


def runs_of(tracks, **options):
    """The default ranker's runs: with every modality, by audio, by melody and by both; and by each melody feature."""
    choices = {"default": None, "audio": "audio", "melody": "melody", "both": "audio,melody"}
    runs = {name: coverfuse.rank(tracks, modalities=chosen, top="all", **options) for name, chosen in choices.items()}
    run = runs["melody"].drop(columns="rank")
    return runs | {name: run.assign(score=run[name].fillna(-1e9)) for name in features_of(run) if run[name].count()}


def show(title, runs, tracks, **options):
    results = coverfuse.evaluate(runs, tracks, **options).filter(["name", "queries", "map", "mrr"])
    print(f"{title}\n\n{results.to_markdown(index=False, floatfmt='.3f')}\n", flush=True)


def hums_and_tunes():
    """The hums, with ``is_unseen`` for the half on whose tunes nothing was chosen or fitted, and the MIDI files."""
    tracks = pd.concat([hums_part(DATA, report=report).assign(is_unseen=report) for report in (False, True)])
    return tracks[tracks["role"] == "query"], tracks[tracks["role"] == "candidate"].drop(columns="is_unseen")


def show_hums(runs, queries, tunes):
    works = pd.concat([queries, tunes]).set_index("id")["work"]
    is_unseen = queries["is_unseen"].to_numpy()
    print(f"MRR of all {len(queries)} hums, and of the {is_unseen.sum()} of the unseen half; a miss counts 0")
    for name, run in runs.items():
        ranks = run.groupby("query")["score"].rank(ascending=False, method="max")
        is_right = run["query"].map(works) == run["candidate"].map(works)
        reciprocals = (is_right / ranks).groupby(run["query"]).max().reindex(queries["id"], fill_value=0)
        print(f"{name:18}{reciprocals.mean():.3f}  {reciprocals[is_unseen].mean():.3f}", flush=True)


@app.command()
def hums():
    """Hums against their 48 tunes as MIDI."""
    queries, tunes = hums_and_tunes()
    show_hums(runs_of(tunes, queries=queries), queries, tunes)


@app.command()
def hums_in_a_crowd(lakh: Path, index: Path, size: int = 10_000):
    """The same, in an ``index`` by audio and melody that files of a clone of ``lakh`` fill up to this ``size``."""
    queries, tunes = hums_and_tunes()
    files = [str(path) for _, path, _ in itertools.islice(lakh_scores(lakh, DATA), size - len(tunes))]
    tracks = pd.concat([tunes, pd.DataFrame({"id": [f"lakh {n}" for n in range(len(files))], "audio": files})])
    start = time.perf_counter()
    coverfuse.index(tracks, output=index, modalities="audio,melody")
    print(f"indexing {len(tracks)} files: {time.perf_counter() - start:.0f} s", flush=True)
    for modalities in ("audio,melody", "melody"):
        pipeline = coverfuse.Pipeline(coverfuse.Config(modalities=modalities))
        catalogue = pipeline.open(index)
        show_hums({modalities: pipeline.rank(catalogue, queries)}, queries, tunes)
        start = time.perf_counter()
        for row in range(10):
            pipeline.rank(catalogue, queries[row : row + 1])
        print(f"a query in a warm process: {(time.perf_counter() - start) / 10:.2f} s", flush=True)


@app.command()
def anthems():
    """The works that the encoder never met, among all the anthems."""
    tracks = coverfuse.load_tracks(DATA / "anthems/tracks.csv")
    unseen = tracks["id"][is_reported(tracks)]
    runs = {name: run[run["query"].isin(unseen)] for name, run in runs_of(tracks).items()}
    show("Anthems of unseen works", runs, tracks, own_queries=True)


@app.command()
def web_covers():
    """Sung covers, on which settings were chosen."""
    tracks = DATA / "web-covers/tracks.csv"
    show("Web covers", runs_of(tracks), tracks)


@app.command()
def coincidences(folder: Path):
    """The strength of each pair NAME-1 and NAME-2 in the folder, beside real ones; nan if there is no tune."""
    encoder = load_encoder(MODEL, "cpu")

    def tune(path):
        heard = hear(encoder, spectrum_from_audio(decode(path)))
        return heard["frames"] if has_tune(heard["lead"]) else None

    def strength(query, candidate):
        if query is None or candidate is None:
            return np.nan
        return best_key(query, candidate)[1] / by_chance(len(query), len(candidate))

    for first in sorted(folder.glob("*-1.*")):
        name = first.stem.removesuffix("-1")
        print(f"{name:14}{strength(tune(first), tune(first.with_stem(f'{name}-2'))):.2f}")
    for first in sorted(folder.glob("*-1.*")):
        with contextlib.suppress(coverfuse.InputError):
            told = coverfuse.compare(first, first.with_stem(first.stem[:-1] + "2")).iloc[0]
            print(f"compare of {first.stem[:-2]}: {told['verdict']} ({told['probability']:.3f})")
    tracks = coverfuse.load_tracks(DATA / "web-covers/tracks.csv")
    strengths = {True: [], False: []}
    for first, second in itertools.combinations(zip(tracks["work"], map(tune, tracks["audio"]), strict=True), 2):
        strengths[first[0] == second[0]].append(strength(first[1], second[1]))
    for name, values in zip(("covers", "non-covers"), strengths.values(), strict=True):
        print(f"{name:14}least, median and greatest: {np.quantile(values, [0, 0.5, 1]).round(2)}")


@app.command()
def speed():
    """CPU time to hear a song of four minutes, beyond its spectrum, and to align two whole songs."""
    encoder = load_encoder(MODEL, "cpu")
    samples = [decode(path) for path in sorted((DATA / "sinhala-songs/audio").iterdir())]
    spectra = [spectrum_from_audio(song) for song in samples]
    songs = sum(map(len, samples)) / RATE / 240
    tunes = [hear(encoder, spectrum)["frames"] for spectrum in spectra]
    tune_similarities(tunes[:2])
    start = time.process_time()
    for spectrum in spectra:
        hear(encoder, spectrum)
    heard = time.process_time()
    tune_similarities(tunes)
    pair_seconds = (time.process_time() - heard) / (len(tunes) * (len(tunes) - 1) / 2)
    print(f"hearing: {1000 * (heard - start) / songs:.0f} ms")
    print(f"a pair of {4 * songs / len(tunes):.1f} minutes each: {1000 * pair_seconds:.2f} ms")


if __name__ == "__main__":
    app()
