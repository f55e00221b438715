"""Our Whisper pass against openai-whisper's and transformers' own, on whisper-tiny."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soxr
import torch
import whisper as openai_whisper
from rapidfuzz import fuzz
from transformers import WhisperForConditionalGeneration

import coverfuse
from coverfuse.features.arrays import unpack_text
from coverfuse.features.speech import frames, recogniser
from coverfuse.features.speech.transcript import transcript_of
from coverfuse.features.text import espeak
from coverfuse.features.text.inventory import PHONES
from coverfuse.models.hub import locate
from coverfuse.models.phone_head import SINGING, TALK
from coverfuse.models.whisper import decoding, network
from coverfuse.models.whisper.decoding import EncodedWindow, _Decoder, transcribe
from coverfuse.models.whisper.files import fingerprint, read_whisper
from coverfuse.models.whisper.network import Whisper
from coverfuse.models.whisper.packing import HalfLinear, Int8Linear, fastest_packer
from coverfuse.synthetic.performance import perform
from coverfuse.synthetic.songbook import SONGS

TINY = "openai/whisper-tiny"
SENTENCE = "The morning bell is ringing, and all the people walk down to the river."


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """whisper-tiny as openai-whisper saves it."""
    dims, network = read_whisper(locate(TINY))
    path = tmp_path_factory.mktemp("whisper") / "tiny.pt"
    torch.save({"dims": dataclasses.asdict(dims), "model_state_dict": network.half().state_dict()}, path)
    return path


@pytest.fixture(scope="module")
def windows():
    return [perform(song, 1) for song in SONGS[:3]]


def spoken(text, voice="en-us"):
    return soxr.resample(espeak.speak(text, voice), espeak.SAMPLE_RATE, 16000)


def mel_of(windows):
    return torch.stack([openai_whisper.log_mel_spectrogram(openai_whisper.pad_or_trim(w)) for w in windows])


def written_by(model, windows, language=None, hop=None):
    states = [model.encode([window], hop)[0][0] for window in windows]
    return transcribe(model, [EncodedWindow(window_states, 2000, 0, language) for window_states in states])


def test_text_equals_openai_whisper(checkpoint, windows):
    model = Whisper(checkpoint, torch.device("cpu"), torch.float32)
    written = written_by(model, windows)
    options = openai_whisper.DecodingOptions(language="en", without_timestamps=True, fp16=False, sample_len=60)
    expected = openai_whisper.load_model(str(checkpoint), "cpu").decode(mel_of(windows), options)
    assert {window.language for window in written} == {"en"}
    assert [window.text[:70] for window in written] == [result.text[:70] for result in expected]
    assert [w.no_speech for w in written] == pytest.approx([result.no_speech_prob for result in expected], abs=1e-3)


def test_states_equal_transformers(windows, monkeypatch):
    model = Whisper(locate(TINY), torch.device("cpu"), torch.float32)
    fed, step = [], _Decoder.step
    monkeypatch.setattr(_Decoder, "step", lambda decoder, tokens: fed.append(tokens) or step(decoder, tokens))
    (window,) = written_by(model, windows[:1], "en")
    with torch.no_grad():
        network = WhisperForConditionalGeneration.from_pretrained(TINY).model
        reference = network(mel_of(windows[:1]), decoder_input_ids=torch.stack(fed, 1))
    torch.testing.assert_close(model.encode(windows[:1])[0], reference.encoder_last_hidden_state, atol=5e-3, rtol=1e-2)
    np.testing.assert_allclose(window.states, reference.last_hidden_state[0, 3:], atol=0.1, rtol=0.01)


def test_a_batch_of_unequal_windows_writes_what_each_would_alone(windows):
    model, unequal = (
        Whisper(locate(TINY), torch.device("cpu"), torch.float32),
        [w[: (5 + 9 * n) * 16000] for n, w in enumerate(windows)],
    )
    alone = [written_by(model, [window], "en", 200)[0].text for window in unequal]
    assert [window.text for window in written_by(model, unequal, "en", 200)] == alone
    assert len(set(map(len, alone))) == 3


def test_decoding_keeps_within_its_bounds_and_stops_at_a_loop(monkeypatch):
    model = Whisper(locate(TINY), torch.device("cpu"))
    states = model.encode([spoken(SENTENCE)], 200)[0][0]
    short, whole = transcribe(model, [EncodedWindow(states, 20, 0, "en"), EncodedWindow(states, 2000, 1, "en")])
    assert 19 <= len(short.text) < 35 < len(whole.text)
    (longer,) = transcribe(model, [EncodedWindow(states, 2000, 0, "en", least_bytes=len(whole.text) + 10)])
    assert longer.text.startswith(whole.text) and len(longer.text) > len(whole.text)
    stuck = itertools.cycle(model.tokenizer.encode(" round and round we go"))
    monkeypatch.setattr(decoding, "_argmax", lambda logits: torch.tensor([next(stuck)]))
    assert len(transcribe(model, [EncodedWindow(states, 2000, 0, "en")])[0].states) == 5 + 24


@pytest.mark.parametrize("packer", [None, Int8Linear, HalfLinear])
def test_every_precision_stays_close(windows, packer, monkeypatch):
    if packer is Int8Linear and fastest_packer(torch.device("cpu")) is not packer:
        pytest.skip("this CPU has no VNNI")
    monkeypatch.setattr(network, "fastest_packer", lambda _: packer)
    exact, usual = (Whisper(locate(TINY), torch.device("cpu"), kind) for kind in (torch.float32, None))
    states = [model.encode(windows[:1], 200)[0].float() for model in (exact, usual)]
    assert torch.cosine_similarity(*states, dim=2).mean() > 0.99
    # Speech, since in singing this small model guesses, and one other guess changes all that follows.
    texts = [written_by(model, [spoken(SENTENCE)], "en")[0].text for model in (exact, usual)]
    assert fuzz.ratio(*texts) > 85 and fuzz.ratio(texts[1], SENTENCE) > 70


def test_a_name_a_folder_and_a_pt_file_are_one_model(checkpoint):
    song = espeak.speak(SENTENCE, "en-us"), espeak.SAMPLE_RATE
    heard = [coverfuse.extract(song, modalities="lyrics,phonemes", whisper=w) for w in (TINY, locate(TINY), checkpoint)]
    assert heard[0]["has_lyrics"][0]
    assert heard[0]["has_phonemes"][0]  # by way of the transcript: there is no head for this size
    pd.testing.assert_frame_equal(heard[0], heard[1])
    pd.testing.assert_frame_equal(heard[0], heard[2])
    assert fingerprint(checkpoint) == fingerprint(locate(TINY))


def test_a_pt_file_is_never_unpickled(tmp_path, songs):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"dims": Trap()}, tmp_path / "bad.pt")
    with pytest.raises(coverfuse.InputError, match="more than plain weights"):
        coverfuse.extract(songs, modalities="lyrics", whisper=tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


def test_one_encoder_pass_and_no_decoding_without_lyrics_or_singing(tmp_path, monkeypatch):
    calls = []
    encode = Whisper.encode
    monkeypatch.setattr(Whisper, "encode", lambda *given: calls.append("encode") or encode(*given))
    monkeypatch.setattr(recogniser, "transcribe", lambda *given: calls.append("decode") or transcribe(*given))

    def extract(seeds, modalities, sung=True):
        calls.clear()
        tracks = [(perform(SONGS[0], seed, sung=sung)[: 20 * 16000], 16000) for seed in seeds]
        return coverfuse.extract(tracks, modalities=modalities, device="cpu", jobs=1).iloc[0]

    assert "star" in extract([101], "phonemes,lyrics")["lyrics"].lower()
    assert calls == ["encode", "decode"]
    assert extract([102], "audio,phonemes")["has_phonemes"]
    assert calls == ["encode"]
    assert not extract([103], "phonemes,lyrics", sung=False)[["has_phonemes", "has_lyrics"]].any()
    assert calls == ["encode"]
    extract(range(110, 116), "lyrics")
    assert calls[:4] == ["encode"] * 3 + ["decode"]  # several tracks in one batch


def test_talk_is_no_evidence():
    words = "The committee met on Tuesday to discuss the budget, and agreed to postpone the vote until the spring. " * 3
    talk = spoken(words, "en-us+f2")
    tracks = {"talk": (talk, 16000), "both": (np.append(talk[: 8 * 16000], perform(SONGS[0], 5)), 16000)}
    heard = coverfuse.extract(tracks, modalities="phonemes,lyrics").set_index("id")
    assert heard[["has_phonemes", "has_lyrics"]].to_numpy().tolist() == [[False, False], [True, True]]
    assert "star" in heard["lyrics"]["both"].lower()
    assert "tuesday" not in heard["lyrics"]["both"].lower()


def test_any_whispers_states_are_whitened(songs):
    table = coverfuse.score(songs, modalities="lyrics", whisper=TINY).dropna(subset="lyrics.whisper")
    covers, non_covers = (table.loc[table["cover"] == kind, "lyrics.whisper"].median() for kind in (True, False))
    assert covers > non_covers + 0.15
    assert non_covers < 0.5


@pytest.mark.parametrize("seed", range(5))
def test_no_phone_is_lost_or_doubled_at_a_seam(seed):
    generator, rate, blank = np.random.default_rng(seed), 25, 4
    symbols = np.full(80 * rate, blank)
    spikes = np.arange(4, len(symbols) - 4, 8)
    symbols[spikes] = generator.integers(blank, size=len(spikes))
    starts = range(0, len(symbols) - frames.OVERLAP * rate, (frames.WINDOW - frames.OVERLAP) * rate)
    # Each window hears the phones a frame early or late.
    windows = [np.eye(5)[np.roll(symbols, (-1) ** n)[start:][: frames.WINDOW * rate]] for n, start in enumerate(starts)]
    joined = frames.stitch(windows, rate, blank=blank).argmax(1)
    assert joined[joined != blank].tolist() == symbols[spikes].tolist()


def test_a_pause_with_talk_is_silenced_whole_with_what_passed_for_singing_in_it():
    logits = np.full((30 * 25, len(PHONES) + 3), -5.0)
    for column, start, end in (
        (SINGING, 0, 5),
        (SINGING, 8, 12),
        (TALK, 14, 17),
        (SINGING, 18, 18.5),
        (SINGING, 20, 30),
    ):
        logits[int(25 * start) : int(25 * end), column] = 5
    edges = np.flatnonzero(np.diff(frames.talk_alone(logits, 25))) / 25
    assert edges.tolist() == pytest.approx([12, 20], abs=0.4)


def test_words_are_timed_by_the_singing_of_their_window():
    texts = "[Music] down by the river", "we walked all night"
    windows = [SimpleNamespace(text=text, states=np.zeros((9, 4))) for text in texts]
    told = transcript_of(windows, [np.linspace(10, 20, 30), np.linspace(40, 44, 30)], "en")
    times = dict(zip(unpack_text(told["text"]).split(), told["word_times"], strict=True))
    assert list(times.values()) == sorted(times.values()) and len(told["state_times"]) == len(told["states"])
    assert [times[word] for word in ("down", "river", "we", "night")] == pytest.approx([13, 19, 40.5, 43.5])
