"""Works that were trained on stay marked, however the data comes back; other works never are."""

import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import make_tracks

import coverfuse
from coverfuse import InputError


def lists(seed, name="{}", works=True):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame({"query": np.repeat(np.arange(30), 6), "candidate": np.arange(180) + 1000})
    table = table.assign(label=np.tile([1, 0, 0, 0, 0, 0], 30), **({"set_id": table["query"] // 2} if works else {}))
    return table.assign(sim=generator.normal(2 * table["label"]), query=table["query"].map(name.format))


def seen(run):
    return run.groupby("query")["seen_in_training"].all().mean()


@pytest.mark.parametrize("works", [True, False])
def test_lists_without_tracks(tmp_path, works):
    for folder, table in (
        ("first", lists(0, works=works)),
        ("moved", lists(0, works=works)),
        ("other", lists(1, works=works)),
    ):
        (tmp_path / folder).mkdir()
        table.to_csv(tmp_path / folder / "lists.csv", index=False, float_format="%.9f")
    lists(2, works=works).to_csv(tmp_path / "first/retrained.csv", index=False)
    ranker = coverfuse.train(candidates=tmp_path / "first/lists.csv", folds=2)
    for name, share in (("first/lists", 1), ("first/retrained", 1), ("moved/lists", 1), ("other/lists", 0)):
        assert seen(coverfuse.rerank(tmp_path / f"{name}.csv", ranker=ranker)) == share
    assert seen(coverfuse.rerank(lists(0, works=works).drop(columns="label"), ranker=ranker)) == 1


def test_ids_that_are_no_counters_are_known_anywhere():
    ranker = coverfuse.train(candidates=lists(0, "dQw{}Wg-XcQ"), folds=2)
    assert seen(coverfuse.rerank(lists(1, "dQw{}Wg-XcQ"), ranker=ranker)) == 1
    assert seen(coverfuse.rerank(lists(1, "oHg{}Sj-YRH"), ranker=ranker)) == 0


@pytest.mark.parametrize("grouped", [True, False])
def test_after_fit(tracks, tmp_path, grouped):
    table = coverfuse.score(tracks[:30], modalities="phonemes")
    coverfuse.Ranker(folds=2).fit(table, table["cover"], table["work"] if grouped else None).save(tmp_path)
    run = coverfuse.rank(pd.concat([tracks, make_tracks(1, 4)[3:]]), ranker=tmp_path)
    assert set(run.query("seen_in_training")["query"]) == {*tracks["id"][:30], "t0-3"}


def test_a_moved_folder_of_other_versions(tracks_file, tmp_path):
    ranker = coverfuse.train(
        coverfuse.load_tracks(tracks_file).query("~id.str.endswith('2')"), modalities="audio", folds=2
    )
    moved = coverfuse.load_tracks(shutil.copytree(tracks_file.parent, tmp_path / "moved"))
    assert seen(coverfuse.rank(moved, queries=moved[2::3][["id"]], ranker=ranker)) == 1


def test_marks_pass_through_reranking_or_are_said_to_be_lost(tracks, tmp_path, caplog):
    ranker = coverfuse.train(tracks[:30], modalities="phonemes", folds=2)
    coverfuse.rank(tracks, ranker=ranker, output=tmp_path / "run.csv")
    again = coverfuse.rerank(tmp_path / "run.csv", output=tmp_path / "run.trec")
    assert coverfuse.evaluate(again, tracks).iloc[0][["queries", "seen_in_training"]].tolist() == [12, 30]
    assert "a TREC file cannot mark the 30 queries" in caplog.text
    assert set(coverfuse.ablate(tracks, candidates=again, modalities="audio", folds=2)["queries"]) == {12}


def test_no_output_replaces_an_input(tracks_file, tmp_path):
    folder = shutil.copytree(tracks_file.parent, tmp_path / "songs")
    (tmp_path / "link.csv").hardlink_to(folder / "tracks.csv")
    ranker = coverfuse.train(folder, modalities="phonemes", folds=2, output=tmp_path / "ranker")
    lists(0).to_csv(tmp_path / "theirs.csv")
    for call in (
        lambda: coverfuse.extract(folder, output=folder / "tracks.csv"),
        lambda: coverfuse.rank(folder / "tracks.csv", ranker=ranker, output=tmp_path / "link.csv"),
        lambda: coverfuse.ablate(folder, scores={"x": tmp_path / "theirs.csv"}, output=tmp_path / "theirs.csv"),
        lambda: coverfuse.evaluate([tmp_path / "theirs.csv"], output=["a.md", tmp_path / "ranker/../theirs.csv"]),
        lambda: coverfuse.ablate(folder, output=tmp_path / "ranker/model.json"),
    ):
        with pytest.raises(InputError, match="choose another output"):
            call()
