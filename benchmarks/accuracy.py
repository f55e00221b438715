"""Every accuracy figure in docs/results.md that is not one command.

    python benchmarks/accuracy.py JOB [--titles DIR] [--pairs DIR]

COVERFUSE_DATA names the folder of data sets.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import typer
from rapidfuzz import fuzz, process
from sklearn.metrics import f1_score

import coverfuse
from coverfuse.features.decoding import RATE, decode
from coverfuse.io.schema import features_of
from coverfuse.io.title_pairs import read_title_pairs, side_of
from coverfuse.recipes.chroma_encoder import is_reported
from coverfuse.recipes.hard_conditions import youtube_part

DATA = Path(os.environ["COVERFUSE_DATA"])
YOUTUBE = DATA / "youtube-covers/tracks.csv"
SUNG = "audio,melody,phonemes,lyrics"
app = typer.Typer(add_completion=False)


def show(runs, tracks=None, **options):
    results = coverfuse.evaluate(runs, tracks, own_queries=True, **options)
    columns = results.filter(regex="^(name|queries|map.*|mr1|mrr|recall.*|listed|seen.*)$").drop(
        columns="map_change", errors="ignore"
    )
    print(columns.to_markdown(index=False, floatfmt=".3f"), end="\n\n", flush=True)
    return results.set_index("name")


def by_feature(run):
    return {name: run.assign(score=run[name]).drop(columns="rank", errors="ignore") for name in features_of(run)}


@app.command()
def covers80():
    """The default ranker, each modality and each feature."""
    folder = DATA / "covers80"
    runs = {"default": coverfuse.rank(folder, top="all")}
    runs["training-free"] = coverfuse.rank(folder, ranker="untrained", top="all")
    runs |= {name: coverfuse.rank(folder, modalities=name, top="all") for name in [*SUNG.split(","), "audio,melody"]}
    runs |= by_feature(runs["default"])
    show(runs, folder)
    print("List 1 queries list 2:")
    show(
        {name: runs[name] for name in ("default", "audio,melody", "phonemes", "phonemes.levenshtein")},
        folder,
        subset="lists",
    )


@app.command()
def clips(seconds: int = 20, talk: Path | None = None):
    """A clip from a seeded random place in each list 2 song of Covers80 queries list 1, and again under ``talk``."""
    tracks, generator = coverfuse.load_tracks(DATA / "covers80"), np.random.default_rng(0)
    originals, asked = tracks[tracks["list"] == "1"], tracks[tracks["list"] == "2"]

    def clip_of(samples):
        return samples[generator.integers(len(samples) - seconds * RATE) :][: seconds * RATE]

    clean = [clip_of(decode(file)) for file in asked["audio"]]
    kinds = {"clean": clean}
    if talk:
        speech = decode(talk)
        voices = [clip_of(speech) for _ in clean]
        kinds["under equally loud speech"] = [c + v * c.std() / v.std() for c, v in zip(clean, voices, strict=True)]
    queries = {name: asked[["id"]].assign(audio=audio, audio_rate=RATE) for name, audio in kinds.items()}
    show({name: coverfuse.rank(originals, queries=own) for name, own in queries.items()}, tracks)


@app.command()
def sinhala():
    """The verdicts on unrelated Sinhala songs: whole, and cut in halves."""
    songs = [decode(file) for file in coverfuse.load_tracks(DATA / "sinhala-songs")["audio"]]
    for name, parts in (("whole", 1), ("halves", 2)):
        pieces = [(number, piece) for number, song in enumerate(songs) for piece in np.array_split(song, parts)]
        pairs = [(a, b) for (ours, a), (theirs, b) in itertools.combinations(pieces, 2) if ours != theirs]
        print(name, Counter(coverfuse.compare((a, RATE), (b, RATE))["verdict"][0] for a, b in pairs))


@app.command()
def sinhala_excerpts(seconds: int = 30):
    """Three excerpts of each song, played higher and faster or lower and slower, and in noise.

    Each queries the ten songs, from which its own passage is cut out: it must find the song by its other verses.
    """
    tracks, generator = coverfuse.load_tracks(DATA / "sinhala-songs"), np.random.default_rng(0)
    songs, runs = dict(zip(tracks["id"], map(decode, tracks["audio"]), strict=True)), {}
    for share in (0.25, 0.5, 0.75):
        cuts = {name: int(share * len(song)) + np.array([-1, 1]) * seconds * RATE // 2 for name, song in songs.items()}
        rests = {name: (np.delete(song, np.s_[cuts[name][0] : cuts[name][1]]), RATE) for name, song in songs.items()}
        excerpts = {}
        for name, song in songs.items():
            excerpt, semitones = song[slice(*cuts[name])], generator.choice([-2, -1, 1, 2])
            noise = generator.normal(0, excerpt.std() / 10, len(excerpt))
            excerpts[f"{name} at {share}"] = (excerpt + noise, round(RATE * 2 ** (semitones / 12)))
        for modalities in (SUNG, "audio,phonemes,lyrics", *SUNG.split(",")):
            runs.setdefault(modalities, []).append(coverfuse.rank(rests, queries=excerpts, modalities=modalities))
    runs = {name: pd.concat(own) for name, own in runs.items()}
    qrels = {query: {query.split()[0]: 1} for query in runs[SUNG]["query"]}
    results = coverfuse.evaluate(runs, qrels=qrels, threshold=0.9)
    print(results[["name", "queries", "mrr", "p@1", "recall", "false_alarms"]].to_markdown(index=False, floatfmt=".3f"))


@app.command()
def da_tacos_shaped(folder: Path):
    """Unseen SHS works in Da-TACOS's layout: those with 5 versions or more, and one track of each other as noise."""
    tracks = coverfuse.load_tracks(DATA / "shs-chroma")
    tracks = tracks[is_reported(tracks)]
    versions = tracks.groupby("work")["id"].transform("size")
    tracks = tracks[tracks.groupby("work").cumcount() < np.where(versions >= 5, 13, 1)]
    metadata = {}
    for track in tracks.itertuples():
        about = {"perf_title": track.title, "perf_artist": track.artist}
        metadata.setdefault(f"W_{track.work}", {})[f"P_{track.id}"] = about
        (place := folder / f"da-tacos_benchmark_subset_hpcp/W_{track.work}_hpcp").mkdir(parents=True, exist_ok=True)
        with h5py.File(place / f"P_{track.id}_hpcp.h5", "w") as file:
            file["hpcp"] = np.load(track.chroma).repeat(40, 0).astype(np.float32) / 255
    (folder / "da-tacos_metadata").mkdir(exist_ok=True)
    (folder / "da-tacos_metadata/da-tacos_benchmark_subset_metadata.json").write_text(json.dumps(metadata))
    print(len(tracks), "tracks,", sum(len(own) == 1 for own in metadata.values()), "of them noise")
    subprocess.run(
        [sys.executable, "-m", "coverfuse", "ablate", folder, "--metrics", "map,interval,mr1,nar,queries"], check=True
    )


@app.command()
def shs():
    """The reported fifth of shs-chroma, searched among itself, and again with changed queries."""
    tracks = coverfuse.load_tracks(DATA / "shs-chroma")
    tracks = tracks[is_reported(tracks)].reset_index(drop=True)
    run = coverfuse.rank(tracks, modalities="audio", top=200)
    shortlists = coverfuse.score(tracks, modalities="audio").filter(regex=r"^(query|candidate|audio\.\w+)$")
    show({"audio": run} | by_feature(shortlists), tracks, k=200)  # the shortlists are the embedding's top 200
    asked = tracks.sample(300, random_state=0)
    turned = [np.roll(np.load(file), 1 + number % 11, 1) for number, file in enumerate(asked["chroma"])]
    changed = {
        "transposed": asked.assign(chroma=turned),
        "20% faster": asked.assign(chroma_rate=asked["chroma_rate"] * 1.2),
        "20% slower": asked.assign(chroma_rate=asked["chroma_rate"] * 0.8),
    }
    queries = pd.concat(table.assign(id=name + "/" + table["id"]) for name, table in changed.items())
    again = coverfuse.rank(tracks, queries=queries, modalities="audio", top=200)
    again[["change", "query"]] = again["query"].str.split("/", expand=True)
    show({"as they are": run[run["query"].isin(asked["id"])]} | dict(list(again.groupby("change"))), tracks)


@app.command()
def rerank():
    """The embedding's top 50 on youtube-covers, given as another system's list, reranked without metadata."""
    table = coverfuse.score(YOUTUBE, modalities="audio").rename(columns={"audio.embedding": "score"})
    listed = table.sort_values("score", ascending=False).groupby("query").head(50)
    unseen = youtube_part(DATA, report=True)["id"]  # the default ranker was trained on the others
    listed = listed[listed["query"].isin(unseen)]
    given = listed[["query", "candidate", "score"]]
    runs = {
        "the list": given,
        "the best that its pairs allow": given.assign(score=listed["cover"].astype(float)),
        "reranked": coverfuse.rerank(given, tracks=YOUTUBE),
        "reranked without metadata": coverfuse.rerank(given, tracks=YOUTUBE, modalities=f"candidates,{SUNG}"),
    }
    maps = show(runs, YOUTUBE)["map"]
    print(
        "share of the gap closed:", ((maps - maps.iloc[0]) / (maps.iloc[1] - maps.iloc[0])).iloc[2:].round(3).to_dict()
    )


def _title_runs(tracks, titles, pairs):
    """token_ratio on the lower-cased titles, then our features and our modality, untrained and trained."""
    runs = {"metadata": coverfuse.rank(tracks, modalities="metadata", top="all", ranker="untrained")}
    text = tracks.set_index("id")["title"].str.lower()
    sides = [runs["metadata"][side].map(text).tolist() for side in ("query", "candidate")]
    plain = runs["metadata"][["query", "candidate"]]
    runs["token_ratio"] = plain.assign(score=process.cpdist(*sides, scorer=fuzz.token_ratio))
    runs["metadata, default ranker"] = coverfuse.rank(tracks, modalities="metadata", top="all")
    runs["S-BERT, untrained, on our song names"] = by_feature(runs["metadata"])["metadata.sbert"]
    if titles:
        runs["metadata with titles"] = coverfuse.rank(tracks, modalities="metadata", top="all", models=[titles])
        runs["S-BERT, fine-tuned"] = by_feature(runs["metadata with titles"])["metadata.sbert"]
    if titles and pairs:
        runs["metadata with both"] = coverfuse.rank(tracks, modalities="metadata", top="all", models=[titles, pairs])
    return runs


@app.command()
def titles(titles: Path | None = None, pairs: Path | None = None):
    """Song titles against video titles, and the hard negatives."""
    labelled = read_title_pairs(DATA / "video-titles/pairs-valid.csv")
    true = labelled[labelled["label"]]
    songs, videos = true["query_title"].unique(), labelled["candidate_video_title"].unique()
    tracks = pd.DataFrame({"title": [*songs, *videos], "role": ["query"] * len(songs) + ["candidate"] * len(videos)})
    tracks["id"] = tracks["role"] + " " + tracks["title"]
    runs, columns = _title_runs(tracks, titles, pairs), ["query_title", "candidate_video_title"]
    own = labelled[["query_title", "query_video_title"]].set_axis(columns, axis=1)
    own = own[own["query_title"].isin(songs) & own["candidate_video_title"].isin(videos)]
    for name, covers in (("As labelled", true[columns]), ("A song's own video counts too", pd.concat([true, own]))):
        qrels = {"query": "query " + covers[columns[0]], "candidate": "candidate " + covers[columns[1]], "label": 1}
        print(name)
        show(runs, qrels=pd.DataFrame(qrels))
    hard = coverfuse.load_tracks(DATA / "video-titles/shs100k2_test_one.csv", subset="hard-negatives")
    show(_title_runs(hard, titles, pairs), hard)
    if pairs:
        from coverfuse.features.metadata.cross_encoder import records
        from coverfuse.models.sentences import load_cross_encoder, pair_logits

        labelled = labelled.sample(1500, random_state=0)
        model, start = load_cross_encoder(pairs, "auto"), time.perf_counter()
        logits = pair_logits(
            model, *(records(side_of(labelled, s), candidate=s == "candidate") for s in ("query", "candidate"))
        )
        cost = (time.perf_counter() - start) / len(labelled)
        print(f"cross-encoder: F1 {f1_score(labelled['label'], logits > 0):.3f}, {1000 * cost:.1f} ms a pair")


if __name__ == "__main__":
    app()
