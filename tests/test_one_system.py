"""Every way of asking gives the same scores, and each idea has one definition."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_chroma, make_tracks, pair_scores

import coverfuse
from coverfuse import Config, Feature, InputError, Pipeline, Ranker
from coverfuse.features import registry
from coverfuse.features.decoding import RATE
from coverfuse.features.durations import CLIP_SECONDS
from coverfuse.features.scorers import Cosine
from coverfuse.ranking import derived
from coverfuse.ranking.calibration import query_kinds
from coverfuse.retrieval import rankers, selection, shortlist
from coverfuse.synthetic.performance import perform
from coverfuse.synthetic.songbook import SONGS

FRAMES = 2.153
AUDIO = {"modalities": "audio"}


def chroma_track(name, chroma):
    return pd.DataFrame({"id": [name], "chroma": [chroma], "chroma_rate": FRAMES})


def medley(name, *works):
    return chroma_track(name, np.concatenate([make_chroma(work, 9) for work in works]))


@pytest.fixture(scope="module")
def trained():
    with_medley = pd.concat([make_tracks(12, first=30), medley("set", 30, *range(80, 86)).assign(work="w30")])
    return coverfuse.train(with_medley, folds=2, **AUDIO)


@pytest.mark.parametrize("which", ["bundled", "trained"])
def test_rank_rerank_predict_and_an_index_give_the_same_scores(tmp_path, trained, which):
    catalogue = pd.concat([make_tracks(10, 2), medley("long candidate", *range(90, 95), 5)]).drop(columns="work")
    queries = pd.concat([medley("long query", *range(70, 76), 3, 7), chroma_track("song", make_chroma(5, 4))])
    choice, ranker = (trained, trained) if which == "trained" else (None, rankers.default_ranker())
    options = {"queries": queries, "ranker": choice, "top": "all", **AUDIO}
    coverfuse.index(catalogue, output=tmp_path, **AUDIO)

    run = coverfuse.rank(catalogue, **options)
    table = coverfuse.score(catalogue, queries=queries, **AUDIO)
    gains = pair_scores(table, "audio@part")
    assert gains["long query", "t3-0"] > 0.3 and gains["song", "long candidate"] > 0.3
    assert gains["song"].drop("long candidate").eq(0).all()
    for other in (
        table.assign(score=ranker.predict(table), probability=ranker.predict_proba(table, len(catalogue))[:, 1]),
        coverfuse.rerank(run[["query", "candidate"]], tracks=catalogue, **options),
        coverfuse.rank(tmp_path, **options),
    ):
        for column in ("score", "probability"):
            pd.testing.assert_series_equal(pair_scores(other, column), pair_scores(run, column), atol=1e-3)


def test_the_four_stages_make_the_run(tracks):
    pipeline = Pipeline(Config(**AUDIO))
    catalogue = pipeline.extract(tracks)
    (table,) = pipeline.score(catalogue, pipeline.shortlist(catalogue, np.arange(len(catalogue))))
    run = pipeline.fuse(catalogue, table, top=3)
    run[["query", "candidate"]] = catalogue.ids.to_numpy()[run[["query", "candidate"]]]
    pd.testing.assert_series_equal(pair_scores(run), pair_scores(coverfuse.rank(tracks, top=3, **AUDIO)))


def test_a_long_querys_windows_reach_its_works_in_a_large_catalogue(monkeypatch):
    monkeypatch.setattr(shortlist, "SEARCHED_IN_FULL", 50)
    pipeline = Pipeline(Config(**AUDIO))
    works = range(0, 120, 10)
    table = pd.concat([make_tracks(120, 1).assign(role="candidate"), medley("set", *works).assign(role="query")])
    catalogue = pipeline.extract(table)
    pairs = pipeline.shortlist(catalogue, catalogue.extracted.queries(), depth=2)
    assert set(catalogue.ids[pairs.candidates]) >= {f"t{work}-0" for work in works}


class Notes(coverfuse.Modality):
    """The mean of each track's frames, which may have any width. It can be cut, and cannot align."""

    name, columns, features = "notes", ("chroma",), (Feature("cosine"),)

    def represent(self, collection):
        return {"frames": list(collection.tracks["chroma"])}

    def seconds(self, collection):
        return np.array([len(frames) / FRAMES for frames in collection.array("frames")])

    def cut(self, collection, spans):
        frames = collection.array("frames")
        return {"frames": [frames[row][round(start * FRAMES) : round(end * FRAMES)] for row, start, end in spans]}

    def scorers(self, collection):
        return [Cosine(self.features[0], [frames.mean(0) - frames.mean() for frames in collection.array("frames")])]


def test_a_modality_that_cannot_align_has_its_best_window_for_a_part():
    profiles = np.random.default_rng(0).random((40, 200))
    songs = pd.concat([chroma_track(f"s{n}", np.tile(profile, (200, 1))) for n, profile in enumerate(profiles[:30])])
    played = chroma_track("set", np.repeat(profiles[[*range(30, 40), 4]], 150, axis=0))
    run = coverfuse.rank(songs, queries=played, modalities=Notes())
    assert run["candidate"][0] == "s4"
    assert pair_scores(coverfuse.score(songs, queries=played, modalities=Notes()), "notes@part")["set", "s4"] > 0


def test_a_new_derived_input_is_read_as_it_is_declared(tracks):
    length = derived.DerivedInput("length", lambda modality: modality.seconds[modality.pairs.queries], 7.0, False)
    derived.MODALITY_INPUTS.append(length)
    try:
        table = coverfuse.score(tracks, **AUDIO)
        fusion = Ranker(folds=2).fit(table, table["cover"], table["work"]).fusion_
    finally:
        derived.MODALITY_INPUTS.remove(length)
    constraints = dict(zip(fusion.inputs, fusion.trees.params["monotone_constraints"], strict=True))
    assert (fusion.neutral["audio@length"], constraints["audio@length"], constraints["audio@part"]) == (7, 0, 1)
    with pytest.raises(InputError, match="'audio@length' is not an input"):
        Ranker(folds=2).fit(table, table["cover"], table["work"])


def test_a_new_built_in_modality_is_used(tracks, monkeypatch, caplog):
    class Year(coverfuse.Modality):
        name, columns, features = "year", ("year",), (Feature("cosine"),)

        def scorers(self, collection):
            return [Cosine(self.features[0], list(np.eye(20)[collection.tracks["year"].to_numpy(int)]))]

    monkeypatch.setattr(registry, "import_modality", with_stand_in(registry.import_modality, Year))
    for module in (registry, selection, rankers):
        monkeypatch.setattr(module, "BUILT_IN", (*module.BUILT_IN, "year"))
    tracks = tracks[["id", "work", "chroma", "chroma_rate"]].assign(year=tracks.index // 3)
    with caplog.at_level("INFO"):
        run = coverfuse.rank(tracks, explain=True, top=2)
    assert (run["year@share"] > 1).all()
    assert "does not know year" in caplog.text


def with_stand_in(import_modality, modality):
    return lambda path: modality() if f".{modality.name}." in path else import_modality(path)


def test_match_seconds_is_where_compare_puts_the_clip():
    songs = [perform(song, 3) for song in SONGS[:3]]
    clip, whole = (perform(SONGS[1], 4), RATE), (np.concatenate(songs), RATE)
    told = coverfuse.compare(clip, whole, modalities="audio,phonemes").iloc[0]
    offsets = [passage["candidate_start"] - passage["start"] for passage in told["passages"]]
    assert np.abs(np.array(offsets) - told["match_seconds"]).min() < 0.21
    assert told["match_seconds"] == pytest.approx(len(songs[0]) / RATE, abs=4)


@pytest.mark.parametrize("seconds", [CLIP_SECONDS - 2, CLIP_SECONDS + 2])
def test_a_clip_is_one_thing_to_the_run_and_to_the_calibration(seconds):
    catalogue = pd.concat([chroma_track(f"t{work}", make_chroma(work, 0, 400)) for work in range(4)])
    query = chroma_track("query", make_chroma(1, 1, round(seconds * FRAMES)))
    table = coverfuse.score(catalogue, queries=query, **AUDIO)
    is_clip = seconds < CLIP_SECONDS
    assert ("match_seconds" in coverfuse.rank(catalogue, queries=query, **AUDIO)) == is_clip
    assert set(query_kinds(table, np.zeros(len(table), int))) == {"audio+clip" if is_clip else "audio"}
