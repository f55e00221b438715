import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import coverfuse
from coverfuse.eval import significance
from coverfuse.eval.splits import assign_folds

TREC_NAMES = {
    "map": "map",
    "mrr": "recip_rank",
    "p@1": "P_1",
    "p@10": "P_10",
    "map@10": "map_cut_10",
    "recall@5": "recall_5",
    "ndcg": "ndcg",
}


def labelled(*works):
    return pd.DataFrame({"id": [f"t{n}" for n in range(len(works))], "work": works})


def run_of(*rows):
    return pd.DataFrame(rows, columns=["query", "candidate", "score"])


@given(seed=st.integers(0, 10**6), size=st.integers(6, 30), depth=st.integers(1, 30))
def test_metrics_equal_pytrec_eval_on_cut_off_runs(seed, size, depth):
    generator = np.random.default_rng(seed)
    tracks = labelled(*generator.integers(size // 2, size=size))
    pairs = tracks.merge(tracks, how="cross").query("id_x != id_y")
    run = pd.DataFrame({"query": pairs["id_x"], "candidate": pairs["id_y"], "score": generator.permutation(len(pairs))})
    run = run.sample(frac=1, random_state=seed).groupby("query").head(depth)
    covers = pairs.query("work_x == work_y").groupby("id_x")["id_y"]
    qrels = {query: dict.fromkeys(group, 1) for query, group in covers}
    lists = {query: dict(zip(g["candidate"], map(float, g["score"]), strict=True)) for query, g in run.groupby("query")}
    expected = pd.DataFrame(pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(lists)).T

    result = coverfuse.evaluate(run, tracks, k=5).iloc[0]

    assert result["queries"] == len(expected)
    for ours, theirs in TREC_NAMES.items():
        assert result[ours] == pytest.approx(expected[theirs].mean())


@given(seed=st.integers(0, 10**6), lowest=st.integers(1, 2))
def test_graded_labels_and_lacking_queries_equal_trec_eval_with_c(seed, lowest):
    generator = np.random.default_rng(seed)
    qrels = {f"q{q}": {"sure": 3} | {f"d{d}": int(generator.integers(4)) for d in range(8)} for q in range(5)}
    run = {f"q{q}": {f"d{d}": generator.random() for d in generator.permutation(12)[:7]} for q in range(1, 7)}
    found = pd.DataFrame(pytrec_eval.RelevanceEvaluator(qrels, {"map", "ndcg"}, lowest).evaluate(run)).T
    for own_queries, count in ((False, 5), (True, 4)):
        result = coverfuse.evaluate(run, qrels=qrels, relevant_from=lowest, own_queries=own_queries).iloc[0]
        assert result[["queries", "map", "ndcg"]].tolist() == pytest.approx(
            [count, *found[["map", "ndcg"]].sum() / count]
        )


def test_queries_can_be_named_beside_qrels():
    run, qrels = {"a": {"b": 1}}, {"a": {"b": 1}, "c": {"d": 1}}
    assert [coverfuse.evaluate(run, qrels=qrels, queries=own)["map"][0] for own in (None, {"id": ["a"]})] == [0.5, 1]


def test_nar_is_the_share_of_strangers_ahead_of_each_cover():
    tracks = labelled(*"aaabcde")
    run = run_of(*(("t0", f"t{n}", -place) for place, n in enumerate([3, 1, 4, 5, 2, 6])))
    whole, cut = (coverfuse.evaluate(own, tracks, own_queries=True)["nar"][0] for own in (run, run[:3]))
    assert whole == pytest.approx(100 * (1 / 4 + 3 / 4) / 2)
    assert cut == pytest.approx(100 * (1 / 4 + (2 + 2 / 2) / 4) / 2)  # two strangers ahead, and half of the rest


def test_a_threshold_counts_false_alarms_of_queries_that_have_no_cover():
    tracks = labelled(*"aabc")
    run = run_of(("t0", "t1", 5), ("t0", "t2", 1), ("t2", "t3", 4), ("t3", "t2", 4), ("t1", "t0", 2))
    for table, threshold in (
        (run, 3),
        (run.assign(probability=run["score"] / 5), 0.6),
        (run.rename(columns={"score": "s"}).assign(distance=-run["score"]), -3),
    ):
        result = coverfuse.evaluate(table, tracks, threshold=threshold).iloc[0]
        assert result[["precision", "recall", "false_alarms"]].tolist() == pytest.approx([1 / 3, 1 / 2, 2])


def test_a_large_difference_stays_significant_among_many_tests():
    differences = np.random.default_rng(0).normal(1, 1, 60)
    assert stats.ttest_1samp(differences, 0).pvalue < significance.paired_p_values(differences, np.arange(60))[0] < 1e-5


def test_covers_come_last_among_ties():
    run = run_of(("t0", "t1", 1.0), ("t0", "t2", 1.0), ("t0", "t3", 1.0), ("t0", "t4", 1.0))
    result = coverfuse.evaluate(run, labelled("a", "a", "a", "b", "c"), own_queries=True).iloc[0]
    assert (result["mr1"], result["map"]) == pytest.approx((3, (1 / 3 + 2 / 4) / 2))


def test_a_missed_cover_gets_its_expected_rank_among_the_unlisted():
    result = coverfuse.evaluate(run_of(("t0", "t2", 1.0)), labelled("a", "a", "b", "c", "d"), own_queries=True).iloc[0]
    assert (result["map"], result["mr1"], result["queries_without_hit"]) == (0, 3, 1)  # rank 2, 3 or 4


def test_self_pairs_and_repeats_do_not_count():
    run = run_of(("t0", "t0", 9.0), ("t0", "t2", 3.0), ("t0", "t1", 2.0), ("t0", "t1", 1.0))
    assert coverfuse.evaluate(run, labelled("a", "a", "b"), own_queries=True)["map"][0] == 0.5


def test_ranks_alone_and_distances_are_read_the_right_way_round():
    tracks, run = labelled("a", "a", "b"), run_of(("t0", "t1", 1), ("t0", "t2", 2))
    maps = [
        coverfuse.evaluate(run.rename(columns={"score": c}), tracks, own_queries=True)["map"][0]
        for c in ("score", "rank", "dist")
    ]
    assert maps == [0.5, 1, 1]


def test_slices_and_paired_tests(tracks):
    tracks["half"] = np.where(tracks.index < 21, "first", "second")
    pairs = tracks[["id", "work"]].merge(tracks[["id", "work"]], how="cross")
    good = pd.DataFrame({"query": pairs["id_x"], "candidate": pairs["id_y"]})
    good["score"] = (pairs["work_x"] == pairs["work_y"]).astype(float)
    runs = {"good": good, "same": good, "bad": good.assign(score=-good["score"])}
    result = coverfuse.evaluate(runs, tracks, by=["half"]).set_index(["slice", "name"])
    assert result.loc[("half=first", "good"), "queries"] == 21
    assert result.loc[("all", "same"), "p_value"] == 1
    assert result.loc[("all", "bad"), "p_value"] < 0.01


def test_paired_test_agrees_with_scipy():
    differences = np.random.default_rng(0).normal(0.4, 1, 12)
    exact = stats.permutation_test((differences,), np.sum, permutation_type="samples").pvalue
    assert significance.paired_p_values(differences, np.arange(12))[0] == pytest.approx(exact, abs=0.02)


def test_more_queries_of_the_same_works_do_not_narrow_an_interval():
    values, works = np.random.default_rng(0).random(40), np.arange(40)
    expected = stats.bootstrap((values,), np.mean, method="percentile", random_state=0).confidence_interval
    assert significance.interval(values.repeat(9), works.repeat(9)) == pytest.approx(expected, abs=0.01)


def test_holm():
    assert significance.holm(np.array([0.04, 0.01, 0.03, 0.5])) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_shapley_shares_of_the_glove_game():
    subsets = ["", "a", "b", "c", "ab", "ac", "bc", "abc"]
    shares = significance.shapley({frozenset(s): np.array(float("c" in s and len(s) > 1)) for s in subsets})
    assert shares == pytest.approx({"a": 1 / 6, "b": 1 / 6, "c": 2 / 3})


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(2, 6))
def test_folds_keep_works_whole_whatever_the_order(works, folds):
    forward, backward = assign_folds(works, folds), assign_folds(works[::-1], folds)[::-1]
    assert (forward == backward).all()
    assert len(set(zip(works, forward, strict=True))) == len(set(works))
