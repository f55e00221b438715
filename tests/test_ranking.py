"""Context, shortlists, rankers and ablations."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import make_tracks, pair_scores
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import coverfuse
from coverfuse import Config, InputError, Ranker
from coverfuse.data.inputs import read_inputs
from coverfuse.experiments.study import study
from coverfuse.ranking.normalisation import COHORT_SIZE, Reference
from coverfuse.retrieval import shortlist


@pytest.fixture(scope="module")
def ranker(tracks_file):
    return coverfuse.train(tracks_file)


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-1e6, 1e6, width=32)), min_size=1, max_size=40))
def test_reciprocal_ranks_count_the_better_scores(entries):
    owners, scores = map(np.array, zip(*entries, strict=True))
    same = owners[:, None] == owners
    better = (same & (scores > scores[:, None])).sum(1)
    ranks = Reference(owners, scores, 4).reciprocal_ranks(owners, scores)
    assert ranks == pytest.approx(1 / (1 + better * COHORT_SIZE / same.sum(1)))


@pytest.mark.parametrize("searched_in_full", [600, 10])
def test_one_query_is_ranked_as_it_is_among_all(monkeypatch, searched_in_full):
    monkeypatch.setattr(shortlist, "SEARCHED_IN_FULL", searched_in_full)
    table = make_tracks(40)
    options = {"modalities": "phonemes,metadata", "top": 10}
    among_all = coverfuse.rank(table, **options).query("query == 't3-1'").reset_index(drop=True)
    pd.testing.assert_frame_equal(coverfuse.rank(table, queries=pd.DataFrame({"id": ["t3-1"]}), **options), among_all)
    assert set(among_all["candidate"][:2]) == {"t3-0", "t3-2"}


def test_labels_ids_and_row_order_reach_no_score():
    table = make_tracks(25)
    disguised = table.assign(id="x" + table["id"].str[::-1], work=None).sample(frac=1, random_state=0)
    run = coverfuse.rank(disguised, modalities="audio,phonemes", top="all")
    run[["query", "candidate"]] = run[["query", "candidate"]].map(lambda name: name[:0:-1])
    expected = coverfuse.rank(table, modalities="audio,phonemes", top="all")
    pd.testing.assert_series_equal(pair_scores(run), pair_scores(expected))


def test_a_cover_that_the_shortlist_missed_stays_missed():
    table = pd.DataFrame({"id": range(700), "work": np.arange(700) // 2})
    table["phonemes"] = ["".join(row) for row in np.random.default_rng(0).choice(list("aeioupstkmnlr"), (700, 40))]
    report = coverfuse.train(table, folds=2).report_
    assert report["listed"][0] < 0.3
    assert report["map"][0] < 0.05


def test_training_folds_hold_nothing_of_the_test_works(tracks):
    config = Config(modalities="phonemes")
    found = study(config, read_inputs(config, tracks))
    pairs = found.examples.table[["query", "candidate"]].to_numpy()
    for training, test in found.examples.split(5):
        assert not set(found.labels.works[pairs[training]].ravel()) & set(found.labels.works[pairs[test, 0]])


def test_a_saved_ranker_scores_new_works_the_same(ranker, tmp_path):
    others = make_tracks(6, first=50)
    ranker.save(tmp_path / "ranker")
    run = coverfuse.rank(others, ranker=tmp_path / "ranker", explain=True)
    pd.testing.assert_frame_equal(run, coverfuse.rank(others, ranker=ranker, explain=True))
    assert coverfuse.evaluate(run, others)["map"][0] == 1
    assert run.filter(like="@share").sum(axis=1).to_numpy() == pytest.approx(run["score"], abs=1e-4)
    assert sorted(file.name for file in (tmp_path / "ranker").iterdir()) == ["model.json", "trees.txt"]


def test_a_damaged_or_newer_ranker_is_refused(ranker, tmp_path):
    ranker.save(tmp_path)
    (tmp_path / "trees.txt").write_text("tree\n")
    with pytest.raises(InputError, match="damaged"):
        Ranker.load(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 3, "kind": "ranker"}')
    with pytest.raises(InputError, match="newer coverfuse"):
        Ranker.load(tmp_path)


def test_a_ranker_with_other_features_or_models_is_refused(ranker, tracks, tmp_path):
    outside = pd.DataFrame({"query": ["t0-0"], "candidate": ["t0-1"], "score": [1.0]})
    with pytest.raises(InputError, match="not on 'theirs'"):
        coverfuse.rank(tracks, ranker=ranker, scores={"theirs": outside})
    ranker.save(tmp_path)
    card = json.loads((tmp_path / "model.json").read_text())
    card["manifest"]["models"]["audio.encoder"] = {"name": "my-encoder", "digest": "another"}
    (tmp_path / "model.json").write_text(json.dumps(card))
    with pytest.raises(InputError, match=r"trained with my-encoder as audio\.encoder"):
        coverfuse.rank(tracks, ranker=tmp_path)


@pytest.mark.parametrize("own", [True, False])
def test_an_instrumental_is_not_scored_as_a_mismatch(ranker, own):
    table = make_tracks(10, first=50).drop(columns="title")
    table.loc[1, "lyrics"] = None
    table.loc[2, "lyrics"] = make_tracks(1, first=99)["lyrics"][0]
    table.at[2, "chroma"] = table["chroma"][1]
    run = coverfuse.rank(table, ranker=ranker if own else None).query("query == 't50-0'")
    assert run["candidate"].tolist()[:2] == ["t50-1", "t50-2"]
    assert np.isnan(run["lyrics.tfidf"].iloc[0])


def test_works_seen_in_training_are_left_out(ranker, tracks_file):
    assert "w0" not in json.dumps(ranker.trained_on_)
    seen = coverfuse.load_tracks(tracks_file).drop(columns="dataset").head(6).assign(id=list("abcdef"))
    with pytest.raises(InputError, match="trained on the works of all 6 queries"):
        coverfuse.evaluate(coverfuse.rank(seen, ranker=ranker), seen)
    new_versions = make_tracks(1, versions=5).tail(2)
    other_set = make_tracks(2, first=70).assign(work=["w0"] * 3 + ["w1"] * 3, dataset="another")
    by_id = pd.concat([new_versions.assign(work="w5", dataset=tracks_file.parent.name), make_tracks(2, first=60)])
    for table, left_out in ((pd.concat([seen, make_tracks(2, first=60)]), 6), (by_id, 2), (other_set, 0)):
        result = coverfuse.evaluate(coverfuse.rank(table, ranker=ranker), table).iloc[0]
        assert (result["queries"], result["seen_in_training"]) == (6, left_out)


def test_a_query_with_no_cover_finds_none(caplog):
    table = make_tracks(12, first=50).drop(index=[1, 2])
    with caplog.at_level("INFO"):
        run = coverfuse.rank(table, precision=0.9)
    assert "none found for 1 of 34 queries: 't50-0'" in caplog.text
    assert (run["query"].str[:3] == run["candidate"].str[:3]).mean() >= 0.9


def test_the_ranker_is_an_estimator_on_plain_tables():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"query": np.repeat(np.arange(30), 20), "candidate": np.arange(600) + 100})
    covers = np.tile(np.arange(20) < 2, 30)
    table = table.assign(**{"good.score": generator.normal(3 * covers), "noise.score": generator.normal(size=600)})
    fitted = clone(Ranker(search=True, measure="ndcg", folds=2)).fit(table[:400], covers[:400])
    assert fitted.score(table[400:], covers[400:]) > 0.85
    assert fitted.fusion_.weights["good"] > 3 * fitted.fusion_.weights["noise"]
    assert fitted.predict_proba(table[400:])[covers[400:], 1].mean() > 0.5


def test_train_says_when_a_baseline_wins(caplog):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"query": np.repeat(np.arange(12), 10), "candidate": np.arange(120) + 100})
    table = table.assign(
        label=np.tile(np.arange(10) == 0, 12), a_sim=generator.random(120), b_sim=generator.random(120)
    )
    report = coverfuse.train(candidates=table).report_
    assert f"the ranker loses to {report['name'][report['map'].idxmax()]}" in caplog.text


def test_heard_features_move_the_default_ranker(songs, monkeypatch):
    from coverfuse.features import scorers

    heard = coverfuse.extract(songs, modalities="lyrics")
    as_text = coverfuse.load_tracks(songs).assign(lyrics=heard["lyrics"])
    from_audio, from_text = (coverfuse.rank(t, modalities="phonemes") for t in (songs, as_text))
    assert not np.allclose(pair_scores(from_audio), pair_scores(from_text))

    before = pair_scores(coverfuse.rank(songs, modalities="lyrics"))
    score = scorers.MaxMean.score
    monkeypatch.setattr(scorers.MaxMean, "score", lambda *pair: 1.5 - score(*pair))
    after = pair_scores(coverfuse.rank(songs, modalities="lyrics"))
    assert (before.groupby("query").rank() != after.groupby("query").rank()).any()


def test_the_ablation_and_its_reports(tracks, tmp_path):
    tracks["title"] = "<script>alert(1)</script> " + tracks["id"].map(hash).astype(str).str[-5:]
    tracks["decade_&"] = np.where(tracks.index < 21, "60s", "70s")
    outputs = [tmp_path / f"report{ending}" for ending in (".html", ".md", ".tex", ".json")]
    options = {"modalities": "audio,phonemes,metadata", "features": True, "by": ["decade_&"], "folds": 3}
    result = coverfuse.ablate(tracks, output=outputs, **options)
    whole = result.query("slice == 'all'").set_index("name")

    assert (whole["kind"] == "ranker").sum() == 7
    assert whole.loc["all", "map"] > 0.95 > 0.4 > whole.loc["metadata alone", "map"]
    assert whole.loc["metadata alone", "p_value"] < 0.05
    assert abs(whole.loc["metadata alone", "shapley"]) < 0.1 < whole.loc["audio alone", "shapley"]
    assert {"sum of z-scores", "reciprocal rank fusion", "LambdaMART on raw scores", "audio.qmax"} <= set(whole.index)
    page, markdown, latex, records = (path.read_text() for path in outputs)
    assert "<script>" not in page
    assert "decade_&amp;=60s" in page
    assert "without audio" in markdown
    assert r"decade\_\&=60s" in latex
    assert len(json.loads(records)) == len(result)
