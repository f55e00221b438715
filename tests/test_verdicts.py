"""Answers on collections that are unlike any benchmark. Those that need real music are skipped without it."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from conftest import make_tracks, pair_scores
from hypothesis import given
from hypothesis import strategies as st

import coverfuse
from coverfuse.features.decoding import RATE, decode
from coverfuse.features.metadata.file_names import is_working_name
from coverfuse.features.text import espeak
from coverfuse.ranking.calibration import probabilities
from coverfuse.recipes import hard_conditions
from coverfuse.synthetic.performance import perform, write_performance
from coverfuse.synthetic.songbook import SONGS

RANKERS = pytest.mark.parametrize("ranker", [None, "untrained"])


def verdict(first, second, **options):
    return coverfuse.compare(first, second, **options)["verdict"][0]


def karaoke(real_data, count):
    return sorted((real_data / "karaoke-songs/audio").iterdir())[:count]


@RANKERS
@pytest.mark.parametrize("copies", [False, True])
def test_a_folder_of_one_song_is_all_covers(tmp_path, copies, ranker):
    for number in range(5):
        write_performance(tmp_path / f"{number}.flac", SONGS[1], 0 if copies else number)
    assert coverfuse.rank(tmp_path, ranker=ranker)["probability"].min() > 0.95


def test_real_versions_of_one_song_are_all_covers(real_data):
    tracks = coverfuse.load_tracks(real_data / "web-covers").query("work == 'w0'")
    assert coverfuse.rank(tracks)["probability"].median() > 0.99


def test_unrelated_songs_in_a_language_it_hardly_knows(real_data):
    files = sorted((real_data / "sinhala-songs/audio").iterdir())[:6]
    verdicts = [verdict(*pair) for pair in itertools.combinations(files, 2)]
    assert "cover" not in verdicts
    assert verdicts.count("not a cover") >= 0.85 * len(verdicts)


def test_the_same_talk_before_two_songs_makes_no_cover(real_data):
    words = (
        "Good evening and welcome back to the late show, where we play your favourite records all night long, friends."
    )
    talk = soxr.resample(espeak.speak(words, "en-us"), espeak.SAMPLE_RATE, RATE)[: 8 * RATE]
    first, second = ((np.append(talk, decode(file)[: 90 * RATE]), RATE) for file in karaoke(real_data, 2))
    assert verdict(first, second) == "not a cover"
    assert "welcome" not in coverfuse.extract(first, modalities="lyrics")["lyrics"][0].lower()


def missed(bound, reason):
    """A bound that we mean to reach, and do not yet."""
    return pytest.param(bound, marks=pytest.mark.xfail(strict=True, reason=reason))


@pytest.mark.parametrize("bound", [0.3, missed(0.1, "the ranker has met too few long non-covers")])
def test_two_long_recordings_of_unrelated_songs_are_an_unlikely_cover(real_data, bound):
    songs = hard_conditions.youtube_part(real_data, report=True).drop_duplicates("work").dropna(subset="lyrics")
    rows = [
        {"id": n, "lyrics": " ".join(part["lyrics"]), "chroma": np.vstack([np.load(f) for f in part["chroma"]])}
        for n, part in enumerate((songs[:12], songs[12:24]))
    ]
    assert coverfuse.rank(pd.DataFrame(rows).assign(chroma_rate=2.153))["probability"].max() < bound


@RANKERS
def test_a_silent_file_is_last_and_an_unreadable_one_is_not_there(tmp_path, ranker):
    for number, song in enumerate(SONGS[:4]):
        write_performance(tmp_path / f"{song.title}.flac", song, number)
    soundfile.write(tmp_path / f"{SONGS[0].title} (live).wav", np.zeros(30 * RATE), RATE)
    (tmp_path / f"{SONGS[1].title} (cover).mp3").write_text("not audio")
    with pytest.warns(coverfuse.SkippedFileWarning):
        run = coverfuse.rank(tmp_path, ranker=ranker)
    assert not run[["query", "candidate"]].stack().str.contains("cover").any()
    silent = run[run["candidate"].str.contains("live")]
    assert silent["rank"].tolist() == [4] * 4
    assert silent["probability"].max() < 0.001


@pytest.mark.parametrize("names", [("vocals", "vocals"), ("upload_1041", "upload_1042"), ("original", "suspect")])
def test_a_files_name_decides_nothing(songs, tmp_path, names):
    for other in ("work0/take1", "work3/take0"):
        sources = [songs / "work0/take0.flac", songs / f"{other}.flac"]
        files = [tmp_path / side / f"{name}.flac" for side, name in zip("ab", names, strict=True)]
        for source, file in zip(sources, files, strict=True):
            file.parent.mkdir(exist_ok=True)
            shutil.copy(source, file)
        by_sound = coverfuse.compare(*sources, modalities="audio,melody,phonemes,lyrics")["probability"][0]
        assert coverfuse.compare(*files)["probability"][0] == pytest.approx(by_sound)
        named, nameless = (coverfuse.rank(files, modalities=own) for own in (None, "audio,melody,phonemes,lyrics"))
        assert named["probability"].tolist() == pytest.approx(nameless["probability"].tolist())


def test_which_names_are_no_songs():
    assert all(map(is_working_name, ["IMG 2041", "mix final v2", "9f3a1c77e0b2", "New Recording 12", "client 0042"]))
    assert not any(map(is_working_name, ["99 Luftballons", "Route 66", "Disco 2000", "Yesterday", "Piano Man", "සඳ"]))


def test_precision_keeps_its_promise_in_a_crowd(real_data):
    tracks = hard_conditions._crowd(real_data, np.random.default_rng(5), report=True)
    tracks = tracks[(tracks["role"] != "query") | (tracks.index % 2 == 0)]
    run, works = coverfuse.rank(tracks, modalities="audio", precision=0.9), tracks.set_index("id")["work"]
    assert len(run) > 300
    assert (run["query"].map(works) == run["candidate"].map(works)).mean() >= 0.88


@pytest.fixture(scope="module")
def share_of_equal_titles_found(real_data):
    tracks = coverfuse.load_tracks(real_data / "da-tacos").sort_values("work")[:2200].drop(columns="role")
    run = coverfuse.rank(tracks, modalities="metadata", precision=0.9)
    equal = tracks.merge(tracks, on="title").query("id_x != id_y")
    return pd.MultiIndex.from_frame(equal[["id_x", "id_y"]]).isin(pair_scores(run).index).mean()


@pytest.mark.parametrize("bound", [0.85, missed(0.9, "titles of common words are corrected too far for hubness")])
def test_equal_titles_are_sure_enough(share_of_equal_titles_found, bound):
    assert share_of_equal_titles_found > bound


def test_a_ranker_from_a_few_queries_is_no_surer_than_its_evidence():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"query": np.repeat(np.arange(11), 6), "candidate": np.arange(66) + 100})
    table = table.assign(label=np.tile(np.arange(6) == 0, 11), similarity=generator.random(66) / 10)
    table["similarity"] += 0.3 * table["label"]
    far_ahead = pd.DataFrame({"query": 0, "candidate": range(1, 7), "similarity": [0.02, 5, 0.05, 0.02, 0.1, 0]})
    run = coverfuse.rerank(far_ahead, ranker=coverfuse.train(candidates=table))
    assert run["candidate"][0] == "2"
    assert 0.3 < run["probability"][0] < 0.95


def test_training_free_fusion_gives_verdicts(songs):
    file = songs / "work0/take0.flac"
    assert verdict(file, file, ranker="untrained") == "cover"
    assert verdict(file, songs / "work3/take1.flac", ranker="untrained") != "cover"


def test_a_pair_has_nearly_the_same_evidence_anywhere(real_data, tmp_path):
    tracks = hard_conditions.youtube_part(real_data, report=True).drop(columns="title")[:90]
    coverfuse.index(tracks, output=tmp_path)
    pairs = [tracks.iloc[[row, row + 1]] for row in range(0, 24, 2)]
    alone = pd.concat(coverfuse.rank(pair, ranker="untrained") for pair in pairs)
    for run in (
        coverfuse.rank(tracks, ranker="untrained", top="all"),
        coverfuse.rank(tmp_path, queries=tracks[:24], ranker="untrained", top="all"),
        coverfuse.rerank(alone[["query", "candidate"]], tracks=tracks, ranker="untrained"),
    ):
        both = pd.concat([pair_scores(run), pair_scores(alone)], axis=1).dropna().to_numpy()
        assert len(both) > 10
        assert both[:, 0] == pytest.approx(both[:, 1], rel=0.2, abs=0.6)


def test_a_cover_of_a_cover_is_found_in_a_table_an_index_and_a_list(tmp_path):
    tracks = make_tracks(12, 1)[["id", "lyrics", "language"]]
    first, second = tracks["lyrics"][:2]
    tracks = pd.concat([tracks, pd.DataFrame({"id": ["medley"], "lyrics": f"{first} {second}", "language": "en"})])
    query, options = tracks[:1], {"modalities": "phonemes"}
    coverfuse.index(tracks, output=tmp_path, **options)
    listed = pd.DataFrame({"query": "t0-0", "candidate": tracks["id"][1:]})
    for run in (
        coverfuse.rank(tracks, queries=query, **options),
        coverfuse.rank(tmp_path, queries=query),
        coverfuse.rerank(listed, tracks=tracks, **options),
    ):
        assert run["candidate"].tolist()[:2] == ["medley", "t1-0"]


def test_a_clip_covers_all_of_itself_where_audio_and_phones_agree():
    songs = [perform(song, 3) for song in SONGS[:4]]
    tracks = {"whole": (np.concatenate(songs[:3]), RATE), "clip": (songs[1], RATE), "other": (songs[3], RATE)}
    table = coverfuse.score(tracks, modalities="audio,phonemes").set_index(["query", "candidate"])
    shown = ["audio@coverage", "phonemes@coverage", "audio+phonemes@agreement"]
    assert table.loc[("clip", "whole"), shown].min() > 0.7
    assert table.loc[("clip", "other"), "audio+phonemes@agreement"] == 0


@given(st.lists(st.floats(-8, 12), min_size=1, max_size=30), st.integers(0, 10**6))
def test_probabilities_follow_the_ratios_and_fall_as_the_catalogue_grows(log_ratios, size):
    ratios = np.sort([-3, *log_ratios])
    small, large = (probabilities(np.zeros(len(ratios)), ratios, n) for n in (size, 10 * size + 100))
    assert (np.diff(small) >= -1e-12).all()
    assert (large <= small + 1e-12).all()
    assert probabilities(np.zeros(1), ratios[:1] * 0)[0] == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize("modalities", ["lyrics", "lyrics,phonemes", "audio,lyrics", "audio,metadata"])
def test_strangers_are_unlikely_whichever_modalities_judge(real_data, modalities):
    tracks = hard_conditions.youtube_part(real_data, report=True).dropna(subset="lyrics").drop_duplicates("work")[:20]
    assert coverfuse.rank(tracks, modalities=modalities)["probability"].median() < 0.05


def test_the_default_ranker_knows_the_works_that_taught_it(real_data):
    for report in (False, True):
        run = coverfuse.rank(hard_conditions.youtube_part(real_data, report=report)[:6], modalities="audio")
        assert (run["seen_in_training"] != report).all()
