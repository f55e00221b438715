"""A query that cannot be read is named with its cause, and a hostile name stays text."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from conftest import cli

import coverfuse
from coverfuse import InputError, SkippedFileWarning

AUDIO = {"modalities": "audio"}
CAUSE = r"broken\.mp3: cannot be read as audio"
ESCAPES = "\x1b]0;title\x07\x1b[31m\x9b2J\u202e"


@pytest.fixture(scope="module")
def catalogue(songs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    coverfuse.index(sorted(songs.glob("work[012]/take0.flac")), output=folder, **AUDIO)
    return folder


@pytest.fixture
def uploads(songs, tmp_path):
    """A song that is no cover of the catalogue's, and a file that is no audio."""
    folder = tmp_path / "uploads"
    folder.mkdir()
    shutil.copy(songs / "work3/take1.flac", folder / "unrelated.flac")
    (folder / "broken.mp3").write_text("no audio")
    return folder


@pytest.mark.filterwarnings("ignore::coverfuse.SkippedFileWarning")
@pytest.mark.parametrize("indexed", [False, True])
def test_a_lone_unreadable_query_is_an_error_with_its_cause(catalogue, songs, uploads, indexed):
    tracks, broken = catalogue if indexed else songs, uploads / "broken.mp3"
    pipeline = coverfuse.Pipeline(coverfuse.Config(**AUDIO))
    for job in (
        lambda: coverfuse.rank(tracks, queries=broken, **AUDIO),
        lambda: coverfuse.rank(tracks, queries=broken, precision=0.9, **AUDIO),
        lambda: coverfuse.scan(tracks, queries=broken, **AUDIO),
        lambda: coverfuse.score(songs, queries=broken, **AUDIO),
        lambda: pipeline.rank(pipeline.open(tracks), broken),
        lambda: coverfuse.rank([broken, uploads / "unrelated.flac"], **AUDIO),
        lambda: coverfuse.group([broken], **AUDIO),
    ):
        with pytest.raises(InputError, match=CAUSE):
            job()


def test_an_unreadable_query_among_others_is_named_and_is_not_unmatched(catalogue, uploads, caplog, tmp_path):
    with pytest.warns(SkippedFileWarning, match=CAUSE), caplog.at_level("INFO"):
        run = coverfuse.rank(catalogue, queries=uploads, precision=0.999)
        lines = coverfuse.scan(catalogue, queries=uploads, output=tmp_path / "scan.html")
        groups = coverfuse.group(uploads, output=tmp_path / "groups.html", **AUDIO)
    assert "none found for 1 of 1 queries: 'unrelated'" in caplog.text
    for result in (run, lines, groups):
        assert list(result.attrs["unreadable"]) == ["broken"]
        assert re.search(CAUSE, result.attrs["unreadable"]["broken"])
    for name in ("scan.html", "groups.html"):
        page = (tmp_path / name).read_text(encoding="utf-8")
        assert "cannot be read as audio" in page
        assert str(uploads) not in page
    assert (tmp_path / "scan.html").read_text(encoding="utf-8").count("No work of the catalogue") == 1


@pytest.mark.parametrize("command", ["rank", "scan"])
def test_the_terminal_and_json_name_an_unreadable_query(catalogue, uploads, command):
    shown = cli(command, catalogue, "--queries", uploads)
    assert shown.returncode == 3
    assert re.search(f"for the queries that could be read.*\nNot searched: .*{CAUSE}", shown.stdout)
    for queries, status in ((uploads, 3), (uploads / "broken.mp3", 2)):
        listed = cli(command, catalogue, "--queries", queries, "--json")
        last = json.loads(listed.stdout.splitlines()[-1])
        assert (listed.returncode, last["query"], last.get("candidate")) == (status, "broken", None)
        assert re.search(CAUSE, last["error"])


def test_compare_names_the_silent_file_alone(songs, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(20 * 16000), 16000)
    song = songs / "work0/take0.flac"
    for pair in ((tmp_path / "silence.wav", song), (song, tmp_path / "silence.wav")):
        with pytest.raises(InputError, match=r"silence\.wav has no sound") as caught:
            coverfuse.compare(*pair, **AUDIO)
        assert "take0" not in str(caught.value)


def test_a_page_of_groups_with_no_group(songs, tmp_path):
    groups = coverfuse.group(sorted(songs.glob("work[03]/take0.flac")), output=tmp_path / "groups.html", **AUDIO)
    assert groups["group"].is_unique
    assert "Tracks that stand alone: 2." in (tmp_path / "groups.html").read_text(encoding="utf-8")


def test_a_name_with_terminal_escapes_stays_text(songs, tmp_path):
    for take in range(2):
        shutil.copy(songs / f"work0/take{take}.flac", tmp_path / f"{ESCAPES}{take}.flac")
    (tmp_path / f"{ESCAPES}broken.mp3").write_text("no audio")
    files = sorted(tmp_path.iterdir())
    table, listed, missing = results = [
        cli("rank", tmp_path, "--modalities", "audio"),
        cli("rank", tmp_path, "--modalities", "audio", "--json"),
        cli("rank", tmp_path / f"{ESCAPES}missing.csv"),
    ]
    for result in results:
        assert not set("\x1b\x07\x9b\u202e") & set(result.stdout + result.stderr)
    usage = cli("rank", *files)  # Typer words this error, and escapes the controls itself
    assert not set("\x1b\x07\x9b") & set(usage.stderr)
    assert "Likely cover" in table.stdout and "broken.mp3" in table.stderr
    assert "missing.csv" in missing.stderr and "1.flac" in usage.stderr
    ids = pd.DataFrame(map(json.loads, listed.stdout.splitlines()))["query"]
    assert set(ids) == {f"{ESCAPES}{name}" for name in ("0", "1", "broken")}
