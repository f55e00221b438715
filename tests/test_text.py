"""Lyrics and metadata."""

import numpy as np
import pandas as pd
import pytest
from conftest import WORDS, pair_scores

import coverfuse
from coverfuse.features.metadata.titles import fold
from coverfuse.features.text.cleaning import clean_lyrics, clean_transcript, join_windows, words_of


@pytest.mark.parametrize(
    "text",
    [
        "[Music]",
        "♪ ♪ (upbeat music) *applause*",
        "Thank you. Thank you. Thanks for watching!",
        "Music playing. Music playing. The End.",
        "Oh, yeah. you you",
        "Sous-titres réalisés par la communauté d'Amara.org",
    ],
)
def test_what_is_written_over_instrumentals_is_no_lyrics(text):
    assert clean_lyrics(text) == ""


def test_real_words_are_kept_and_loops_cut():
    line = "Thank you for the music box (my dear)"
    assert clean_lyrics(f"[Music] {line}") == line
    assert clean_lyrics("down we go " * 30 + "again") == "down we go down we go again"


def test_vowel_signs_stay_inside_words():
    assert words_of("මම ආදරෙයි, नमस्ते! Don’t") == ["මම", "ආදරෙයි", "नमस्ते", "don't"]


def test_words_heard_in_both_windows_are_written_once():
    assert join_windows(["we sail the open sea to", "The open sea tonight"]) == "we sail The open sea tonight"


def test_lyric_features_have_their_textbook_values():
    table = pd.DataFrame({"id": list("abc"), "lyrics": ["Red fox runs home", "red box runs home!", "[Music]"]})
    scores = coverfuse.score(table, modalities="lyrics").set_index(["query", "candidate"])
    assert scores.loc[("a", "b"), ["lyrics.wer", "lyrics.levenshtein"]].tolist() == pytest.approx([3 / 4, 16 / 17])
    assert scores.loc[("a", "c")].filter(like="lyrics").isna().all()


def test_the_sentence_embedding_reads_to_the_end():
    opening = " ".join(np.random.default_rng(0).choice(WORDS, 200))
    endings = [" ".join(f"{subject} number {n}" for n in range(80)) for subject in ("tax law", "lullaby")]
    table = pd.DataFrame({"id": ["a", "b"], "lyrics": [f"{opening} {ending}" for ending in endings]})
    assert coverfuse.score(table, modalities="lyrics")["lyrics.sbert"][0] < 0.95


def test_folding():
    assert [fold(text) for text in ("Γιατί", "ÉTÉ d’Amour", "Катюша", "ＲＯＣＫ & Roll")] == [
        "giati",
        "ete damour",
        "katyusha",
        "rock and roll",
    ]


@pytest.mark.parametrize(
    ("query", "cover", "decoy"),
    [
        ("Γιατί", "Maria K - Giati (Official Video)", "Maria K - Tora (Official Video)"),
        ("The Long Band - Paper Moon", "Ann Lee - Paper Moon", "The Long Band - Winter Road"),
        ("Dusk (Official Video) [cover]", "Dusk (Live)", "Dawn (Official Video) [cover]"),
        ("Time", "Ann Lee - Time feat. Bob Ray", "Mastering Time Management"),
        ("Hush", "Hush - Ann Lee", "Relaxing Hush Sounds"),
        ("Winter Road", "Medley: Paper Moon / Winter Road / Dusk", "Winter Rose"),
        ("Scarlet Harbour Lights", "my granny sings scarlet harbour lights at home", "Scarlet Fever Explained"),
        ("සඳ එළිය", "නිමල් - සඳ එළිය (Cover)", "නිමල් - මල් වැස්ස (Cover)"),
    ],
)
def test_a_title_prefers_its_cover_to_a_decoy(tracks, query, cover, decoy):
    table = pd.concat([pd.DataFrame({"id": ["q", "cover", "decoy"], "title": [query, cover, decoy]}), tracks])
    run = coverfuse.rank(table, modalities="metadata", top="all")
    assert run.query("query == 'q'")["candidate"].iloc[0] == "cover"
    names = pair_scores(run, "metadata.name")["q"]
    assert names["cover"] > max(0.5, names["decoy"] + 0.2)


def test_a_shared_artist_changes_no_score():
    table = pd.DataFrame({"id": ["a", "b"], "title": ["Paper Moon", "Winter Road"]})
    plain = coverfuse.score(table).filter(regex=r"\.\w+$")
    named = table.assign(artist="Ann Lee", title="Ann Lee - " + table["title"])
    pd.testing.assert_frame_equal(coverfuse.score(named).filter(regex=r"\.\w+$"), plain)


@pytest.mark.parametrize("column", ["video_title", "description", "keywords"])
def test_a_name_is_found_in_other_fields(column):
    table = pd.DataFrame({"id": ["song", "video", "other"], "title": ["Scarlet Harbour Lights", "Gig 4", "Gig 9"]})
    table[column] = [None, "our take on scarlet harbour lights, from the pub", "a night at the pub"]
    names = pair_scores(coverfuse.score(table), "metadata.name")["song"]
    assert names["video"] > 0.5 > 0.1 > names["other"]


def test_a_track_marked_instrumental_has_no_words(tracks):
    table = tracks.head(3).assign(instrumental=["Yes", "no", None])
    heard = coverfuse.extract(table, modalities="lyrics,phonemes")
    assert heard["has_lyrics"].tolist() == heard["has_phonemes"].tolist() == [False, True, True]


def test_a_rippers_placeholder_is_no_title():
    titles = ["Track 04", "track4", "07", "Untitled", "1979", "Song 2", "Tracks of My Tears"]
    found = coverfuse.extract(pd.DataFrame({"id": titles, "title": titles}))
    assert found["has_metadata"].tolist() == [False] * 4 + [True] * 3


@pytest.mark.parametrize(
    "spelling",
    [
        "sanda eliya galana mal wessa adare",
        "सन्द एलिय गलना मल वेस्स आदरे",
        "சந்த எலிய கலனா மல் வெஸ்ஸ ஆதரே",
        "سند الیا گلنا مل وسا ادری",
        "サンダ エリヤ ガラナ マル ワサ アダレ",
    ],
)
def test_one_lyric_meets_itself_in_any_script(spelling):
    lyrics = ["සඳ එළිය ගලනා මල් වැස්ස ආදරේ", spelling, "පුංචි කුරුල්ලෝ ගී කියනා උදෑසන හිරු නැගේ"]
    run = coverfuse.rank(pd.DataFrame({"id": ["sinhala", "cover", "other"], "lyrics": lyrics}), modalities="lyrics")
    assert run["candidate"][0] == "cover"
    assert run["lyrics.romanised"][:2].tolist() == pytest.approx([1, 0], abs=0.01)


@pytest.mark.parametrize("loop", ["ලා", "nelun, ", "මල් වැස්ස ", "and the long road goes on " * 4 + "for ever "])
def test_a_transcript_never_loops(loop):
    text = clean_transcript("these are the first words " + loop * 30)
    assert 1 <= text.count(loop.split()[-1]) <= 2
