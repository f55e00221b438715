"""An index answers as its tracks would, grows without redoing them, and survives accidents."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import cli, make_tracks, pair_scores

import coverfuse
from coverfuse.features.audio.matching import LearnedMatch
from coverfuse.indexing.index import Index
from coverfuse.retrieval import indexer, shortlist

QUICK = {"modalities": "audio,phonemes"}


@pytest.mark.parametrize("large", [False, True])
def test_an_index_ranks_as_its_tracks_do(tmp_path, monkeypatch, large):
    tracks = make_tracks(30)
    tracks.loc[::7, "lyrics"] = tracks.loc[::5, "title"] = None
    catalogue, queries = tracks[tracks.index % 9 > 0], tracks[tracks.index % 9 == 0]
    if large:
        monkeypatch.setattr(shortlist, "SEARCHED_IN_FULL", 20)
        monkeypatch.setattr(shortlist, "DEPTH", 12)
    coverfuse.index(catalogue, output=tmp_path)
    for asked in (queries, queries[["id", "chroma", "chroma_rate"]][:1], catalogue[:20], catalogue[["id"]][:2]):
        direct, indexed = (coverfuse.rank(source, queries=asked, top=5) for source in (catalogue, tmp_path))
        assert indexed["query"].tolist() == direct["query"].tolist()
        # In a large one, vectors are searched as bytes, so the last of the neighbours may differ.
        same = pair_scores(indexed, "probability") - pair_scores(direct, "probability")
        assert (same.abs() < 1e-3).mean() >= (0.9 if large else 1)
        assert indexed["candidate"][::5].tolist() == direct["candidate"][::5].tolist()


def test_appending_costs_only_the_new_tracks_and_finds_them(tmp_path, monkeypatch):
    monkeypatch.setattr(indexer, "SEGMENT", 16)
    tracks, pairs, score = make_tracks(20), [], LearnedMatch.score
    assert set(coverfuse.index(tracks[:48], output=tmp_path, **QUICK)["status"]) == {"added"}
    monkeypatch.setattr(LearnedMatch, "score", lambda self, q, c: pairs.append(len(q)) or score(self, q, c))
    for end in range(49, 61):
        pairs.clear()
        statuses = coverfuse.index(tracks[:end], output=tmp_path)["status"]
        assert statuses.tolist() == ["unchanged"] * (end - 1) + ["added"]
        assert sum(pairs) == 16  # the one track against the sample
    assert [len(segment) for segment in Index.open(tmp_path).segments.parts] == [16, 16, 16, 8, 4]
    assert len(list(tmp_path.glob("*.arrow"))) == 2 * 5 + 1
    assert coverfuse.evaluate(coverfuse.rank(tmp_path, queries=tracks[["id"]]), tmp_path)["map"][0] == 1


def test_a_changed_track_takes_its_old_selfs_place(tmp_path, tracks):
    coverfuse.index(tracks, output=tmp_path, **QUICK)
    stranger, query = make_tracks(1, 2, first=99).iloc[[0]].assign(id="t0-0"), make_tracks(1, 2, first=99)[1:]
    assert coverfuse.index(stranger, output=tmp_path)["status"].tolist() == ["replaced"]
    run = coverfuse.rank(tmp_path, queries=query, top="all")
    assert (run["candidate"][0], len(run)) == ("t0-0", len(tracks))
    assert coverfuse.rank(tmp_path, queries=tracks[1:2], top=2)["probability"].round().tolist() == [1, 0]


def test_another_albums_namesake_replaces_nothing(songs, tmp_path):
    coverfuse.index(songs / "work0", output=tmp_path, modalities="audio")
    for album in (songs / "work1", coverfuse.load_tracks(songs / "work1").drop(columns="dataset")):
        with pytest.raises(coverfuse.InputError, match="already has the ids 'take"):
            coverfuse.index(album, output=tmp_path)


def test_a_small_index_is_recounted_as_it_doubles_and_never_loses_a_track(tracks_file, tmp_path):
    tracks = coverfuse.load_tracks(tracks_file)
    for part in (tracks[:2], tracks[2:30]):
        coverfuse.index(part, output=tmp_path / "index", **QUICK)
    runs = [coverfuse.rank(source, queries=tracks[30:], **QUICK) for source in (tmp_path / "index", tracks[:30])]
    assert pair_scores(runs[0]).to_numpy() == pytest.approx(pair_scores(runs[1]).to_numpy(), abs=0.05)

    np.save(tmp_path / "gone.npy", np.load(tracks["chroma"][0]))
    coverfuse.index(tracks[:1].assign(chroma=tmp_path / "gone.npy"), output=tmp_path / "other", modalities="audio")
    (tmp_path / "gone.npy").unlink()
    coverfuse.index(tracks[3:], output=tmp_path / "other")
    assert coverfuse.rank(tmp_path / "other", queries=tracks[1:2])["candidate"][0] == "t0-0"


def test_unreadable_tracks_are_left_for_later(tracks, tmp_path):
    tracks.at[0, "chroma"] = str(tmp_path / "late.npy")
    with pytest.warns(coverfuse.SkippedFileWarning, match="late.npy"):
        assert coverfuse.index(tracks, output=tmp_path / "index", **QUICK)["status"][0] == "skipped"
    np.save(tmp_path / "late.npy", tracks["chroma"][1])
    assert coverfuse.index(tracks, output=tmp_path / "index")["status"].value_counts()["added"] == 1


def test_queries_seen_in_training_are_marked(tracks, tmp_path):
    coverfuse.index(tracks, output=tmp_path, **QUICK)
    queries = pd.concat([tracks[:1], make_tracks(1, 4)[3:], tracks[-1:]])  # trained on, of such a work, and neither
    run = coverfuse.rank(tmp_path, queries=queries, ranker=coverfuse.train(tracks[:30], folds=2, **QUICK), top=1)
    assert run["seen_in_training"].tolist() == [True, True, False]


def test_what_does_not_fit_is_refused(tracks, tmp_path):
    folder = tmp_path / "index"
    coverfuse.index(tracks, output=folder, modalities="audio")
    coverfuse.finetune("chroma", tracks, output=tmp_path / "model", steps=0, from_scratch=True)
    for options, message in (({"modalities": "lyrics"}, "indexes audio"), ({"models": tmp_path / "model"}, "'chroma'")):
        with pytest.raises(coverfuse.InputError, match=message):
            coverfuse.rank(folder, queries=make_tracks(1, first=99), **options)
        with pytest.raises(coverfuse.InputError, match=message):
            coverfuse.index(make_tracks(1, first=99), output=folder, **options)
    with pytest.raises(coverfuse.InputError, match="kind chroma"):
        coverfuse.index(tracks, output=tmp_path / "model")
    with pytest.raises(coverfuse.InputError, match="kind index"):
        coverfuse.train(tracks, output=folder, modalities="audio")
    (arrays,) = folder.glob("*.arrays.arrow")
    (tmp_path / "half").write_bytes(arrays.read_bytes()[:5000])
    (tmp_path / "half").replace(arrays)
    assert "the index is damaged" in cli("rank", folder, "-o", tmp_path / "run.csv").stderr


def test_two_writers_take_turns(tracks_file, tmp_path):
    tracks = coverfuse.load_tracks(tracks_file)
    for number in (0, 1):
        tracks[number::2].to_csv(tmp_path / f"{number}.csv", index=False)
    command = [sys.executable, "-m", "coverfuse", "index", "--modalities", "phonemes", "-o", tmp_path / "index"]
    assert [p.wait() for p in [subprocess.Popen([*command, tmp_path / f"{n}.csv"]) for n in (0, 1)]] == [0, 0]
    assert sorted(coverfuse.load_tracks(tmp_path / "index")["id"]) == sorted(tracks["id"])
