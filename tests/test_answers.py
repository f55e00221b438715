"""`scan`, `group` and the evidence of `compare`, on synthetic songs and on real ones."""

import shutil
import tracemalloc

import librosa
import numpy as np
import pandas as pd
import pytest
import soundfile
from conftest import HOSTILE, make_chroma, make_tracks

import coverfuse
from coverfuse import InputError, Pairs, Passage
from coverfuse.answers import scanning
from coverfuse.answers.grouping import average_linkage
from coverfuse.answers.lines import join_passages
from coverfuse.features.decoding import RATE, decode, decode_in_pieces
from coverfuse.features.excerpts import excerpts
from coverfuse.features.text import espeak
from coverfuse.retrieval.cutting import with_cuts
from coverfuse.retrieval.passages import strongest

FRAMES = 2.153
AUDIO = {"modalities": "audio"}


def chroma_tracks(**arrays):
    return pd.DataFrame({"id": list(arrays), "chroma": list(arrays.values()), "chroma_rate": FRAMES})


def chroma_set(*works):
    """Each work's own version, for 74 s."""
    return np.concatenate([make_chroma(work, 9) for work in works])


@pytest.fixture(scope="module")
def web(real_data):
    """Real covers, as samples by id."""
    tracks = coverfuse.load_tracks(real_data / "web-covers").set_index("id")
    return lambda name: decode(tracks.loc[name, "audio"])


@pytest.mark.parametrize("indexed", [False, True])
def test_a_set_gives_one_line_for_each_work_that_is_known(tracks, tmp_path, indexed):
    tracks = tracks.drop(columns="work")
    if indexed:
        coverfuse.index(tracks, output=tmp_path, **AUDIO)
    played = chroma_tracks(set=chroma_set(90, 3, 91, 7, 5, 92, 3), other=chroma_set(93, 94), silent=np.zeros((900, 12)))
    lines = coverfuse.scan(tmp_path if indexed else tracks, queries=played, **AUDIO)
    assert list(lines) == ["query", "candidate", "start", "end", "candidate_start", "candidate_end", "probability"]
    assert set(lines["query"]) == {"set"}
    assert lines["candidate"].str[:2].tolist() == ["t3", "t7", "t5", "t3"]
    edges = (np.array([1, 3, 4, 6])[:, None] + [0, 1]) * 160 / FRAMES
    assert np.median(np.abs(lines[["start", "end"]] - edges)) < 5
    assert (lines["candidate_start"] < 10).all() and (lines["candidate_end"] > 60).all()


@pytest.mark.parametrize("across", [30, 20])
def test_a_passage_across_two_works_does_not_join_them(across):
    passages = pd.DataFrame(
        [(1, 0, 30, 35, {1, 2}), (1, 15, 34, across, {1, 2, 3}), (3, 30, 60, 25, {3, 4})],
        columns=["candidate", "start", "end", "log_ratio", "versions"],
    )
    lines = join_passages(passages.assign(middle=[15, 25, 45], probability=1.0, candidate_start=0, candidate_end=30))
    assert [(line["candidate"], line["start"], line["end"]) for line in lines] == [(1, 0, 30), (3, 30, 60)]


def test_a_passage_that_runs_through_its_neighbour_does_not_hide_it():
    passages = pd.DataFrame(
        [(1, 0, 15, 40, 20, {1}), (1, 10, 35, 70, 18, {1}), (3, 40, 60, 80, 10, {3})],
        columns=["candidate", "start", "middle", "end", "log_ratio", "versions"],
    )
    lines = join_passages(passages.assign(probability=1.0, candidate_start=0, candidate_end=30))
    assert [line["candidate"] for line in lines] == [1, 3]


def test_a_passage_that_starts_in_its_neighbour_moves_no_edge():
    passages = pd.DataFrame(
        [(1, 45, 65, 89, 24, {1}), (3, 90, 115, 134, 23, {3}), (3, 77, 105, 129, 19, {1, 3})],
        columns=["candidate", "start", "middle", "end", "log_ratio", "versions"],
    )
    lines = join_passages(passages.assign(probability=1.0, candidate_start=0, candidate_end=30))
    assert [(line["candidate"], line["start"], line["end"]) for line in lines] == [(1, 45, 89), (3, 90, 134)]


def test_a_verse_and_its_repeat_are_one_passage():
    first, again, weak, later = (
        Passage(start, end, 0, 14, strength)
        for start, end, strength in ((20, 33, 2), (34, 48, 3), (49, 60, 0.5), (70, 84, 2))
    )
    found = strongest([first, again, weak, later])
    assert (found.start, found.end) == (20, 48)


def test_scanning_needs_sound(tracks):
    with pytest.raises(InputError, match="titles tell no time"):
        coverfuse.scan(tracks[["id", "title"]], queries=tracks[:1])
    with pytest.raises(InputError, match="have no audio or chroma"):
        coverfuse.scan(tracks, queries=tracks[["id", "title"]][:1], **AUDIO)


@pytest.mark.parametrize("length", [5, 12, 13, 22, 23, 40])
def test_pieces_overlap_and_miss_nothing(tmp_path, length):
    samples = np.linspace(0, 1, length * RATE, dtype=np.float32)
    soundfile.write(tmp_path / "a.wav", samples, RATE, "FLOAT")
    for source in (samples, tmp_path / "a.wav"):
        pieces = list(decode_in_pieces(source, 10 * RATE, 2 * RATE))
        assert np.array_equal(np.concatenate([pieces[0], *(piece[2 * RATE :] for piece in pieces[1:])]), samples)


def test_hours_are_scanned_in_pieces(songs, tmp_path):
    song, hours = np.tile(decode(songs / "work2/take1.flac"), 2), 5
    start = 7 * scanning.PIECE - len(song) / RATE / 2  # across a seam
    with soundfile.SoundFile(tmp_path / "night.flac", "w", RATE, 1) as file:
        for part in (np.zeros(int(start * RATE), np.int16), song, *[np.zeros(3600 * RATE, np.int16)] * (hours - 1)):
            file.write(part)
    originals = sorted(songs.glob("*/take0.flac"))
    coverfuse.scan(originals, queries=(song, RATE), **AUDIO)
    tracemalloc.start()
    lines = coverfuse.scan(originals, queries=tmp_path / "night.flac", jobs=2, **AUDIO)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 3600 * RATE * 4
    assert lines["candidate"].tolist() == ["work2/take0"]
    assert start - 5 < lines["start"][0] < lines["end"][0] < start + len(song) / RATE + 5


@pytest.mark.parametrize("long_is", ["query", "candidate", "both"])
def test_rank_finds_a_work_in_a_part_of_a_long_recording(tracks, long_is):
    long = chroma_tracks(set=chroma_set(*range(90, 96), 3, *range(96, 100), 7)).assign(role=long_is)
    tracks = pd.concat([long, tracks[::3].assign(role={"query": "candidate", "candidate": "query"}.get(long_is))])
    run = coverfuse.rank(tracks, explain=True, **AUDIO)
    likely = run[run["probability"] > 0.8]
    assert {*likely["query"], *likely["candidate"]} == {"set", "t3-0", "t7-0"}
    assert len(likely) == (4 if long_is == "both" else 2)
    assert run["audio@share"].tolist() == pytest.approx(run["score"].tolist(), abs=1e-4)
    assert (run.groupby("query")["probability"].diff().dropna() < 0.02).all()


def test_a_real_medley_among_talk_and_applause(web, real_data, tmp_path, browser):
    talk = librosa.resample(
        espeak.speak("thank you all for coming out tonight, " * 12, "en-us"), orig_sr=espeak.SAMPLE_RATE, target_sr=RATE
    )
    applause = np.random.default_rng(0).laplace(0, 0.05, 30 * RATE)
    stranger = decode(sorted((real_data / "sinhala-songs/audio").iterdir())[0])[: 200 * RATE]
    parts = [talk, web("c10")[60 * RATE : 100 * RATE], applause, stranger, web("c15")[60 * RATE : 100 * RATE], talk]
    soundfile.write(tmp_path / "set.flac", np.concatenate(parts).clip(-1, 1), RATE)
    known = coverfuse.load_tracks(real_data / "web-covers").query("id in ('c11', 'c16', 'c12')").assign(title=HOSTILE)
    lines = coverfuse.scan(known, queries=tmp_path / "set.flac", output=tmp_path / "set.html")
    edges = np.cumsum([0, *map(len, parts)]) / RATE
    assert lines["candidate"].tolist() == ["c11", "c16"]
    assert np.median(np.abs(lines[["start", "end"]].to_numpy().ravel() - edges[[1, 2, 4, 5]])) < 5
    page = browser(tmp_path / "set.html")
    assert HOSTILE in page.text and len(page.find_elements("tag name", "audio")) == 4
    for pair in ((tmp_path / "set.flac", known["audio"].iloc[0]), (known["audio"].iloc[0], tmp_path / "set.flac")):
        assert coverfuse.compare(*pair, modalities="audio,phonemes")["verdict"][0] == "cover"


def test_a_small_catalogue_makes_strangers_no_likelier(real_data):
    known = coverfuse.load_tracks(real_data / "web-covers").query("id in ('c00', 'c07', 'c14')")
    strangers = sorted((real_data / "karaoke-songs").rglob("*.opus"))
    assert coverfuse.scan(known, queries=strangers, **AUDIO).empty


def test_groups_and_copies(songs, tmp_path, browser):
    folder = tmp_path / "music"
    folder.mkdir()
    for work, take in ((0, 0), (0, 1), (1, 0), (1, 1), (2, 0)):
        shutil.copy(songs / f"work{work}/take{take}.flac", folder / f"{work}{take}.flac")
    (folder / "01 copy.mp3").write_bytes(excerpts(str(folder / "01.flac"), [(1.3, 99)])[0])
    (folder / "99.wav").write_text("no audio")
    with pytest.warns(coverfuse.SkippedFileWarning):
        groups = coverfuse.group(folder, modalities="audio,phonemes", output=tmp_path / "groups.html").set_index("id")
    assert groups["group"].to_dict() == {
        "00": "00",
        "01": "00",
        "01 copy": "00",
        "10": "10",
        "11": "10",
        "20": "20",
        "99": "99",
    }
    assert groups["duplicate_of"].dropna().to_dict() == {"01 copy": "01"}
    assert (groups["probability"].drop("99") > 0.5).all()
    assert "a copy of 01\n" in browser(tmp_path / "groups.html").text


def test_groups_of_an_index_of_one_track_and_of_one_work(tracks, tmp_path):
    coverfuse.index(tracks, output=tmp_path, **AUDIO)
    found = tracks.merge(coverfuse.group(tmp_path), on="id")
    assert found.groupby("work")["group"].nunique().max() == found.groupby("group")["work"].nunique().max() == 1
    assert coverfuse.group(tracks[:1], **AUDIO)["group"].tolist() == ["t0-0"]
    assert coverfuse.group(make_tracks(1, 6), **AUDIO)["group"].nunique() == 1


@pytest.mark.parametrize("sizes", [(2, 2), (2, 6), (5, 5)])
def test_one_false_link_joins_no_works(sizes):
    works = np.repeat([0, 1], sizes)
    pairs = Pairs(*np.triu_indices(len(works), 1))
    chances = 0.95 * (works[pairs.queries] == works[pairs.candidates])
    chances[sizes[0] - 1] = 0.94
    groups = average_linkage(pairs, chances, len(works))
    assert (np.equal.outer(groups, groups) == np.equal.outer(works, works)).all()


@pytest.mark.parametrize(("semitones", "tempo"), [(0, 1), (3, 0.85), (-4, 1.2)])
def test_a_known_change_of_key_and_tempo(web, semitones, tempo):
    song, pitch = web("c12")[: 80 * RATE], 2 ** (semitones / 12)
    changed = librosa.effects.time_stretch(song, rate=tempo / pitch), round(RATE * pitch)
    for modalities in ("audio", "audio,melody"):
        told = coverfuse.compare((song, RATE), changed, modalities=modalities).iloc[0]
        assert (told["semitones"], told["tempo"]) == (semitones, pytest.approx(tempo, rel=0.03))


def test_the_evidence_page_plays_its_passages(songs, tmp_path, browser):
    first = shutil.copy(songs / "work0/take0.flac", tmp_path / f"{HOSTILE.replace('/', '')}.flac")
    told = coverfuse.compare(first, songs / "work0/take1.flac", output=tmp_path / "evidence.html").iloc[0]
    assert told["words"] and told["passages"][0]["end"] > told["passages"][0]["start"] + 5
    page = browser(tmp_path / "evidence.html")
    assert "take1.flac" in page.text and str(songs) not in page.text
    assert first.name in page.text and told["words"][0] in page.text
    ready = "const [a, done] = arguments; a.onloadedmetadata = () => done(a.duration); a.load()"
    seconds = [page.parent.execute_async_script(ready, own) for own in page.find_elements("tag name", "audio")]
    assert len(seconds) == 2 * len(told["passages"]) and min(seconds) > 3


def test_a_cut_has_the_words_that_are_sung_in_it(web):
    first, second = web("c11")[30 * RATE : 90 * RATE], web("c16")[30 * RATE : 90 * RATE]
    pipeline = coverfuse.Pipeline(coverfuse.Config(modalities="lyrics"))
    catalogue = pipeline.extract({"both": (np.append(first, second), RATE), "a": (first, RATE), "b": (second, RATE)})
    both, *alone = pd.Index(catalogue.ids).get_indexer(["both", "a", "b"])
    cut, rows = with_cuts(catalogue, pd.DataFrame({"row": both, "start": [0, 60], "end": [60, 120]}))
    (table,) = pipeline.score(cut, Pairs.product(rows, np.array(alone)))
    right, wrong = table["lyrics.tfidf"][[0, 3]], table["lyrics.tfidf"][[1, 2]]
    assert right.min() > 0.3 and right.min() > 3 * wrong.max()


MISHEARD = pytest.mark.xfail(strict=True, reason="30 s of the two versions' transcripts share too few words")


@pytest.mark.parametrize("version", [pytest.param("c12", marks=MISHEARD), "c13"], ids=["a cover", "the same recording"])
def test_a_scan_by_lyrics_alone(web, real_data, version):
    played = np.append(np.zeros(60 * RATE), web("c13")[: 70 * RATE])
    known = coverfuse.load_tracks(real_data / "web-covers").query(f"id in ('c11', 'c16', '{version}')")
    lines = coverfuse.scan(known, queries=(played, RATE), modalities="lyrics")
    assert lines["candidate"].tolist() == [version]
    assert 40 <= lines["start"][0] <= 90 and lines["end"][0] > 110
