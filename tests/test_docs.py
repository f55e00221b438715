"""The docs' examples, run as they are written."""

import doctest
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import cli, pair_scores

import coverfuse

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    """The folder in which the guide's commands ran, and what each printed."""
    folder, outputs = tmp_path_factory.mktemp("guide"), []
    (folder / "models").mkdir()  # users run us beside a models/ of their own
    (folder / "models/__init__.py").write_text("raise ImportError")
    for line in "".join(blocks("guide.md", "bash")).splitlines():
        program, *words = shlex.split(line)
        own = [sys.executable, *words]
        result = cli(*words, cwd=folder) if program == "coverfuse" else subprocess.run(own, cwd=folder, check=False)
        assert result.returncode == 0, f"{line}\n{result.stderr}"
        outputs.append(result.stdout)
    return folder, outputs


def test_the_guide(guide, monkeypatch):
    folder, outputs = guide
    demo = dict(re.findall(r"^(all|\w+ alone) +([\d.]+)", outputs[0], re.MULTILINE))
    assert set(demo) == {"all", "audio alone", "melody alone", "phonemes alone", "lyrics alone", "metadata alone"}
    assert float(demo["all"]) > 0.9
    assert len(outputs[0].splitlines()) <= 30
    assert re.search(r"Amazing Grace.*\n.*Jingle Bells.*\n.*London Bridge", outputs[0])
    assert "cover (probability" in outputs[0]
    assert re.search(r"& mine & 0\.\d+", (folder / "paper.tex").read_text(encoding="utf-8"))
    assert "<h1>" in (folder / "demo/report.html").read_text(encoding="utf-8")
    assert set(pd.read_csv(folder / "sure.csv", dtype=str)["candidate"]) >= {"00", "01"}
    monkeypatch.chdir(folder)
    names = {}
    exec("\n".join(blocks("guide.md", "python")), names)
    assert [set(run["candidate"]) for run in names["runs"]] == [{"00", "01", "02"}, {"03", "04", "05"}]


def test_the_api_reference_is_that_of_the_docstrings():
    page = runpy.run_path(str(DOCS / "make_api.py"))["page"]()
    assert page == (DOCS / "api.md").read_text(encoding="utf-8"), "run docs/make_api.py"


@pytest.mark.parametrize("name", coverfuse.__all__)
def test_every_argument_is_shown_and_documented(name):
    thing = getattr(coverfuse, name)
    if isinstance(thing, type) and issubclass(thing, Exception):
        return
    assert ">>>" in thing.__doc__
    members = vars(thing).items() if isinstance(thing, type) else ()
    methods = [getattr(thing, m) for m, _ in members if not m.startswith(("_", "set_"))]
    for function in [*([] if name == "Catalogue" else [thing]), *filter(callable, methods)]:
        for parameter in inspect.signature(function).parameters.values():
            assert parameter.kind != parameter.VAR_KEYWORD
            assert parameter.name == "self" or re.search(rf"``{parameter.name}``| {parameter.name}: ", function.__doc__)


def test_the_docstrings_examples_run(guide, monkeypatch):
    monkeypatch.chdir(guide[0])
    names = {"coverfuse": coverfuse, "np": np}
    for name in sorted(set(coverfuse.__all__) - {"demo", "Request", "Collection"}):  # the last two are in a modality
        for example in doctest.DocTestParser().get_examples(getattr(coverfuse, name).__doc__):
            exec(example.source, names)
    assert set(names["table"].filter(like="@summary")) == {"audio@summary"}


def test_a_users_own_modality(tracks):
    code = blocks("own-modality.md", "python")[1]
    names = {"tracks": tracks.assign(seconds=100 + 10 * (tracks.index // 3) + tracks.index % 3)}
    exec(code, names)
    assert names["result"].set_index("name").loc["duration alone", "map"] > 0.9


def test_an_outside_network_is_ranked_and_indexed_from_the_command_line(songs, tmp_path):
    code = blocks("own-modality.md", "python")[0]
    assert len(code.splitlines()) < 40
    (tmp_path / "wav2vec.py").write_text(code)
    shutil.copytree(songs, tmp_path / "songs")
    shutil.copy(songs / "work0/take1.flac", tmp_path / "song.flac")
    for line in "".join(blocks("own-modality.md", "bash")).splitlines():
        result = cli(*shlex.split(line)[1:], cwd=tmp_path)
        assert result.returncode == 0, f"{line}\n{result.stderr}"
    direct, indexed = (pd.read_csv(tmp_path / name) for name in ("run.csv", "found.csv"))
    assert indexed["candidate"].tolist()[:2] == ["work0/take1", "work0/take0"]
    expected = pair_scores(direct, "wav2vec.maxmean")["work0/take1"]
    assert pair_scores(indexed, "wav2vec.maxmean")["song"][expected.index].tolist() == pytest.approx(expected.tolist())
    refused = cli("rank", "index", "--queries", "song.flac", "-o", "found.csv", cwd=tmp_path)
    assert "your own modality 'wav2vec'" in refused.stderr


@pytest.mark.parametrize("script", sorted(DOCS.parent.glob("benchmarks/*.py")), ids=lambda path: path.name)
def test_a_benchmark_finds_what_it_imports(script, monkeypatch, tmp_path):
    monkeypatch.setenv("COVERFUSE_DATA", str(tmp_path))
    assert runpy.run_path(str(script))["__doc__"]
