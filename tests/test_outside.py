"""Other systems' scores: every format, their direction, and the rules for odd rows."""

import gzip
import json

import h5py
import numpy as np
import pandas as pd
import pytest
import pytrec_eval
import torch
from conftest import pair_scores
from hypothesis import given
from hypothesis import strategies as st

import coverfuse
from coverfuse import InputError
from coverfuse.data.direction import sign_by_name
from coverfuse.io import matrices, writing
from coverfuse.io.pairs import read_pairs

IDS = ["007", "-Mp6F0u", "NA", "=1+1", "e"]
VECTORS = np.random.default_rng(0).normal(size=(5, 8))
UNITS = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
COSINES = UNITS @ UNITS.T
PAIRS = pd.DataFrame(
    [(q, c, COSINES[i, j]) for i, q in enumerate(IDS) for j, c in enumerate(IDS) if i != j],
    columns=["query", "candidate", "score"],
)
RANKED = PAIRS.assign(rank=PAIRS.groupby("query")["score"].rank(ascending=False).astype(int))


def write_formats(folder):
    PAIRS.set_axis(["Query ID", "docno", "similarity"], axis=1).to_csv(folder / "usual.tsv", sep="\t", index=False)
    PAIRS.assign(distance=1 - PAIRS["score"]).drop(columns="score").to_parquet(folder / "distance.parquet")
    RANKED.drop(columns="score").to_json(folder / "ranks.jsonl", orient="records", lines=True)
    RANKED.assign(score=-RANKED["score"]).to_csv(folder / "ranked-distance.csv", index=False)
    (folder / "run.trec").write_text("".join(f"{q} Q0 {c} {r} {s} x\n" for q, c, s, r in RANKED.to_numpy()))
    rows = [f"{n}\t" + "\t".join(map(str, 1 - row)) for n, row in enumerate(COSINES, 1)]
    listing = [f"{n}\t{name}" for n, name in enumerate(IDS, 1)]
    (folder / "mirex.txt").write_text("\n".join(["My system", *listing, "Q/R\t1\t2\t3\t4\t5", *rows]))
    (folder / "ids.txt").write_text("\n".join(IDS))
    np.save(folder / "distances.npy", 1 - COSINES)
    np.savez(folder / "stored.npz", similarity=COSINES, ids=IDS)
    np.savez_compressed(folder / "vectors.npz", embeddings=VECTORS, ids=IDS)
    with h5py.File(folder / "acoss.h5", "w") as file:
        file["main"] = COSINES
    with h5py.File(folder / "by-id.h5", "w") as file:
        file.update(dict(zip(IDS, VECTORS, strict=True)))
    np.savez(folder / "by-id.npz", **dict(zip(IDS, VECTORS, strict=True)))
    pd.DataFrame(1 - COSINES, IDS, IDS).reindex([*IDS, "Total"], fill_value=9).to_csv(folder / "distance-matrix.csv")
    wide = RANKED.pivot(index="query", columns="rank", values=["candidate", "score"])
    wide.set_axis([f"{name}_{n}" for name, n in wide], axis=1).to_csv(folder / "wide.csv")
    wide["candidate"].add_prefix("Top ").rename(index={"=1+1": "'=1+1"}).replace("=1+1", "'=1+1").to_excel(
        folder / "tops.xlsx"
    )
    PAIRS.set_axis(["q_id", "doc_id", "score"], axis=1).to_csv(folder / "ranx.csv.gz", index=False)
    PAIRS.set_axis(["query_id", "corpus_id", "distilbert_sim"], axis=1).to_csv(
        folder / "livi.txt", sep="\t", index=False, encoding="utf-16"
    )
    lists = RANKED.sort_values("rank").groupby("query")
    (folder / "nested.json").write_text(
        json.dumps({q: dict(own[["candidate", "score"]].to_numpy()) for q, own in lists}, indent=1)
    )
    (folder / "ranked.json").write_text(json.dumps({query: own["candidate"].tolist() for query, own in lists}))
    for orient in ("records", "columns", "split"):
        PAIRS.to_json(folder / f"{orient}.json", orient=orient)
    lines = "".join(f"{q}\t1 {c}  {r} {1 - s} my system\r\n" for q, c, s, r in RANKED.to_numpy())
    (folder / "cr.trec").write_bytes(lines.replace("\r\n", "\r").encode())
    (folder / "odd.trec.gz").write_bytes(gzip.compress(f"# distances\n{lines}".encode()))
    (folder / "each").mkdir()
    for name, vector in zip(IDS, VECTORS, strict=True):
        torch.save(torch.tensor(vector), folder / "each" / f"{name}.pt")


@pytest.mark.parametrize(
    "name",
    "usual.tsv distance.parquet ranks.jsonl ranked-distance.csv run.trec mirex.txt distances.npy stored.npz "
    "vectors.npz acoss.h5 each by-id.h5 by-id.npz distance-matrix.csv wide.csv tops.xlsx ranx.csv.gz livi.txt "
    "nested.json ranked.json records.json columns.json split.json odd.trec.gz cr.trec".split(),
)
def test_every_format_gives_the_same_order(tmp_path, name):
    write_formats(tmp_path)
    run = coverfuse.rerank(tmp_path / name)
    assert pair_scores(run, "rank").tolist() == pair_scores(RANKED, "rank").tolist()
    labels = pd.DataFrame({"id": IDS, "work": list("aabbb")})
    assert coverfuse.evaluate(tmp_path / name, labels)["map"][0] == coverfuse.evaluate(PAIRS, labels)["map"][0]


@pytest.mark.parametrize("name", ["large.npy", "large.npz", "large.h5"])
def test_large_matrices_are_memory_mapped(tmp_path, name):
    matrix = np.random.default_rng(0).random((400, 400))
    np.save(tmp_path / "large.npy", matrix)
    np.savez(tmp_path / "large.npz", main=matrix)
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file["main"] = matrix
    (found,) = matrices.read_arrays(tmp_path / name)[0].values()
    assert isinstance(found, np.memmap)
    assert (found == matrix).all()


def test_mirex_paths_find_their_tracks(tmp_path, songs):
    paths = "".join(f"{n + 1}\t/elsewhere/work{n}/take0.wav\n" for n in range(2))
    (tmp_path / "m.txt").write_text(f"system\n{paths}Q/R\t1\t2\n1\t0\t0.5\n")
    run = coverfuse.rerank(tmp_path / "m.txt", tracks=songs, modalities="candidates")
    assert run[["query", "candidate"]].to_numpy().tolist() == [["work0/take0", "work1/take0"]]


def test_an_unknown_direction_is_asked_for():
    table = PAIRS.rename(columns={"score": "qmax"})
    with pytest.raises(InputError, match="--distance qmax or --similarity qmax"):
        coverfuse.rerank(table)
    scores = [
        pair_scores(coverfuse.rerank(table, **{way: ["qmax"]}), "qmax.score") for way in ("distance", "similarity")
    ]
    assert (scores[0] == -scores[1]).all()


def labelled_lists(queries=40):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"query": np.repeat(np.arange(queries), 10), "candidate": np.arange(queries * 10) + 1000})
    table["label"] = np.tile([2, 3, 1, 1, 0, 0, 0, 0, 0, 0], queries)
    cover = table["label"] >= 2
    return table.assign(
        set_id=table["query"] // 2,
        same_song=None,
        secret=cover.astype(int),
        a=generator.normal(1.5 * cover),
        b=generator.normal(-1.5 * cover),
    )


def test_labels_tell_the_direction_and_never_become_scores(tmp_path):
    table = labelled_lists()
    with pytest.raises(InputError, match="--relevant-from"):
        coverfuse.train(candidates=table)
    ranker = coverfuse.train(candidates=table, relevant_from=2, output=tmp_path / "ranker")
    assert ranker.signs_ == {"a.score": 1, "b.score": -1}
    report = ranker.report_.set_index("name")["map"]
    assert report["ranker"] > max(report["a"], report["b"])

    run = coverfuse.rerank(table, ranker=tmp_path / "ranker")  # the ranker remembers the directions
    assert coverfuse.evaluate(run, relevant_from=2, include_seen=True)["map"][0] > 0.8
    with pytest.raises(InputError, match="the ranker needs 'b'"):
        coverfuse.rerank(table.drop(columns="b"), ranker=ranker)


def test_a_name_that_the_labels_contradict_is_an_error():
    with pytest.raises(InputError, match="looks like a similarity, but the labels say it is a distance"):
        coverfuse.train(candidates=labelled_lists().rename(columns={"b": "b_sim"}), relevant_from=2)


def test_columns_can_be_named():
    table = PAIRS.set_axis(["left", "right", "votes_sim"], axis=1).assign(other_sim=0.5)
    run = coverfuse.rerank(table, columns={"query": "Left", "candidate": "right", "score": "votes_sim"})
    assert [column for column in run if "." in column] == ["votes_sim.score"]


def test_repeats_self_pairs_infinities_and_gaps():
    rows = [("q", "a", 1), ("q", "a", 3), ("q", "q", 9), ("q", "b", np.inf), ("q", "c", -np.inf), ("q", "d", 2)]
    other = pd.DataFrame([("q", "a", 0.5), ("q", "z", 0.1)], columns=PAIRS.columns)
    run = coverfuse.rerank(pd.DataFrame(rows, columns=PAIRS.columns), scores={"other": other}).set_index("candidate")
    assert run["candidates.score"].sort_values().index.tolist() == ["c", "d", "a", "b"]
    assert np.isfinite(run["score"]).all()
    assert run["other.score"].dropna().to_dict() == {"a": 0.5}


def test_ids_that_the_tracks_lack_are_named(tracks):
    with pytest.raises(InputError, match="the tracks lack 'ghost'"):
        coverfuse.rerank(pd.DataFrame({"query": ["t0-0"], "candidate": ["ghost"]}), tracks=tracks)


def test_rerank_returns_its_pairs_and_touches_few_other_tracks():
    class Counting(coverfuse.Modality):
        name = "counting"

        def scorers(self, collection):
            from coverfuse.features.scorers import Cosine

            self.used = collection.has("title").sum()
            return [
                Cosine(coverfuse.Feature("x"), [np.array([1, len(t)]) if t else None for t in collection.text("title")])
            ]

    table = pd.DataFrame({"id": range(1000), "title": [f"song {n}" for n in range(1000)]})
    pairs, modality = pd.DataFrame({"query": ["1", "1", "2"], "candidate": ["5", "900", "1"]}), Counting()
    run = coverfuse.rerank(pairs, tracks=table, modalities=[modality])
    assert pair_scores(run).index.tolist() == list(pairs.itertuples(index=False, name=None))
    assert 64 <= modality.used <= 68


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".parquet", ".jsonl", ".trec", ".mirex"])
def test_runs_read_back(tmp_path, ending):
    run = coverfuse.rerank(PAIRS, output=tmp_path / f"run{ending}")
    labels = pd.DataFrame({"id": IDS, "work": list("aabbb")})
    assert coverfuse.evaluate(tmp_path / f"run{ending}", labels)["map"][0] == coverfuse.evaluate(run, labels)["map"][0]


def test_trec_files_agree_with_pytrec_eval(tmp_path):
    coverfuse.rerank(PAIRS, output=tmp_path / "run.trec")
    (tmp_path / "qrels").write_text("007 0 e 1\n007 0 NA 0\n007 0 unlisted 1\nNA 0 007 1\n")
    qrels = pytrec_eval.parse_qrel((tmp_path / "qrels").read_text().splitlines())
    run = pytrec_eval.parse_run((tmp_path / "run.trec").read_text().splitlines())
    expected = np.mean(
        [query["map"] for query in pytrec_eval.RelevanceEvaluator(qrels, {"map"}).evaluate(run).values()]
    )
    assert coverfuse.evaluate(tmp_path / "run.trec", qrels=tmp_path / "qrels")["map"][0] == pytest.approx(expected)


@given(st.lists(st.text("'=+-@0aé,;\"", min_size=1), min_size=1, max_size=5))
def test_csv_is_safe_in_a_spreadsheet_and_ids_come_back(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("csv") / "run.csv"
    writing.write(pd.DataFrame({"query": ids, "candidate": "c", "score": -1.5}), path, writing.RUNS)
    assert not pd.read_csv(path, dtype=str)["query"].str.match("[=+@-]").any()
    assert read_pairs(path).cells["query"].tolist() == ids


def test_each_system_has_a_row_as_it_was_submitted(real_data):
    lists = real_data / "shs-yt/candidates.csv"
    result = coverfuse.ablate(candidates=lists, relevant_from=2).set_index("name")
    assert set(result["queries"]) == {74}
    assert result.loc[["ditto_pred", "re-move_pred"], "map"].tolist() == pytest.approx([0.539, 0.667], abs=1e-3)
    assert result.loc["all", "map"] > 0.78
    assert result.loc["ditto_pred", "p_value"] < 0.001


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        *((name, 1) for name in ("distilbert_sim", "triplet_loss_sim", "cossim", "pred", "Cosine Similarity")),
        *((name, -1) for name in ("cosine_distance", "simclr_dist", "dist_score", "cosdist", "dtw_cost", "l2")),
        *((name, 0) for name in ("distilbert", "simclr", "lossless", "costello", "triplet_loss_score", "district")),
    ],
)
def test_a_name_is_read_by_its_words(name, sign):
    assert sign_by_name(name) == sign


@pytest.mark.parametrize(
    "scores", [[0.9] * 3, [1 - 1e-9, 1 - 2e-9, 1 - 3e-9], [3e-40, 2e-40, 1e-50], [-900, -901, None]]
)
def test_one_score_alone_keeps_its_order(scores):
    table = pd.DataFrame({"query": "a", "candidate": list("dbc"), "score": scores})
    hub = pd.DataFrame({"query": list("xyz"), "candidate": "d", "score": 5.0})
    for given_as in (table, table.assign(rank=[1, 2, 3])[::-1], pd.concat([table, hub])):
        run = coverfuse.rerank(given_as).query("query == 'a'")
        assert run["candidate"].tolist() == list("dbc")
        assert run["score"].tolist()[:2] == scores[:2]
        assert run["probability"].is_monotonic_decreasing


def test_two_matrices_are_two_systems(tmp_path):
    labels = pd.DataFrame({"id": IDS, "work": list("aabbb")})
    with h5py.File(tmp_path / "fusion.h5", "w") as file:
        file.update({"qmax": np.equal.outer(*[[0, 0, 1, 1, 1]] * 2) * 1.0, "dmax": COSINES})
    result = coverfuse.evaluate({"acoss": tmp_path / "fusion.h5"}, labels).set_index("name")["map"]
    assert result.to_dict() == {"acoss: qmax": 1, "acoss: dmax": coverfuse.evaluate(PAIRS, labels)["map"][0]}
    assert {"qmax.score", "dmax.score"} < set(coverfuse.rerank(tmp_path / "fusion.h5", tracks=labels))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("query,candidate,score\na,b,0.5\na,c,0,9\n", "row 3: 4 cells"),
        ("query,candidate,rank,score\na,b,1,0.5\na,c,0.4\n", "row 3: 3 cells"),
        ("a Q0 b 1 0.9 x\n\na Q0 c 2\n", "row 3: a TREC line needs"),
        ("query,best,next\na,b,c\n", "We need a row for each pair"),
    ],
)
def test_a_broken_list_is_refused_by_its_row(tmp_path, saved, message):
    (tmp_path / "run.txt").write_text(saved)
    with pytest.raises(InputError, match=message):
        coverfuse.evaluate(tmp_path / "run.txt", qrels={"a": {"b": 1}})


def test_a_path_is_never_taken_for_another_folders_file():
    tracks = pd.DataFrame({"id": ["Bell/cover", "Bell/original", "Harbour/original"], "work": [1, 1, 2]})
    with pytest.raises(InputError, match="the tracks lack 'Field/cover'"):
        coverfuse.evaluate({"Field/cover": {"Bell/original": 0.9}}, tracks)
    with pytest.raises(InputError, match="would both be the track 'Bell/cover'"):
        coverfuse.evaluate({"Bell/original": {"old/Bell/cover.wav": 0.9, "new/Bell/cover.wav": 0.1}}, tracks)


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".jsonl", ".trec", ".mirex"])
def test_a_run_that_found_nothing_is_written_and_scores_0(tracks, tmp_path, monkeypatch, ending):
    monkeypatch.setenv("HOME", str(tmp_path))
    strangers = tracks[::3].assign(work="one")
    assert coverfuse.rank(strangers, modalities="phonemes", precision=0.9, output=f"~/run{ending}").empty
    assert coverfuse.evaluate(tmp_path / f"run{ending}", strangers).iloc[0][["queries", "map"]].tolist() == [14, 0]
