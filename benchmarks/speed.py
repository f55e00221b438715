"""Our time beside a peer's, on the same input and cores, in one run.

    python benchmarks/speed.py [JOB ...]

The peers are not our dependencies: `pip install essentia faster-whisper` beside the dev group. COVERFUSE_DATA
names the folder of data sets.
"""

import dataclasses
import itertools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import coverfuse

DATA = Path(os.environ["COVERFUSE_DATA"])
SONGS = sorted((DATA / "jamendolyrics/audio").glob("*.opus"))


def seconds(work, repeats=3):
    """The best of a few runs, after one that warms caches up if there are several."""
    times = []
    for _ in range(repeats + (repeats > 1)):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def report(job, ours, **peers):
    against = "; ".join(f"{name} {theirs:.4g} s, {theirs / ours:.1f}x" for name, theirs in peers.items())
    print(f"{job}: {ours:.4g} s" + (f" ({against})" if peers else ""), flush=True)


def alignment():
    import essentia.standard as essentia

    from coverfuse.features.audio.qmax import qmax_dmax, unit_frames

    tracks = (np.load(file) for file in sorted((DATA / "youtube-covers/chroma").glob("*.npy")))
    a, b = [track[:490].astype(np.float32) / 255 for track in tracks if len(track) >= 490][:2]
    plot, follow = essentia.ChromaCrossSimilarity(frameStackSize=9), essentia.CoverSongSimilarity()
    ours = seconds(lambda: qmax_dmax(unit_frames(a), unit_frames(b), 0), 200)
    report("align 490 x 490 frames", ours, essentia=seconds(lambda: follow(plot(a, b))))


def chroma():
    import librosa

    from coverfuse.features.audio.chroma import chroma_from_audio
    from coverfuse.features.decoding import decode

    for kind, files in (("opus", SONGS[:3]), ("mp3", sorted((DATA / "covers80").rglob("*.mp3"))[:3])):
        ours = seconds(lambda files=files: [chroma_from_audio(decode(file)) for file in files])
        theirs = seconds(lambda files=files: [librosa.feature.chroma_cqt(y=librosa.load(file)[0]) for file in files], 2)
        report(f"three {kind} files to chroma", ours, librosa=theirs)


def whisper():
    import ctranslate2
    import faster_whisper
    import torch
    import whisper as openai_whisper

    from coverfuse.features.decoding import RATE, decode
    from coverfuse.features.speech.recogniser import WhisperRecogniser
    from coverfuse.models import cores
    from coverfuse.models.hub import BUNDLED, locate
    from coverfuse.models.whisper.files import read_whisper

    base, files = locate("openai/whisper-base"), SONGS[:4]
    recogniser = WhisperRecogniser(base, BUNDLED / "phones-base", "cpu")
    audio, pool = [decode(file) for file in files], ThreadPoolExecutor(torch.get_num_threads())

    def hear(songs, words):
        with cores.busy():
            return recogniser.transcripts([recogniser.listen(samples, words=words) for samples in songs])

    shares = [audio[worker :: torch.get_num_threads()] for worker in range(torch.get_num_threads())]
    phones, words = (seconds(lambda w=w: list(pool.map(hear, shares, itertools.repeat(w))), 2) for w in (False, True))
    with tempfile.TemporaryDirectory() as folder:
        dims, network = read_whisper(base)
        torch.save({"dims": dataclasses.asdict(dims), "model_state_dict": network.state_dict()}, f"{folder}/base.pt")
        reference = openai_whisper.load_model(f"{folder}/base.pt", "cpu")
        # By name, since it also needs files that we do not download.
        converter = ctranslate2.converters.TransformersConverter("openai/whisper-base", copy_files=["tokenizer.json"])
        converted = converter.convert(f"{folder}/ct2", quantization="int8")
        model = faster_whisper.WhisperModel(converted, "cpu", compute_type="int8", cpu_threads=torch.get_num_threads())
    batched = faster_whisper.BatchedInferencePipeline(model)

    def faster(samples):
        # Its voice detector drops singing, so it is given every window, and decodes greedily as we do.
        ends = [*range(0, len(samples) // RATE, 30), len(samples) / RATE]
        windows = [{"start": start, "end": end} for start, end in itertools.pairwise(ends)]
        return list(batched.transcribe(samples, clip_timestamps=windows, beam_size=1)[0])

    torch.manual_seed(0)
    theirs = seconds(lambda: [reference.transcribe(samples, fp16=False) for samples in audio], 1)
    print(f"{sum(map(len, audio)) / RATE:.0f} s of songs; all times leave out decoding the files")
    report("to phones", phones, openai_whisper=theirs)
    report("to transcript", words, openai_whisper=theirs, faster_whisper=seconds(lambda: list(map(faster, audio)), 1))


def extract():
    """From an empty store, beside the release whose interpreter COVERFUSE_EARLIER names."""

    def cold(python):
        with tempfile.TemporaryDirectory() as store:
            command = [python, "-m", "coverfuse", "extract", DATA / "web-covers", "--store", store]
            subprocess.run(command, check=True, capture_output=True, cwd=store)

    earlier = seconds(lambda: cold(os.environ["COVERFUSE_EARLIER"]), 1)
    report("extract web-covers", seconds(lambda: cold(sys.executable), 1), earlier_release=earlier)


def ablate():
    """From a warm store, beside the same release."""

    def warm(python):
        with tempfile.TemporaryDirectory() as store:
            command = [python, "-m", "coverfuse", "ablate", DATA / "youtube-covers", "--store", store]
            return [
                seconds(lambda: subprocess.run(command, check=True, capture_output=True, cwd=store), 1) for _ in "12"
            ]

    for state, ours, earlier in zip(
        ("cold", "warm"), warm(sys.executable), warm(os.environ["COVERFUSE_EARLIER"]), strict=True
    ):
        report(f"ablate youtube-covers, {state}", ours, earlier_release=earlier)


def _synthetic_run(queries, depth):
    generator = np.random.default_rng(0)
    tracks = pd.DataFrame({"id": [f"t{n}" for n in range(queries)], "work": np.arange(queries) // 5})
    rows = np.repeat(np.arange(queries), depth)
    others = (rows + 1 + np.tile(np.arange(depth), queries)) % queries
    scores = generator.normal(2 * (rows // 5 == others // 5))
    run = pd.DataFrame({"query": tracks["id"].array[rows], "candidate": tracks["id"].array[others], "score": scores})
    return tracks, run.iloc[np.lexsort((-scores, rows))].reset_index(drop=True)


def metrics():
    import pytrec_eval

    tracks, run = _synthetic_run(15_000, 100)
    pairs = tracks.merge(tracks, on="work").query("id_x != id_y")
    qrels = {query: dict.fromkeys(group, 1) for query, group in pairs.groupby("id_x")["id_y"]}
    lists = {query: dict(zip(g["candidate"], g["score"], strict=True)) for query, g in run.groupby("query")}
    theirs = seconds(lambda: pytrec_eval.RelevanceEvaluator(qrels, {"map", "recip_rank"}).evaluate(lists))
    report("evaluate 1.5 million synthetic rows", seconds(lambda: coverfuse.evaluate(run, tracks)), pytrec_eval=theirs)
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "run.trec"), Path(folder, "qrels")
        coverfuse.rerank(run, output=files[0])
        files[1].write_text("".join(f"{query} 0 {cover} 1\n" for query in qrels for cover in qrels[query]))

        def from_files():
            with files[0].open() as ranked, files[1].open() as judged:
                evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(judged), {"map", "recip_rank"})
                return evaluator.evaluate(pytrec_eval.parse_run(ranked))

        ours = seconds(lambda: coverfuse.evaluate(files[0], qrels=files[1]))
        report("the same from TREC files", ours, pytrec_eval=seconds(from_files))


def commands():
    def command(*arguments):
        return lambda: subprocess.run([sys.executable, "-m", "coverfuse", *arguments], check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:
        for name, table in zip(("tracks", "run"), _synthetic_run(100, 50), strict=True):
            table.to_csv(f"{folder}/{name}.csv", index=False)
        large = _synthetic_run(10_000, 100)[1].rename(columns={"score": "a_similarity"})
        large.assign(b_distance=np.random.default_rng(1).random(len(large))).to_csv(f"{folder}/large.csv", index=False)
        report("--help", seconds(command("--help")))
        report(
            "evaluate a small run",
            seconds(command("evaluate", f"{folder}/run.csv", "--tracks", f"{folder}/tracks.csv")),
        )
        report(
            "rerank a million synthetic pairs",
            seconds(command("rerank", f"{folder}/large.csv", "-o", f"{folder}/out.csv"), 1),
        )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (alignment, chroma, whisper, extract, ablate, metrics, commands)}
    for name in sys.argv[1:] or jobs:
        jobs[name]()
