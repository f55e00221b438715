"""The melody and MIDI files through the commands, with default settings. The music is synthetic, but for the hums."""

import shutil
from pathlib import Path

import mido
import numpy as np
import pandas as pd
import pytest
from conftest import WORDS, make_tracks, pair_scores
from tunes import hum, make_chords, make_tune, write_midi

import coverfuse
from coverfuse import InputError, SkippedFileWarning
from coverfuse.features.decoding import RATE, decode
from coverfuse.features.speech import requests as speech
from coverfuse.recipes.melody_fusion import hums_part
from coverfuse.retrieval import shortlist
from coverfuse.synthetic.performance import write_performance
from coverfuse.synthetic.songbook import SONGS

NO_WORDS = {"modalities": "audio,melody"}


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    """A folder of six tunes over one backing, under every ending of MIDI."""
    folder = tmp_path_factory.mktemp("scores")
    for work, ending in enumerate([".mid", ".MID", ".midi", ".kar", ".mid", ".mid"]):
        write_midi(folder / f"{work}{ending}", [make_chords(0), make_tune(work)])
    return folder


def test_a_hum_finds_its_score_with_no_option(scores):
    run = coverfuse.rank(scores, queries=(hum(make_tune(3), semitones=-8, tempo=125), RATE))
    assert run["candidate"][0] == "3"
    assert run["probability"][0] > 0.5 > run["probability"][1]
    assert run["match_seconds"][0] < 2


def test_the_melody_proposes_a_hums_tune_in_a_large_index(scores, tmp_path, monkeypatch):
    monkeypatch.setattr(shortlist, "SEARCHED_IN_FULL", 2)
    monkeypatch.setattr(shortlist, "DEPTH", 1)
    coverfuse.index(scores, output=tmp_path, modalities="melody")
    run = coverfuse.rank(tmp_path, queries=(hum(make_tune(4), semitones=5, tempo=95), RATE), top=1)
    assert run["candidate"].tolist() == ["4"]


def test_compare_shows_the_tune_of_a_score_and_plays_it(scores, tmp_path):
    other = write_midi(tmp_path / "other.mid", [make_chords(7), make_tune(2)], key=3, tempo=90)
    told = coverfuse.compare(scores / "2.midi", other, output=tmp_path / "page.html").iloc[0]
    assert (told["verdict"], told["semitones"]) == ("cover", 3)
    assert "melody" in {passage["modality"] for passage in told["passages"]}
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<audio") == 2 * len(told["passages"])


def test_scan_finds_scores_by_their_melody(scores):
    played = np.concatenate([decode(scores / name)[: 30 * RATE] for name in ("5.mid", "0.mid")])
    lines = coverfuse.scan(scores, queries=(played, RATE), modalities="melody")
    assert lines["candidate"].tolist() == ["5", "0"]
    assert lines["start"].tolist() == pytest.approx([0, 30], abs=3)


def test_a_scores_lyrics_are_compared_and_whisper_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(speech.SpeechModels, "recogniser", lambda _: pytest.fail("Whisper was asked"))
    tune = make_tune(1, 40)
    syllables = [
        (start, mido.MetaMessage("lyrics", text=f"{word} ")) for start, word in zip(tune[:, 0], WORDS, strict=False)
    ]
    file = write_midi(tmp_path / "song.mid", [tune], extra=syllables)
    heard = coverfuse.extract(file, modalities="audio,melody,phonemes,lyrics").iloc[0]
    assert heard.filter(like="has_").tolist() == [True] * 4
    assert heard["lyrics"] == " ".join(WORDS[:40])


def test_a_broken_score_is_named(scores, tmp_path):
    (tmp_path / "broken.mid").write_bytes((scores / "0.mid").read_bytes()[:10])
    with pytest.warns(SkippedFileWarning), pytest.raises(InputError, match=r"broken\.mid: .*MIDI"):
        coverfuse.rank(scores, queries=tmp_path / "broken.mid")


def test_tracks_with_no_melody_keep_their_scores(songs):
    supplied = make_tracks(4)[["id", "chroma", "chroma_rate"]]
    tracks = pd.concat([coverfuse.load_tracks(songs)[["id", "audio"]], supplied])
    with_melody, without = (coverfuse.rank(tracks, modalities=names) for names in ("audio,melody", "audio"))
    lacks_melody = pair_scores(with_melody, "melody.alignment").isna()
    assert 0 < lacks_melody.sum() < len(lacks_melody)
    pd.testing.assert_series_equal(pair_scores(with_melody)[lacks_melody], pair_scores(without)[lacks_melody])


def test_an_older_index_gains_the_melody_of_the_audio_that_it_is_given_again(tmp_path):
    index = Path(shutil.copytree(Path(__file__).parent / "saved/demo-index-2", tmp_path / "index"))
    for number in (1, 2):  # as the demo makes them
        write_performance(tmp_path / f"{number:02}.flac", SONGS[0], number, sung=number == 1)
    given = pd.DataFrame({"id": ["01", "02"], "audio": sorted(map(str, tmp_path.glob("*.flac")))})
    assert coverfuse.index(given, output=index)["status"].tolist() == ["updated"] * 2
    run = coverfuse.rank(index, queries=given[["id"]][:1])
    assert set(run["candidate"][:2]) == {"00", "02"}
    assert run.dropna(subset="melody.alignment")["candidate"].tolist() == ["02"]


def test_an_outside_system_may_still_be_called_melody(songs):
    listed = pd.DataFrame(
        {"query": "work0/take0", "candidate": ["work1/take0", "work0/take1"], "melody.distance": [9, 1]}
    )
    run = coverfuse.rerank(listed, tracks=songs, modalities="melody")
    assert run["candidate"].tolist() == ["work0/take1", "work1/take0"]
    assert "melody.distance" in run and "melody.alignment" not in run


def test_real_hums_of_tunes_that_nothing_was_fitted_on(real_data):
    tracks = hums_part(real_data, report=True)
    assert coverfuse.evaluate(coverfuse.rank(tracks, **NO_WORDS), tracks)["mrr"][0] >= 0.9
