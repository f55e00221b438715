"""How well `scan`, `group` and `compare` answer.

    python benchmarks/answers.py JOB

COVERFUSE_DATA names the folder of data sets. The medleys are synthetic: real passages, end to end.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import librosa
import numpy as np
import pandas as pd
import soundfile
import typer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics.cluster import pair_confusion_matrix

import coverfuse
from coverfuse.answers.confirming import scores_of_best
from coverfuse.answers.spotting import HOP_SECONDS
from coverfuse.eval.splits import assign_folds
from coverfuse.features.decoding import RATE, decode
from coverfuse.recipes.hard_conditions import youtube_part
from coverfuse.retrieval.cutting import windows_of, with_cuts
from coverfuse.synthetic.singer import reverberate

DATA = Path(os.environ["COVERFUSE_DATA"])
PASSAGE = 40  # seconds
Medleys = Literal["studio", "hall", "covers80"]
decoded = functools.cache(decode)
app = typer.Typer(add_completion=False)


def strangers():
    """Real songs that are in no catalogue here."""
    return [
        file
        for name in ("jamendolyrics", "karaoke-songs", "sinhala-songs")
        for file in sorted((DATA / name).rglob("*.opus"))
    ]


def medley(covers, generator, others):
    """A passage of each cover, with one of the ``others`` before every second one; and where each work is."""
    files, works = [], []
    for number, cover in enumerate(covers.sample(frac=1, random_state=generator).itertuples()):
        files += [generator.choice(others)] * (1 - number % 2) + [cover.audio]
        works += [None] * (1 - number % 2) + [cover.work]
    parts = [passage_of(file, generator) for file in [*files, generator.choice(others)]]
    edges = np.cumsum([0, *map(len, parts)]) / RATE
    truth = pd.DataFrame({"work": works, "start": edges[:-2], "end": edges[1:-1]}).dropna()
    return np.concatenate(parts), truth


def passage_of(file, generator):
    song = decoded(file)
    part = song[generator.integers(max(1, len(song) - PASSAGE * RATE)) :][: PASSAGE * RATE]
    return part / max(part.std(), 1e-3) / 10


def in_a_hall(audio, others, generator):
    """With an echo, and as loud a din of six songs that are played backwards."""
    passages = [[passage_of(generator.choice(others), generator)[::-1] for _ in range(4)] for _ in range(6)]
    din = sum(np.resize(np.concatenate(own), len(audio)) for own in passages)
    return reverberate(audio + 0.7 * din * audio.std() / din.std(), 1.2, 0.6, generator) / 2


def medley_cases(kind):
    """Catalogues, each with a medley of other versions. For tuning, half of the strangers and some videos fill them."""
    generator = np.random.default_rng(0)
    if kind == "covers80":
        tracks = coverfuse.load_tracks(DATA / "covers80")
        covers = tracks[tracks["list"] == "2"].sample(frac=1, random_state=0)
        return [(tracks[tracks["list"] == "1"], *medley(covers[n::8], generator, strangers())) for n in range(8)]
    tracks = coverfuse.load_tracks(DATA / "web-covers")
    tracks, cases = tracks[tracks["work"].duplicated(keep=False)], []
    videos = youtube_part(DATA, report=True).drop(columns="title", errors="ignore").drop_duplicates("work")
    for _ in range(24):
        pairs = tracks.groupby("work").sample(2, random_state=generator)
        known, others = np.array_split(generator.permutation(list(map(str, strangers()))), 2)
        audio, truth = medley(pairs[1::2], generator, others)
        catalogue = pd.concat([pairs[::2], videos, pd.DataFrame({"id": known, "work": known, "audio": known})])
        cases.append((catalogue, in_a_hall(audio, others, generator) if kind == "hall" else audio, truth))
    return cases


def score_lines(lines, truth, catalogue):
    """A line is right if it names the work and overlaps its passage; a second line of one passage is false."""
    lines = lines.assign(work=lines["candidate"].map(catalogue.set_index("id")["work"]))
    both = lines.merge(truth, on="work", suffixes=("", "_true")).query("start < end_true and end > start_true")
    both = both.drop_duplicates("work")
    errors = [*(both["start"] - both["start_true"]).abs(), *(both["end"] - both["end_true"]).abs()]
    return {"found": len(both), "false": len(lines) - len(both), "passages": len(truth), "errors": errors}


def show_scores(scores):
    total = pd.DataFrame(scores).sum()
    f1 = 2 * total["found"] / (total["found"] + total["false"] + total["passages"])
    print(
        f"{total.drop('errors').to_dict()}, F1 {f1:.3f}, median edge {np.median(total['errors']):.1f} s off", flush=True
    )


@app.command()
def medleys(kind: Medleys, modalities: str | None = None):
    """From web-covers, to tune on, as they are or as if in a noisy hall; or from Covers80, to report."""
    scores = []
    for catalogue, audio, truth in medley_cases(kind):
        lines = coverfuse.scan(catalogue, queries=(audio, RATE), modalities=modalities)
        scores.append(score_lines(lines, truth, catalogue))
    show_scores(scores)


@app.command()
def joint():
    """Fit the constants of `answers/confirming.py`, on windows of the medleys that are for tuning."""
    pipeline, found = coverfuse.Pipeline(coverfuse.Config(modalities="audio,phonemes,lyrics")), []
    for known, audio, truth in [*medley_cases("studio"), *medley_cases("hall")]:
        asked = pd.DataFrame([{"id": "medley", "audio": (audio, RATE), "role": "query"}])
        catalogue = pipeline.extract(pd.concat([known.assign(role="candidate"), asked]))
        windows = windows_of(catalogue.extracted.queries(), np.array([len(audio) / RATE]), HOP_SECONDS)
        cut, rows = with_cuts(catalogue, windows)
        log_ratios = pipeline._window_log_ratios(cut, pairs := pipeline.shortlist(cut, rows))
        scores = pd.DataFrame(scores_of_best(cut, pairs, log_ratios), columns=["score", "reversed", "length"])
        played = truth.set_index("work").reindex(catalogue.extracted.tracks["work"].iloc[pairs.candidates])
        starts, ends = windows[["start", "end"]].to_numpy()[pairs.queries - rows[0]].T
        shared = np.nan_to_num(np.minimum(ends, played["end"]) - np.maximum(starts, played["start"]))
        found.append(scores.assign(log_ratio=log_ratios, cover=shared > 0)[(shared <= 0) | (shared >= 20)].dropna())
    pairs = pd.concat(found, ignore_index=True)
    strangers = pairs[~pairs["cover"]]
    null = LinearRegression().fit(strangers[["reversed", "length"]], strangers["score"])
    excess = pairs["score"] - null.predict(pairs[["reversed", "length"]])
    pairs["z"] = excess / (deviation := excess[~pairs["cover"]].std())
    alone, both = (
        LogisticRegression(C=100).fit(pairs[own], pairs["cover"]) for own in (["log_ratio"], ["log_ratio", "z"])
    )
    print("by chance:", np.append(null.coef_, null.intercept_).round(2), f"deviation: {deviation:.3f}")
    print("weights:", np.append(both.coef_, both.intercept_ - alone.intercept_).round(2))  # less these lists' prior


@app.command()
def ceiling(kind: Medleys):
    """The same passages, cut out at their true edges and ranked as clips."""
    for modalities in ("audio,phonemes", "audio,phonemes,lyrics"):
        best = []
        for catalogue, audio, truth in medley_cases(kind):
            clips = {own.work: (audio[int(own.start * RATE) : int(own.end * RATE)], RATE) for own in truth.itertuples()}
            run = coverfuse.rank(catalogue, queries=clips, top=1, modalities=modalities)
            best.append(run.assign(right=run["candidate"].map(catalogue.set_index("id")["work"]) == run["query"]))
        best = pd.concat(best)
        sure = best["right"] & (best["probability"] >= 0.5)
        print(
            f"{modalities}: of {len(best)}, {best['right'].sum()} are first, and {sure.sum()} at 0.5 or more",
            flush=True,
        )


@app.command()
def unrelated(talk: Path, index: Path):
    """An hour of strangers and ``talk`` against Covers80's originals and an ``index``, timed beside `extract`."""
    songs = [decode(file)[: 100 * RATE] for file in strangers()[::-1]]
    hour = np.concatenate([decode(talk)[: 600 * RATE], *songs])[: 3600 * RATE]
    originals = coverfuse.load_tracks(DATA / "covers80").query("list == '1'")
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(file := Path(folder, "hour.flac"), hour, RATE)
        print(f"{len(hour) / RATE:.0f} s give {len(coverfuse.scan(originals, queries=file))} lines against 80 tracks")
        for number, command in enumerate((["extract", file], ["scan", index, "--queries", file])):
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "coverfuse", *command, "--store", f"{folder}/{number}"], check=True)
            print(f"{command[0]}: {time.perf_counter() - start:.1f} s", flush=True)


def pairwise_f1(works, groups):
    (_, false), (missed, found) = pair_confusion_matrix(works, groups)
    f1 = 2 * found / (2 * found + false + missed)
    return f"F1 {f1:.3f} ({found // 2} pairs found, {false // 2} false, {missed // 2} missed)"


@app.command()
def groups():
    """youtube-covers without titles: the works that the bundled ranker never saw, and all by cross-validation."""
    options, unseen = {"modalities": "audio,phonemes,lyrics"}, youtube_part(DATA, report=True)
    print("bundled ranker:", pairwise_f1(unseen["work"], coverfuse.group(unseen, **options)["group"]))
    tracks = coverfuse.load_tracks(DATA / "youtube-covers")
    halves = assign_folds(tracks["work"], 2) == 0
    found = [coverfuse.group(tracks[own], ranker=coverfuse.train(tracks[~own], **options)) for own in (halves, ~halves)]
    print("trained on the other half:", pairwise_f1(tracks["work"], tracks.merge(pd.concat(found), on="id")["group"]))


@app.command()
def changes():
    """Ninety seconds of a song against itself in another key and at another tempo, by a phase vocoder."""
    generator, rows = np.random.default_rng(0), []
    for file in strangers()[::2]:
        song, semitones, tempo = (
            decode(file)[20 * RATE : 110 * RATE],
            generator.integers(-5, 7),
            generator.uniform(0.75, 1.3),
        )
        pitch = 2 ** (semitones / 12)
        changed = librosa.effects.time_stretch(song, rate=tempo / pitch), round(RATE * pitch)
        told = coverfuse.compare((song, RATE), changed, modalities="audio").iloc[0]
        rows.append({"key is right": told["semitones"] == semitones, "tempo error": abs(told["tempo"] / tempo - 1)})
    print(pd.DataFrame(rows).agg(["count", "mean", "max"]))


if __name__ == "__main__":
    app()
