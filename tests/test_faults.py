"""Killed processes, full disks and very long recordings."""

import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import soundfile
from conftest import cli, make_tracks

import coverfuse
from coverfuse.features.decoding import RATE, decode
from coverfuse.models.whisper.network import Whisper

resource = pytest.importorskip("resource", reason="these faults are made by POSIX means")

# The command line, killed outright as it is about to rename a file to a name that has the given text in it.
DYING = """
import os, sys
from coverfuse.cli import main
name, left = sys.argv.pop(1), int(sys.argv.pop(1))
def die(event, arguments):
    global left
    if event == "os.rename" and name in str(arguments[1]) and not (left := left - 1):
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
main()
"""


def killed_at(name, count, *arguments):
    result = subprocess.run([sys.executable, "-c", DYING, name, str(count), *map(str, arguments)], check=False)
    assert result.returncode == -signal.SIGKILL


def test_a_killed_extraction_resumes_and_two_may_share_a_store(songs, tmp_path):
    arguments = ["extract", songs, "--modalities", "audio", "--store", tmp_path / "store"]
    killed_at("/chroma-", 4, *arguments)
    command = [sys.executable, "-m", "coverfuse", "rank", *arguments[1:], "-o"]
    both = [subprocess.Popen([*command, tmp_path / f"{n}.csv"], stderr=subprocess.PIPE, text=True) for n in (0, 1)]
    logs = [process.communicate()[1] for process in both]
    assert [process.returncode for process in both] == [0, 0]
    assert any("extracting 5 of 8" in log for log in logs)
    assert (tmp_path / "0.csv").read_bytes() == (tmp_path / "1.csv").read_bytes()


def test_a_killed_training_resumes(tmp_path):
    table = make_tracks(4, 2)
    for name, chroma in zip(table["id"], table["chroma"], strict=True):
        np.save(tmp_path / f"{name}.npy", chroma)
    table.assign(chroma=table["id"] + ".npy").to_csv(tmp_path / "tracks.csv", index=False)
    arguments = ["finetune", "chroma", tmp_path / "tracks.csv", "--steps", 4, "-o", tmp_path / "model"]
    killed_at("checkpoint.pt", 4, *arguments)
    result = cli(*arguments)
    assert result.returncode == 0
    assert "resuming from step 2" in result.stderr


def test_a_kill_while_writing_leaves_the_old_or_the_new_whole(tracks_file, tmp_path):
    (tmp_path / "run.csv").write_text("old")
    killed_at("run.csv", 1, "rank", tracks_file, "--modalities", "phonemes", "-o", tmp_path / "run.csv")
    assert (tmp_path / "run.csv").read_text() == "old"

    coverfuse.train(tracks_file, modalities="audio", folds=2, output=tmp_path / "ranker")
    for moment, modality in (("ready", "audio"), ("model.json", "phonemes")):  # the second: between its two files
        killed_at(moment, 1, "train", tracks_file, "--modalities", "phonemes", "--folds", 2, "-o", tmp_path / "ranker")
        assert list(coverfuse.Ranker.load(tmp_path / "ranker").fusion_.weights) == [modality]

    tracks = coverfuse.load_tracks(tracks_file)
    coverfuse.index(tracks[:30], modalities="phonemes", output=tmp_path / "index")
    killed_at(".arrays.arrow", 1, "index", tracks_file, "-o", tmp_path / "index")
    assert len(coverfuse.load_tracks(tmp_path / "index")) == 30
    assert (coverfuse.index(tracks_file, output=tmp_path / "index")["status"] == "added").sum() == 12


@pytest.mark.parametrize("filled", ["run.csv", "store"])
def test_a_full_disk_is_named_and_leaves_the_old_output_whole(tracks_file, tmp_path, filled):
    coverfuse.rank(tracks_file, modalities="audio")
    (tmp_path / "run.csv").write_text("old")
    store = ["--store", tmp_path / "store"] if filled == "store" else []
    result = cli(
        *("rank", tracks_file, "--modalities", "audio", *store, "-o", tmp_path / "run.csv"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),  # writes then fail partway
    )
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith(f"error: {tmp_path / filled}")
    assert (tmp_path / "run.csv").read_text() == "old"
    assert not list(tmp_path.rglob(".*"))  # no half-written file


def test_three_hours_take_little_more_memory_than_their_samples(songs, tmp_path, monkeypatch):
    song = decode(songs / "work0/take0.flac")
    with soundfile.SoundFile(tmp_path / "concert.flac", "w", RATE, 1) as file:
        for hour in range(3):
            file.write(np.zeros(3600 * RATE - len(song) * (hour == 2), np.int16))
        file.write(song)
    encode, heard = Whisper.encode, []
    monkeypatch.setattr(Whisper, "encode", lambda *given: heard.append(1) or encode(*given))
    tracks = pd.DataFrame({"id": ["concert", "cover", "other"]})
    tracks["audio"] = [tmp_path / "concert.flac", songs / "work0/take1.flac", songs / "work1/take1.flac"]
    coverfuse.rank(tracks[1:], modalities="audio,phonemes")
    tracemalloc.start()
    run = coverfuse.rank(tracks, modalities="audio,phonemes", queries=tracks[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * 3 * 3600 * RATE * 4
    assert len(heard) < 10  # silence costs nothing
    assert run["candidate"][0] == "cover"
