"""MIDI files as tracks, and the melody modality. All the music here is synthetic, but for the hums."""

import mido
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from tunes import hum, make_chords, make_tune, write_midi

import coverfuse
from coverfuse.errors import InputError, UnreadableFileError
from coverfuse.features import spectrum as shared
from coverfuse.features.alignment import best_score
from coverfuse.features.audio.chroma import chroma_from_spectrum
from coverfuse.features.cqt import BINS, SPECTRUM_RATE, cqt, spectrum_from_audio
from coverfuse.features.decoding import RATE
from coverfuse.features.melody import paths
from coverfuse.features.melody.contour import ContourMatch
from coverfuse.features.melody.hearing import REST, hear
from coverfuse.features.melody.matching import TuneAlignment
from coverfuse.features.melody.modality import ALIGNMENT, CONTOUR, Melody
from coverfuse.features.melody.notes import has_tune, interval_ngrams
from coverfuse.features.midi import is_midi
from coverfuse.features.midi.lead import lead_notes
from coverfuse.features.midi.rendering import midi_samples, midi_spectrum, plain_timbres
from coverfuse.features.midi.score import midi_lyrics, read_score
from coverfuse.finetuning.melody import finetune
from coverfuse.finetuning.melody_examples.arranging import Arranger, textures_of
from coverfuse.finetuning.melody_examples.batches import draw_batch
from coverfuse.finetuning.melody_examples.recordings import Recordings, Track
from coverfuse.finetuning.melody_examples.songs import song_of
from coverfuse.models.devices import mixed_precision
from coverfuse.models.folders import read_card
from coverfuse.models.hub import BUNDLED
from coverfuse.models.melody_encoder import encode, load_encoder
from coverfuse.retrieval.extraction import collection_of
from coverfuse.runtime.config import Config
from coverfuse.runtime.workers import resources_for


@pytest.fixture(scope="module")
def encoder():
    return load_encoder(BUNDLED / "melody", "cpu")


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    """Eight tunes, each over two backings, in two keys and at two tempi."""
    folder = tmp_path_factory.mktemp("scores")
    rows = []
    for work in range(8):
        for version, (key, tempo) in enumerate([(0, 110), (3, 88)]):
            name = f"m{work}-{version}"
            path = write_midi(folder / f"{name}.mid", [make_chords(version), make_tune(work)], key=key, tempo=tempo)
            rows.append({"id": name, "work": f"w{work}", "audio": str(path)})
    return pd.DataFrame(rows)


def test_notes_and_times_agree_with_mido(tmp_path):
    changes = [(beat, mido.MetaMessage("set_tempo", tempo=tempo)) for beat, tempo in ((7, 300_000), (20.5, 900_000))]
    changes.append((1, mido.Message("sysex", data=[1, 2, 3])))
    path = write_midi(tmp_path / "song.mid", [make_chords(0), make_tune(0)], extra=changes)
    now, starts, expected = 0, {}, []
    for message in mido.MidiFile(path):
        now += message.time
        if message.type == "note_on" and message.velocity:
            starts[message.channel, message.note] = now
        elif message.type == "note_on":
            expected.append((message.note, starts.pop((message.channel, message.note)), now))
    notes = read_score(path).notes[["pitch", "start", "end"]].tolist()
    np.testing.assert_allclose(sorted(notes), sorted(expected), atol=1e-4)


def test_midi_is_told_by_content_and_may_be_wrapped(tmp_path):
    data = write_midi(tmp_path / "song.mp3", [make_tune(0)]).read_bytes()
    wrapped = tmp_path / "song.rmi"
    wrapped.write_bytes(b"RIFF" + bytes(4) + b"RMIDdata" + bytes(4) + data)
    soundfile.write(tmp_path / "sound.mid", np.zeros(100), RATE, format="WAV")
    assert [is_midi(tmp_path / name) for name in ("song.mp3", "song.rmi", "sound.mid", "gone")] == [1, 1, 0, 0]
    assert np.array_equal(read_score(wrapped).notes, read_score(tmp_path / "song.mp3").notes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:10], "no whole MIDI header"),
        (lambda data: data[:-40], "cut short in track 2 of 2"),
        (lambda data: data[:12] + bytes(2) + data[14:], "no unit of time"),
        (lambda data: data[:-60] + b"\xff" * 60, "track 2 of the MIDI file is damaged"),
        (lambda data: data[:10] + b"\0\1" + data[12:], "no notes"),
        (lambda data: data + bytes(17 << 20), "limit of 16 MB"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, damage, cause):
    path = write_midi(tmp_path / "song.mid", [make_tune(0)])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UnreadableFileError, match=cause):
        midi_spectrum(path)


def test_an_absurdly_long_file_is_refused(tmp_path):
    with pytest.raises(UnreadableFileError, match="limit of 4 hours"):
        midi_spectrum(write_midi(tmp_path / "song.mid", [[(0, 1, 60), (500_000, 1, 62)]]))


def test_random_damage_gives_a_spectrum_or_a_clear_error(tmp_path):
    path = write_midi(tmp_path / "song.mid", [make_chords(0, 8), make_tune(0, 12)])
    clean = np.frombuffer(path.read_bytes(), np.uint8)
    generator = np.random.default_rng(0)
    refused = 0
    for _ in range(300):
        damaged = clean.copy()
        damaged[generator.integers(4, len(clean), size=2)] = generator.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            assert np.isfinite(midi_spectrum(path)).all()
        except UnreadableFileError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize("is_karaoke", [False, True])
def test_lyrics_are_read_and_mark_the_lead(tmp_path, is_karaoke):
    """The words go with a low part, which would not be guessed."""
    sung = make_tune(1, 20) - [0, 0, 24]
    line = ["/Un ", "ca", "fé ", "noir"] if is_karaoke else ["Un ", "ca", "fé ", "noir\r"]
    kind = "text" if is_karaoke else "lyrics"
    events = [(start, mido.MetaMessage(kind, text=text)) for start, text in zip(sung[:, 0], line * 5, strict=True)]
    events.append((0, mido.MetaMessage("text", text="@TA title" if is_karaoke else "A remark")))
    path = write_midi(tmp_path / "song.kar", [make_tune(0), sung], extra=events)
    assert midi_lyrics(path) == "\n".join(["Un café noir"] * 5)
    score = read_score(path)
    assert score.notes["pitch"][lead_notes(score)].tolist() == sung[:, 2].tolist()
    assert midi_lyrics(write_midi(tmp_path / "plain.mid", [sung])) == ""


@pytest.mark.parametrize("is_one_part", [False, True])
def test_the_lead_is_guessed_among_parts_and_atop_one(tmp_path, is_one_part):
    tune, chords = make_tune(0), make_chords(0, 56)
    bass = make_tune(1) - [0, 0, 24]
    parts = [np.vstack([chords, tune])] if is_one_part else [chords, bass, tune]
    score = read_score(write_midi(tmp_path / "song.mid", parts))
    lead = score.notes["pitch"][lead_notes(score)]
    assert lead[lead >= 60].tolist() == tune[:, 2].tolist()
    assert np.mean(lead >= 60) > 0.85


def test_a_drawn_spectrum_is_that_of_the_samples(scores):
    drawn = midi_spectrum(scores["audio"][0])
    heard = spectrum_from_audio(midi_samples(scores["audio"][0]))[: len(drawn)]
    assert np.corrcoef(drawn[: len(heard)].ravel(), heard.ravel())[0, 1] > 0.93


def test_a_span_of_a_midi_file_is_that_part_of_its_spectrum(scores):
    def spectrum(**span):
        return shared.spectrum_of(coverfuse.Recording({"audio": scores["audio"][0], **span}, set()))

    assert np.array_equal(spectrum(audio_start=10, audio_end=20), spectrum()[65:129])
    with pytest.raises(UnreadableFileError, match="no music from 500 s"):
        spectrum(audio_start=500)


def test_pooled_frames_give_the_chroma_of_long_ones(scores):
    samples = midi_samples(scores["audio"][0])
    long_frames = cqt(samples, hop=7425, lowest=65.406, octaves=6, bins_per_octave=36)
    expected = chroma_from_spectrum(long_frames.repeat(3, axis=0))
    assert np.abs(chroma_from_spectrum(spectrum_from_audio(samples)) - expected.astype(int)).mean() < 1.5


def test_audio_and_melody_share_one_transform(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(shared, "spectrum_from_audio", lambda samples: calls.append(1) or spectrum_from_audio(samples))
    for work in range(2):
        soundfile.write(tmp_path / f"{work}.wav", hum(make_tune(work), semitones=0, tempo=100), RATE)
    tracks = pd.DataFrame({"id": ["a", "b"], "audio": [str(path) for path in tmp_path.glob("*.wav")]})
    run = coverfuse.rank(tracks, modalities=["audio", Melody()], ranker="untrained", store=tmp_path / "store")
    assert len(calls) == 2
    assert run[["audio.qmax", "melody.alignment"]].notna().all(axis=None)


def test_a_key_is_a_rotation(encoder, tmp_path):
    paths_by_key = [write_midi(tmp_path / f"{key}.mid", [make_chords(0), make_tune(0)], key=key) for key in (0, 4)]
    (low, _), (high, _) = (encode(encoder, midi_spectrum(path)) for path in paths_by_key)
    assert (np.roll(low, 4, axis=1) * high).sum() / (high * high).sum() > 0.95


def test_chunks_leave_no_seams(encoder, scores):
    spectrum = np.tile(midi_spectrum(scores["audio"][0])[:224], (4, 1))
    with torch.no_grad(), mixed_precision(torch.device("cpu")):
        whole = encoder(torch.from_numpy(spectrum)[None]).frames[0].numpy()
    frames, _ = encode(encoder, spectrum)
    assert np.linalg.norm(frames - whole, axis=(1, 2)).max() < 0.2  # bfloat16's rounding


def test_a_tune_beats_its_backing(scores):
    """Every other track of the same version has the very same backing, key and tempo."""
    run = coverfuse.rank(scores, modalities=[Melody()], ranker="untrained", top="all")
    is_cover = run["query"].str[:2] == run["candidate"].str[:2]
    for feature in ("melody.alignment", "melody.ngrams"):
        assert run.loc[is_cover, feature].min() > run.loc[~is_cover, feature].max()


@pytest.mark.parametrize(
    "voice",
    [
        {"semitones": -13.4, "tempo": 110},
        {"semitones": -5, "tempo": 65},
        {"semitones": 2.3, "tempo": 160},
        {"semitones": 19, "tempo": 100, "harmonics": 1},  # a whistle
    ],
)
def test_a_hum_finds_its_score_in_an_index(scores, tmp_path, voice):
    options = {"modalities": [Melody()], "ranker": "untrained"}
    coverfuse.index(scores, output=tmp_path / "index", modalities=[Melody()])
    soundfile.write(tmp_path / "hum.wav", hum(make_tune(5), **voice), RATE)
    run = coverfuse.rank(tmp_path / "index", queries=tmp_path / "hum.wav", top="all", **options)
    for column in ("score", "melody.contour", "melody.alignment"):
        assert set(run.nlargest(2, column)["candidate"]) == {"m5-0", "m5-1"}


def test_what_has_no_tune_is_absent(encoder):
    generator = np.random.default_rng(0)
    times = np.arange(20 * RATE) / RATE
    noise = generator.normal(0, 0.1, len(times))
    kick = np.sin(2 * np.pi * 9 * (1 - np.exp(-14 * (times % 1)))) * np.exp(-12 * (times % 1))
    sounds = {
        "silence": 0 * times,
        "tone": np.sin(2 * np.pi * 440 * times),
        "chord": sum(np.sin(2 * np.pi * hertz * times) for hertz in (220, 277.2, 329.6)),
        "noise": noise,
        "drums": kick + 4 * noise * np.exp(-25 * (times % 0.25)),
        "hum": hum(make_tune(0), semitones=0, tempo=100),
    }
    leads = {
        name: hear(encoder, spectrum_from_audio(sound.astype(np.float32)))["lead"] for name, sound in sounds.items()
    }
    assert [name for name, lead in leads.items() if has_tune(lead)] == ["hum"]


def test_a_passage_has_its_place_and_key(encoder, tmp_path):
    tune = make_tune(0, 40)
    prelude = make_tune(1, 200)
    prelude = prelude[prelude[:, 0] < 119]
    short = write_midi(tmp_path / "short.mid", [tune], tempo=120)
    long = write_midi(tmp_path / "long.mid", [np.vstack([prelude, tune + np.array([120, 0, 0])])], key=-2, tempo=100)
    frames = [hear(encoder, midi_spectrum(path))["frames"] for path in (short, long)]
    (passage,) = TuneAlignment(ALIGNMENT, frames).align(0, 1, 3)
    beats = tune[-1, 0] + tune[-1, 1]
    times = [passage.start, passage.end, passage.candidate_start, passage.candidate_end]
    np.testing.assert_allclose(times, [0, beats / 2, 72, 72 + 0.6 * beats], atol=1.2)
    assert passage.semitones == -2
    assert passage.strength > 2


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("lengths", [(40, 90), (900, 700)])
def test_the_best_key_is_that_of_a_full_search(fast, lengths):
    generator = np.random.default_rng(0)
    profile = generator.normal(0, 5, (12, 4))
    query, candidate = ((generator.normal(0, 17, (length, 12, 4)) + profile).astype(np.int8) for length in lengths)
    candidate[10:40] = query[5:35]
    candidate = np.roll(candidate, 7, axis=1)
    rows = np.arange(len(query))
    expected = [best_score(paths.gains_in_key(query, candidate, key), rows, paths.GAP) for key in range(12)]
    assert paths.best_key(query, candidate, fast=fast) == (7, max(expected))
    assert paths.best_key(candidate, query, fast=fast) == (5, max(expected))


def test_each_song_of_a_long_recording_is_found_in_its_own_key():
    generator = np.random.default_rng(0)
    song, recording = (generator.normal(0, 17, (length, 12, 4)).astype(np.int8) for length in (300, 9000))
    recording[200:500] = np.roll(song, -2, axis=1)
    recording[8000:8200] = np.roll(song[:200], -5, axis=1)
    matches = paths.best_matches(recording, song, 5)
    assert [match.semitones for match in matches] == [2, 5]
    np.testing.assert_allclose(
        [(match.rows.start, match.rows.stop) for match in matches], [(200, 500), (8000, 8200)], atol=3
    )


def test_contour_search_agrees_with_its_scores_in_any_key():
    generator = np.random.default_rng(0)
    leads = [generator.integers(12, size=size).repeat(3).astype(np.int8) for size in (300, 200, 100)]
    excerpt = (leads[1][90:150] + 5) % 12
    scorer = ContourMatch(CONTOUR, [*leads, None, excerpt])
    rows = np.array([0, 1, 2])
    scores = scorer.score(np.full(3, 4), rows)[:, 0]
    assert scores[1] == pytest.approx(1)
    assert scores[[0, 2]].max() < 0.7
    np.testing.assert_allclose(scorer.score(rows, np.full(3, 4))[:, 0], scores)
    np.testing.assert_allclose(scorer.search(np.array([4]))[0, :3], scores)
    np.testing.assert_allclose(scorer.search_saved(np.array([4]), scorer.search_arrays(rows), 3, 2)[0], scores)
    assert np.isnan(scorer.score(rows[:1], rows[1:2])).all()


def test_ngrams_know_no_key_tempo_or_rest():
    notes = np.random.default_rng(0).integers(12, size=30)
    slow = np.insert(((notes + 7) % 12).repeat(5), [10, 10, 40], REST)
    assert np.array_equal(interval_ngrams(notes.repeat(2)), interval_ngrams(slow))


def test_a_cut_is_the_arrays_of_that_span(encoder, scores):
    heard = hear(encoder, midi_spectrum(scores["audio"][0]))
    collection = collection_of(coverfuse.load_tracks(scores[:2]), resources_for(Config()))
    collection.arrays.update({name: [array, None] for name, array in heard.items()})
    assert Melody().seconds(collection) == pytest.approx([len(heard["lead"]) / SPECTRUM_RATE, 0])
    cut = Melody().cut(collection, [(0, 10, 20), (0, 10, 10.5), (1, 0, 10)])
    assert np.array_equal(cut["frames"][0], heard["frames"][65:129])
    assert all(arrays[0] is not None and arrays[1] is arrays[2] is None for arrays in cut.values())


@pytest.mark.parametrize("is_synthetic", [False, True])
def test_the_two_sides_of_a_training_pair_have_one_tune(encoder, scores, is_synthetic):
    spectra = [midi_spectrum(path) for path in scores["audio"][:2]]
    arranger = Arranger([song_of(read_score(path)) for path in scores["audio"]], plain_timbres(), textures_of(spectra))
    recordings = Recordings(encoder, [Track(spectrum) for spectrum in spectra], [(0, 1)])
    sources = (arranger, None) if is_synthetic else (None, recordings)
    batch = draw_batch(*sources, np.random.default_rng(0))
    assert batch.spectra.shape[2] == BINS
    assert np.isfinite(batch.spectra).all()
    agreements = []
    for number, (places, semitones) in enumerate(zip(batch.places, batch.semitones, strict=True)):
        first, second = batch.leads[2 * number : 2 * number + 2].argmax(2)
        is_sung = (places >= 0) & (first != REST)
        agreements += list((first[is_sung] + semitones) % 12 == second[places[is_sung].round().astype(int)])
    assert np.mean(agreements) > 0.65  # performances vary; by chance it is 0.15


def test_finetuning_saves_a_model_that_knows_its_data(scores, tmp_path):
    results = finetune(scores, tmp_path / "model", Config(), steps=2)
    assert results["validation_map"].tolist() == [1, 1]
    known = [read_card(folder)["trained_on"]["tracks"]["audio"] for folder in (BUNDLED / "melody", tmp_path / "model")]
    assert len(set(known[1]) - set(known[0])) == len(scores)
    assert has_tune(hear(load_encoder(tmp_path / "model", "cpu"), midi_spectrum(scores["audio"][0]))["lead"])


def test_finetuning_needs_tunes_in_common(scores, tmp_path):
    drones = [str(write_midi(tmp_path / f"{key}.mid", [[(0, 4, 50)]], key=key)) for key in range(len(scores))]
    with pytest.raises(InputError, match="nothing to learn from"):
        finetune(scores.assign(audio=drones), tmp_path / "model", Config(), steps=1)


def test_real_hums_find_their_tunes(real_data):
    queries = coverfuse.load_tracks(real_data / "hums/queries.csv")[::5]
    tunes = coverfuse.load_tracks(real_data / "hums/tracks.csv")
    run = coverfuse.rank(tunes, queries=queries, modalities=[Melody()], ranker="untrained", top=1)
    works = pd.concat([tunes, queries]).set_index("id")["work"]
    assert (works[run["query"]].to_numpy() == works[run["candidate"]].to_numpy()).sum() >= 0.8 * len(queries)
