"""Outside embeddings are compared as their authors compare them, or as the user says."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import pair_scores
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import coverfuse
from coverfuse import InputError


def plainly(ours, theirs, metric, reduction):
    by_metric = {
        "cosine": 1 - cdist(ours, theirs, "cosine"),
        "dot": ours @ theirs.T,
        "euclidean": -cdist(ours, theirs),
        "sqeuclidean": -cdist(ours, theirs, "sqeuclidean") / ours.shape[1],
    }
    alike, (kind, _, count) = by_metric[metric], reduction.partition("-")
    if not count:
        return {"best": alike.max(), "mean": alike.mean(), "maxmean": alike.max(1).mean()}[kind]
    taken = []
    for row, column in sorted(np.ndindex(alike.shape), key=lambda cell: -alike[cell]):
        if kind == "top" or all(row != a and column != b for a, b in taken):
            taken.append((row, column))
    return np.mean([alike[cell] for cell in taken[: int(count)]])


def segments(seed, tracks=5, most=14, width=6):
    generator = np.random.default_rng(seed)
    return {f"t{n}": generator.normal(size=(generator.integers(1, most), width)) for n in range(tracks)}


def expected(embeddings, way, queries=None):
    pairs = [(q, c) for q in sorted(queries or embeddings) for c in sorted(embeddings) if q != c]
    return pytest.approx(
        [plainly((queries or embeddings)[q], embeddings[c], *way.split(":")) for q, c in pairs], abs=1e-4
    )


@given(
    st.integers(0, 999),
    st.sampled_from(["cosine", "dot", "euclidean", "sqeuclidean"]),
    st.sampled_from(["best", "mean", "maxmean", "top-3", "pairs-1", "pairs-10"]),
)
def test_every_comparison_equals_its_definition(seed, metric, reduction):
    embeddings, way = segments(seed), f"{metric}:{reduction}"
    assert pair_scores(coverfuse.rerank(embeddings, compare_by=way)).tolist() == expected(embeddings, way)
    best = coverfuse.rerank(embeddings, compare_by=way, top=1)
    assert best["score"].tolist() == pytest.approx(
        pair_scores(coverfuse.rerank(embeddings, compare_by=way)).groupby("query").max().tolist()
    )


def test_a_recognised_layout_brings_its_own(tmp_path):
    embeddings, clips = segments(0, width=1024), {"clip": segments(1, width=1024)["t0"]}
    units = {name: own / np.linalg.norm(own, axis=1, keepdims=True) for name, own in embeddings.items()}
    for folder in ("clews", "fish", "hunter/query_embed", "hunter/ref_embed", "other"):
        (tmp_path / folder).mkdir(parents=True)
    for name, own in embeddings.items():
        torch.save(torch.tensor(own), tmp_path / f"clews/{name}.pt")
        np.save(tmp_path / f"fish/{name}.npy", units[name])
        np.save(tmp_path / f"other/{name}.npy", own)
    for side, tracks in (("query_embed", clips | {"t1": embeddings["t1"]}), ("ref_embed", embeddings)):
        for name, own in tracks.items():
            for number, chunk in enumerate(own):
                np.save(tmp_path / f"hunter/{side}/{name}-▁start-{15 * number}.npy", chunk)
    for folder, way in (("clews", "sqeuclidean:pairs-10"), ("fish", "cosine:best"), ("other", "cosine:maxmean")):
        assert pair_scores(coverfuse.rerank(tmp_path / folder)).tolist() == expected(embeddings, way)
        labels = pd.DataFrame({"id": list(embeddings), "work": list("aabbb")})
        assert coverfuse.evaluate(tmp_path / folder, labels)["compared_by"][0].startswith(way)
    hunted = pair_scores(coverfuse.rerank(tmp_path / "hunter"))
    assert hunted.tolist() == expected(embeddings, "cosine:best", clips | {"t1": embeddings["t1"]})


def test_a_ranker_weighs_several_comparisons_and_keeps_to_them(tmp_path):
    generator, labels = (
        np.random.default_rng(0),
        pd.DataFrame({"id": list(segments(0, 60)), "work": np.arange(60) // 3}),
    )
    hooks = generator.normal(size=(20, 16))
    embeddings = {
        name: np.vstack([own, hooks[n // 3]]) for n, (name, own) in enumerate(segments(0, 60, width=16).items())
    }
    options = {"scores": {"mine": embeddings}}
    ranker = coverfuse.train(labels, compare_by=["mine=best", "dot:mean"], output=tmp_path, **options)
    report = ranker.report_.set_index("name")["map"]
    assert report["ranker"] > 0.95 and report["mine.cosine_best"] == 1 > report["mine.dot_mean"]
    assert ranker.feature_importances_.index[0] == "mine.cosine_best"
    assert {"mine.cosine_best", "mine.dot_mean"} < set(coverfuse.rank(labels, ranker=tmp_path, **options))
    with pytest.raises(InputError, match="the ranker compares mine by cosine:best, dot:mean"):
        coverfuse.rank(labels, ranker=tmp_path, compare_by="euclidean", **options)
    with pytest.raises(InputError, match="cannot be compared by 'manhattan'"):
        coverfuse.rerank(embeddings, compare_by="manhattan")
