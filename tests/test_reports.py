"""Tables to paste, figures, and the report in a real browser."""

import hashlib
import shutil
import signal
import subprocess
import sys
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from conftest import HOSTILE, make_tracks

import coverfuse
from coverfuse import InputError
from coverfuse.eval.html import render
from coverfuse.runtime import invocation

# A terminal escape, a bell, an 8-bit escape, a right-to-left override and a right-to-left isolate.
CONTROLS = "\x1b[31m\x07\x9b\u202e\u2067"


def control_characters(text):
    """Return the control and direction characters in a text, by Unicode's own categories, but for line ends."""
    return {character for character in text if unicodedata.category(character) in ("Cc", "Cf")} - {"\n"}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """An ablation with a weak outside system, in every format."""
    folder, tracks = tmp_path_factory.mktemp("reports"), make_tracks(20)
    tracks["title"] += f" {HOSTILE}"
    noisy = np.random.default_rng(0).normal(size=(60, 20)) + 2.5 * np.eye(20).repeat(3, 0)
    np.savez(folder / "mine.npz", **dict(zip(tracks["id"], noisy, strict=True)))
    names = ["t.tex", "t.md", "t.csv", "t.html", "all.pdf", "calibration.svg"]
    options = {"modalities": "audio,metadata,my_net", "scores": {"my_net": folder / "mine.npz"}, "features": True}
    results = coverfuse.ablate(tracks, folds=2, output=[folder / name for name in names], **options)
    return folder, tracks, results.set_index("name")


def test_the_outside_system_has_the_figures_that_evaluate_gives(reports):
    folder, tracks, results = reports
    alone = coverfuse.evaluate(folder / "mine.npz", tracks).iloc[0]
    assert results.loc["my_net", ["map", "mr1", "nar"]].tolist() == pytest.approx(alone[["map", "mr1", "nar"]].tolist())
    assert results.loc["my_net", "kind"] == "system"
    assert results["importance"].sum() == pytest.approx(1)


def test_tables_have_bold_marks_and_a_record(reports):
    folder, _, results = reports
    tex, markdown = ((folder / name).read_text() for name in ("t.tex", "t.md"))
    number = list(results.index).index("my_net") + 1
    assert f"{number} & my\\_net & {results.loc['my_net', 'map']:.3f}" in tex
    assert r"1 & all & \textbf{1.000}\textsuperscript{" in tex and "$p < 0.001$" in tex
    assert "**1.000**<sup>" in markdown and "p < 0.001" in markdown
    digest = hashlib.sha256((folder / "mine.npz").read_bytes()).hexdigest()[:16]
    for name in ("t.tex", "t.md", "t.csv", "t.html", "calibration.svg"):
        text = (folder / name).read_text()
        assert all(fact in text for fact in (coverfuse.__version__, "coverfuse.ablate(", digest, "bundled:chroma"))
    assert (folder / "all.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_whatever_a_run_is_called(reports, tmp_path):
    folder, tracks, _ = reports
    runs = dict.fromkeys([HOSTILE, "[a]_b ~^ 50% #1 \\input{x}\nnext"], folder / "mine.npz")
    coverfuse.evaluate(runs, tracks, output=tmp_path / "odd.tex")
    body = "".join(rf"\input{{{path}}}\par" for path in (folder / "t.tex", tmp_path / "odd.tex"))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "paper.pdf").exists()


def test_the_page_in_a_browser(reports, browser):
    page = browser(reports[0] / "t.html")
    assert "Of my_net" in page.text and "Its highest non-cover" in page.text and HOSTILE in page.text


@pytest.mark.parametrize("from_command_line", [False, True])
def test_control_characters_in_names_reach_no_report(tmp_path, monkeypatch, from_command_line):
    tracks = pd.DataFrame({"work": ["a", "a", "b", "b"], "id": [f"id{CONTROLS}{number}" for number in range(4)]})
    tracks["title"] = f"title{CONTROLS}end"
    tracks["genre"] = f"genre{CONTROLS}end"
    first, cover, other, _ = tracks["id"]
    run = tmp_path / f"file{CONTROLS}end.csv"
    pd.DataFrame({"query": first, "candidate": [other, cover], "score": [0.9, 0.1]}).to_csv(run, index=False)
    if from_command_line:
        monkeypatch.setattr(invocation, "command_line", ["coverfuse", "evaluate", str(run), "undecodable\udcff"])

    outputs = [tmp_path / f"report{ending}" for ending in (".md", ".tex", ".html", ".svg")]
    runs = {f"system{CONTROLS}end": run, "plain": run}
    results = coverfuse.evaluate(runs, tracks, by="genre", own_queries=True, output=outputs)

    assert results["name"][0] == f"system{CONTROLS}end"  # data keeps the user's names
    for output in outputs:
        text = output.read_text(encoding="utf-8")
        assert not control_characters(text), output.name
        assert "system " in text and "file " in text, output.name
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"{name} [31m" in page for name in ("id", "title", "genre"))
    ElementTree.parse(tmp_path / "report.svg")  # XML forbids most control characters


def test_a_page_cleans_any_value_that_it_prints():
    page = render("groups", works=[], unreadable={}, alone=[f"<b>text{CONTROLS}", Path(f"path{CONTROLS}")])
    assert not control_characters(page)
    assert "<li>&lt;b&gt;text [31m" in page and "<li>path [31m" in page


def test_marks_compare_all_pairs():
    qrels = {f"q{n}": {"a": 1} for n in range(40)}
    at_rank = {
        rank: {q: dict(zip("bcd"[: rank - 1] + "a", [4, 3, 2], strict=False)) for q in qrels} for rank in (1, 2, 3)
    }
    result = coverfuse.evaluate([at_rank[2], at_rank[1], at_rank[3], at_rank[2]], qrels=qrels, metrics="map,mr1")
    assert result["map_beats"].tolist() == result["mr1_beats"].tolist() == ["3", "1,3,4", "", "3"]


def test_rows_metrics_queries_and_seed(tracks, tmp_path):
    tracks["lyrics"] = tracks["lyrics"].str[:30]
    options = {"modalities": "phonemes,lyrics", "folds": 2}
    rows = coverfuse.ablate(tracks, rows="lyrics alone,all", metrics="nar,map", output=tmp_path / "t.md", **options)
    assert rows["name"].tolist() == ["lyrics alone", "all"]
    assert (tmp_path / "t.md").read_text().split("\n")[0].replace("|", " ").split() == ["#", "System", "NAR", "MAP"]
    each = coverfuse.ablate(tracks, rows="ranker", per_query=True, **options)
    assert each.query("name == 'all'")["query"].tolist() == tracks["id"].tolist()
    assert each.groupby("name")["map"].mean()["all"] == pytest.approx(rows["map"][1])
    assert coverfuse.ablate(tracks, rows="all", seed=1, **options)["map_low"][0] != rows["map_low"][1]
    for wrong, message in (({"rows": "al"}, "no row 'al'"), ({"metrics": "f1"}, "no metric 'f1'")):
        with pytest.raises(InputError, match=message):
            coverfuse.ablate(tracks, **wrong, **options)


def test_an_interrupt_waits_for_no_thread(tracks_file, tmp_path):
    stuck = (
        "import coverfuse.ranking.learning as l, time; l.fit_weights = lambda *_: print(flush=True) or time.sleep(600)"
    )
    heeded = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # a background job ignores it
    command = [
        sys.executable,
        "-c",
        f"{heeded}; {stuck}; from coverfuse.cli import main; main()",
        "ablate",
        tracks_file,
    ]
    with subprocess.Popen(
        [*command, "--modalities", "phonemes", "-o", tmp_path / "t.md"], stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGINT)
        assert job.wait(60) == 130
    assert not list(tmp_path.iterdir())


def test_a_report_of_runs(reports, tmp_path):
    _, tracks, _ = reports
    run = coverfuse.rank(tracks, modalities="audio")
    coverfuse.evaluate(run, tracks, threshold=0.9, output=[tmp_path / "precision-recall.svg", tmp_path / "r.json"])
    assert "Recall" in (tmp_path / "precision-recall.svg").read_text()
    saved = pd.read_json(tmp_path / "r.json").iloc[0]
    assert saved["false_alarms"] + saved["recall"] * 120 == pytest.approx((run["probability"] >= 0.9).sum())
