"""An index answers as its tracks would, grows without redoing them, and survives accidents."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from conftest import cli, make_tracks, pair_scores

import coverfuse
from coverfuse.catalogue import approximate
from coverfuse.catalogue.index import Index
from coverfuse.features.audio.matching import LearnedMatch
from coverfuse.indexing import segmenting
from coverfuse.retrieval import shortlist
from coverfuse.runtime.store import Store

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
    monkeypatch.setattr(segmenting, "SEGMENT_SIZE", 16)
    tracks, pairs, score = make_tracks(20), [], LearnedMatch.score
    assert set(coverfuse.index(tracks[:48], output=tmp_path, **QUICK)["status"]) == {"added"}
    monkeypatch.setattr(LearnedMatch, "score", lambda self, q, c: pairs.append(len(q)) or score(self, q, c))
    for end in range(49, 61):
        pairs.clear()
        statuses = coverfuse.index(tracks[:end], output=tmp_path)["status"]
        assert statuses.tolist() == ["unchanged"] * (end - 1) + ["added"]
        assert sum(pairs) == 16  # the one track against the sample
    assert [len(segment) for segment in Index.open(tmp_path, Store()).segments.parts] == [16, 16, 16, 8, 4]
    assert len(list(tmp_path.glob("*.arrow"))) == 3 * 5 + 2
    assert coverfuse.evaluate(coverfuse.rank(tmp_path, queries=tracks[["id"]]), tmp_path)["map"][0] == 1


def test_a_changed_track_takes_its_old_selfs_place(tmp_path, tracks):
    coverfuse.index(tracks, output=tmp_path, **QUICK)
    stranger, query = make_tracks(1, 2, first=99).iloc[[0]].assign(id="t0-0"), make_tracks(1, 2, first=99)[1:]
    with pytest.raises(coverfuse.InputError, match="already has the ids 't0-0', with other recordings"):
        coverfuse.index(stranger, output=tmp_path)
    assert coverfuse.index(stranger, output=tmp_path, replace=True)["status"].tolist() == ["replaced"]
    run = coverfuse.rank(tmp_path, queries=query, top="all")
    assert (run["candidate"][0], len(run)) == ("t0-0", len(tracks))
    assert coverfuse.rank(tmp_path, queries=tracks[1:2], top=2)["probability"].round().tolist() == [1, 0]


def test_a_reused_file_name_keeps_both_songs_and_other_tags_make_no_other(songs, tmp_path):
    inbox, index = tmp_path / "inbox", tmp_path / "index"
    inbox.mkdir()
    shutil.copy(songs / "work0/take0.flac", inbox / "01.flac")
    coverfuse.index(inbox, output=index, modalities="audio")
    with soundfile.SoundFile(inbox / "01.flac", "w", 16000, 1) as file:
        file.title = "Bell"
        file.write(soundfile.read(songs / "work0/take0.flac")[0])
    assert coverfuse.index(inbox, output=index)["status"].tolist() == ["updated"]
    shutil.copy(songs / "work1/take0.flac", inbox / "01.flac")
    assert [coverfuse.index(inbox, output=index)["status"][0] for _ in range(2)] == ["added", "unchanged"]
    with pytest.raises(coverfuse.InputError, match="already has the ids '01'"):
        coverfuse.index(coverfuse.load_tracks(inbox), output=index)
    first, second = (coverfuse.rank(index, queries=songs / f"work{n}/take1.flac")["candidate"][0] for n in (0, 1))
    assert (first, second[:3]) == ("01", "01~")


def test_an_edit_changes_its_columns_alone_though_the_audio_is_gone(songs, tmp_path):
    tracks = coverfuse.load_tracks(shutil.copytree(songs, tmp_path / "songs")).assign(title=list("abcdefgh"))
    coverfuse.index(tracks, output=tmp_path / "index")
    before = coverfuse.rank(tmp_path / "index")
    shutil.rmtree(tmp_path / "songs")
    (tmp_path / "edits.csv").write_text(
        "id,title,language\nwork0/take0,Morning Bell,fr\nwork0/take1,Morning Bell,\nwork1/take0,,\n"
    )
    done = coverfuse.index(tmp_path / "edits.csv", output=tmp_path / "index", store=tmp_path / "empty")
    assert done["status"].tolist() == ["updated", "updated", "unchanged"]
    after = coverfuse.rank(shutil.copytree(tmp_path / "index", tmp_path / "moved"), store=tmp_path / "empty")
    for feature in ("audio.qmax", "phonemes.local", "lyrics.whisper"):
        pd.testing.assert_series_equal(pair_scores(after, feature), pair_scores(before, feature))
    assert pair_scores(after, "metadata.token_ratio")["work0/take0", "work0/take1"] == 1
    assert coverfuse.ablate(tmp_path / "moved", modalities="audio", folds=2, store=tmp_path / "empty")["map"][0] == 1

    coverfuse.index({"id": ["work2/take0"], "lyrics": ["a wholly new verse of its own"]}, output=tmp_path / "index")
    heard = coverfuse.extract(tmp_path / "index").set_index("id").loc["work2/take0"]
    assert heard["has_audio"] and heard["lyrics"] == "a wholly new verse of its own"


@pytest.mark.parametrize("steps", [[3, 42], [3, 4, 9, 30, 42], [30, 42]])
def test_the_order_of_growth_does_not_matter_though_the_files_are_gone(tracks_file, tmp_path, steps):
    tracks = coverfuse.load_tracks(shutil.copytree(tracks_file.parent, tmp_path / "files"))
    coverfuse.index(tracks, output=tmp_path / "at-once")
    for start, end in zip([0, *steps], steps, strict=False):
        coverfuse.index(tracks[start:end], output=tmp_path / "grown")
        for file in tracks["chroma"][start:end]:
            Path(file).unlink()
    grown, at_once = (pair_scores(coverfuse.rank(tmp_path / name)) for name in ("grown", "at-once"))
    pd.testing.assert_series_equal(grown, at_once, atol=1e-3)


@pytest.mark.parametrize("segment", [10_000, 16])
def test_removed_tracks_are_gone_and_their_space_comes_back(tmp_path, monkeypatch, segment):
    monkeypatch.setattr(segmenting, "SEGMENT_SIZE", segment)
    tracks = make_tracks(30)
    coverfuse.index(tracks, output=tmp_path / "index", **QUICK)
    size = sum(file.stat().st_size for file in (tmp_path / "index").iterdir())
    with pytest.raises(coverfuse.InputError, match="no track 'ghost', so nothing was removed"):
        coverfuse.index(remove=["t0-0", "ghost"], output=tmp_path / "index")
    assert set(coverfuse.index(remove=tracks[30:], output=tmp_path / "index")["status"]) == {"removed"}
    assert sum(file.stat().st_size for file in (tmp_path / "index").iterdir()) < 0.6 * size
    run = coverfuse.rank(tmp_path / "index", queries=tracks[25:35], top="all")
    assert set(run["candidate"]) == set(tracks["id"][:30])
    tracks[:30][["id"]].to_csv(tmp_path / "ids.csv", index=False)
    assert cli("index", "--remove", tmp_path / "ids.csv", "-o", tmp_path / "index").stdout == "30 removed\n"
    assert set(coverfuse.index(tracks[:3], output=tmp_path / "index")["status"]) == {"added"}


def spoil(file, share=0.1):
    with file.open("r+b") as opened:
        opened.seek(file.stat().st_size // 2)
        opened.write(bytes(int(share * file.stat().st_size)))


@pytest.mark.parametrize("segment", [10_000, 16])
def test_damage_names_its_tracks_and_indexing_those_mends_it(tracks, tmp_path, monkeypatch, segment):
    monkeypatch.setattr(segmenting, "SEGMENT_SIZE", segment)
    coverfuse.index(tracks, output=tmp_path, modalities="audio")
    before = coverfuse.rank(tmp_path)
    spoil(tmp_path / f"{Index.open(tmp_path, Store()).segments.parts[-1].name}.arrays.arrow")
    for call in (lambda: coverfuse.rank(tmp_path, queries=tracks[:1]), lambda: coverfuse.index(output=tmp_path)):
        with pytest.raises(
            coverfuse.InputError, match=r"damaged in '\w+\.arrays\.arrow'; index these tracks again"
        ) as error:
            call()
    lost = tracks[[repr(name) in str(error.value) for name in tracks["id"]]]
    assert 0 < len(lost) < len(tracks) / 2
    coverfuse.index(lost, output=tmp_path)
    pd.testing.assert_series_equal(pair_scores(coverfuse.rank(tmp_path)), pair_scores(before), atol=1e-3)


@pytest.mark.parametrize("kind", ["tracks", "spare", "statistics", "search"])
def test_other_damage_loses_nothing(tracks, tmp_path, kind):
    coverfuse.index(tracks, output=tmp_path, modalities="audio,metadata")
    before = coverfuse.rank(tmp_path)
    next(tmp_path.glob(f"*.{kind}.arrow")).unlink()
    with pytest.raises(coverfuse.InputError, match="no track is lost"):
        coverfuse.rank(tmp_path)
    coverfuse.index(output=tmp_path)
    pd.testing.assert_series_equal(pair_scores(coverfuse.rank(tmp_path)), pair_scores(before), atol=1e-3)


def test_damage_that_leaves_no_trace_on_the_file_is_caught_as_it_is_read(tracks, tmp_path):
    coverfuse.index(tracks, output=tmp_path, modalities="audio")
    pipeline = coverfuse.Pipeline()
    catalogue = pipeline.open(tmp_path)
    spoil(next(tmp_path.glob("*.arrays.arrow")))
    with pytest.raises(coverfuse.InputError, match="index these tracks again"):
        pipeline.rank(catalogue, tracks[:1])


def test_approximate_search_finds_what_exact_search_does_as_the_index_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(shortlist, "SEARCHED_IN_FULL", 20)
    monkeypatch.setattr(shortlist, "DEPTH", 5)
    monkeypatch.setattr(segmenting, "SEGMENT_SIZE", 16)
    monkeypatch.setattr(approximate, "EXACT", 30)
    monkeypatch.setattr(approximate, "LONGEST_POSTINGS", 20)
    tracks, held = make_tracks(40), []
    for change, live in (
        ({"tracks": tracks[:66]}, tracks[:66]),
        ({"tracks": tracks[:75]}, tracks[:75]),
        ({"tracks": tracks}, tracks),
        ({"remove": tracks[:3]}, tracks[3:]),
        ({"remove": tracks[3:30]}, tracks[30:]),
    ):
        coverfuse.index(**change, output=tmp_path, **QUICK)
        arrays = Index.open(tmp_path, Store()).approximate.arrays
        held.append(len(arrays["serials"]))
        assert np.diff(arrays["phonemes.tfidf@starts"]).max() == 20
        for modality in ("audio", "phonemes"):
            run = coverfuse.rank(tmp_path, modalities=modality, top=5)
            assert len(run) == 5 * len(live)
            assert coverfuse.evaluate(run, live)["map"][0] > 0.99
    assert held == [66, 66, 120, 117, 90]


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
