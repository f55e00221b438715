"""Every accuracy figure in docs/results.md that is not one command.

    python benchmarks/accuracy.py JOB [--titles DIR] [--pairs DIR]

COVERFUSE_DATA names the folder of data sets.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import typer
from rapidfuzz import fuzz, process
from sklearn.metrics import f1_score

import coverfuse
from coverfuse.eval.significance import compare_systems
from coverfuse.features.decoding import RATE, decode
from coverfuse.io.schema import features_of
from coverfuse.io.title_pairs import read_title_pairs, side_of
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.ranking.learning import cross_validate
from coverfuse.recipes.chroma_encoder import is_reported
from coverfuse.recipes.default_ranker import study_of, swap_titles

DATA = Path(os.environ["COVERFUSE_DATA"])
YOUTUBE = DATA / "youtube-covers/tracks.csv"
SUNG = "audio,phonemes,lyrics"
app = typer.Typer(add_completion=False)


def show(runs, tracks=None, **options):
    results = coverfuse.evaluate(runs, tracks, **options)
    columns = results.filter(regex="^(name|queries|map.*|mr1|recall.*|listed|seen.*)$").drop(
        columns="map_change", errors="ignore"
    )
    print(columns.to_markdown(index=False, floatfmt=".3f"), end="\n\n", flush=True)
    return results.set_index("name")


def by_feature(run):
    return {name: run.assign(score=run[name]).drop(columns="rank", errors="ignore") for name in features_of(run)}


@app.command()
def covers80():
    """The default ranker, each modality, each feature, and a ranker trained without metadata."""
    folder = DATA / "covers80"
    runs = {"default": coverfuse.rank(folder, top="all")}
    runs["trained on youtube-covers"] = coverfuse.rank(
        folder, ranker=coverfuse.train(YOUTUBE, modalities=SUNG), top="all"
    )
    runs["training-free"] = coverfuse.rank(folder, ranker="untrained", top="all")
    runs |= {name: coverfuse.rank(folder, modalities=name, top="all") for name in SUNG.split(",")}
    runs |= by_feature(runs["default"])
    show(runs, folder)
    print("List 1 queries list 2:")
    show({name: runs[name] for name in ("default", "phonemes", "phonemes.levenshtein")}, folder, subset="lists")


@app.command()
def clips(seconds: int = 30):
    """A clip from a seeded random place in each Covers80 track queries the other 159 tracks."""
    tracks, generator = coverfuse.load_tracks(DATA / "covers80"), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        queries = tracks[["id"]].assign(audio=[f"{folder}/{number}.flac" for number in tracks.index])
        starts = {}
        for name, source, clip in zip(tracks["id"], tracks["audio"], queries["audio"], strict=True):
            samples = decode(source)
            starts[name] = start = generator.integers(len(samples) - seconds * RATE)
            soundfile.write(clip, samples[start : start + seconds * RATE].clip(-1, 1), RATE)
        run = coverfuse.rank(tracks, queries=queries, top="all")
    show({"clips": run}, tracks)  # a clip has its source's id, so that pair is not counted
    own = run[run["query"] == run["candidate"]]
    placed = (own["match_seconds"] - own["query"].map(starts) / RATE).abs() < 3
    print(
        f"its own recording is first for {(own['rank'] == 1).mean():.1%}, and placed within 3 s for {placed.mean():.1%}"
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


@app.command()
def robustness():
    """Cross-validated youtube-covers with spoiled titles or lyrics, and with half the queries' covers gone."""
    tracks = coverfuse.load_tracks(YOUTUBE)
    halved = tracks.assign(lyrics=tracks["lyrics"].sample(frac=0.5, random_state=0))
    for name, spoiled, on, off in (
        ("titles swapped", swap_titles(tracks, seed=1), f"{SUNG},metadata", SUNG),
        ("half the lyrics removed", halved, SUNG, "audio"),
    ):
        found = study_of(spoiled, on)
        scores = {m: cross_validate(found.examples, m.split(","), TreeSettings(), 5) for m in (on, off)}
        results = compare_systems({m: found.metrics(s) for m, s in scores.items()}, pd.Series(found.labels.works))
        print(name, results[["name", "map", "map_low", "map_high"]].to_markdown(index=False, floatfmt=".3f"), sep="\n")

    found = study_of(tracks, SUNG)
    examples, sure = found.examples, np.zeros(len(found.examples.table), bool)
    for training, test in examples.split(5):
        ranker = coverfuse.Ranker().fit_examples(
            examples.take(training), found.manifest, len(np.unique(examples.queries[training]))
        )
        sure[test] = ranker.predict_proba(examples.table.iloc[test], found.labels.size)[:, 1] >= 0.9
    bereft = np.random.default_rng(0).random(len(tracks)) < 0.5
    kept = ~(examples.relevant & bereft[examples.queries])
    hits = (sure & examples.relevant)[kept].sum()
    print(f"p >= 0.9: precision {hits / sure[kept].sum():.3f}, recall {hits / examples.relevant[kept].sum():.3f}")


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
