"""The docs' examples, run as they are written."""

import re
import shlex
from pathlib import Path

import pandas as pd
from conftest import cli

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_guide(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()  # users run us beside a models/ of their own
    (tmp_path / "models/__init__.py").write_text("raise ImportError")
    outputs = []
    for line in "".join(blocks("guide.md", "bash")).splitlines():
        result = cli(*shlex.split(line)[1:], cwd=tmp_path)
        assert result.returncode == 0, f"{line}\n{result.stderr}"
        outputs.append(result.stdout)
    demo = dict(re.findall(r"^(all|\w+ alone) +([\d.]+)", outputs[0], re.MULTILINE))
    assert set(demo) == {"all", "audio alone", "phonemes alone", "lyrics alone", "metadata alone"}
    assert float(demo["all"]) > 0.9
    assert "<h1>" in (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    assert set(pd.read_csv(tmp_path / "sure.csv", dtype=str)["candidate"]) >= {"00", "01"}
    monkeypatch.chdir(tmp_path)
    exec(blocks("guide.md", "python")[0], {})


def test_a_users_own_modality(tracks):
    (code,) = blocks("own-modality.md", "python")
    names = {"tracks": tracks.assign(seconds=100 + 10 * (tracks.index // 3) + tracks.index % 3)}
    exec(code, names)
    assert len(code.splitlines()) < 30
    assert names["result"].set_index("name").loc["duration alone", "map"] > 0.9
