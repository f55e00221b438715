import json
import os
import re
import subprocess
import sys

import pytest
from conftest import cli

import coverfuse


def loaded_by(code):
    check = "import sys; print(*{'torch', 'numba', 'transformers', 'lightgbm', 'pandas'} & set(sys.modules))"
    return set(subprocess.check_output([sys.executable, "-c", f"{code}\n{check}"], text=True).splitlines()[-1].split())


def test_nothing_heavy_is_loaded_without_need():
    assert loaded_by("from coverfuse.cli import app; app(['--help'], standalone_mode=False)") == set()
    job = """
import coverfuse, pandas
run = coverfuse.rerank(pandas.DataFrame({"query": "q", "candidate": ["a", "b"], "score": [1, 2], "label": [0, 1]}))
coverfuse.evaluate(run)"""
    assert loaded_by(job) == {"pandas"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rank nowhere.csv -o run.csv", "nowhere.csv: no such file"),
        ("rank TRACKS -o run.xlsx", "must be a file ending in"),
        ("rank TRACKS -o run.csv --modalities tempo", "there is no modality 'tempo'"),
        ("rank TRACKS -o run.csv --top 0", "top must be a number"),
        ("rank TRACKS -o run.csv --scores theirs", "NAME=FILE"),
        ("rank TRACKS -o run.csv --ranker .", "not a folder that coverfuse trained"),
        ("evaluate TRACKS --tracks TRACKS", "no 'query' column"),
        ("train -o ranker", "nothing to compare by"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(tracks_file, tmp_path, arguments, message):
    result = cli(*(tracks_file if word == "TRACKS" else word for word in arguments.split()), cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_model_that_cannot_be_downloaded_says_what_to_do(songs):
    result = cli("extract", songs, "--whisper", "nobody/nothing", env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 2
    assert "--local-dir DIR" in result.stderr


def test_evaluate_prints_one_json_object_a_run(tracks_file, tmp_path):
    ranked = cli("rank", tracks_file, "--modalities", "phonemes", "--ranker", "untrained", "-o", tmp_path / "run.csv")
    assert (ranked.returncode, ranked.stdout) == (0, "")
    result = cli("evaluate", tmp_path / "run.csv", tmp_path / "run.csv", "--tracks", tracks_file, "--json")
    objects = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(o["map"], o["mr1"], o["queries"]) for o in objects] == [(1, 1, 42)] * 2


def test_compare_gives_a_verdict_with_evidence(songs):
    same, different = (
        cli("compare", songs / "work0/take0.flac", songs / f"work{n}/take1.flac", "--modalities", "audio,phonemes")
        for n in (0, 3)
    )
    assert same.stdout.startswith("cover (probability")
    assert not different.stdout.startswith("cover")
    assert " of the first matches " in same.stdout and "semitone" in same.stdout
    assert "qmax" not in same.stdout


def test_no_description_is_cut_off():
    for words in (["--help"], ["finetune", "--help"]):
        assert not re.search(r"\w\.\.\.$", cli(*words).stdout.partition("Commands:")[2], re.MULTILINE)


def test_without_an_output_the_likely_covers_are_printed_once(tracks_file, tmp_path):
    tracks = coverfuse.load_tracks(tracks_file)
    tracks.loc[0, "title"] = "Red \x1b[31m Bell"
    tracks[:7].to_csv(tmp_path / "t.csv", index=False)
    tracks[::3].to_csv(tmp_path / "none.csv", index=False)
    printed = cli("rank", tmp_path / "t.csv", "--modalities", "audio").stdout
    assert len(printed.splitlines()) == 2 + 6
    assert printed.count("Red  [31m Bell (t0-0)") == 2
    assert cli("rank", tmp_path / "none.csv", "--modalities", "audio").stdout.startswith("No likely covers.")
    grouped = cli("group", tmp_path / "t.csv", "--modalities", "audio", "--json").stdout.splitlines()
    assert [json.loads(line)["group"] for line in grouped] == ["t0-0"] * 3 + ["t1-0"] * 3 + ["t2-0"]
