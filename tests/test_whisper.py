"""Our Whisper pass against openai-whisper's and transformers' own, on whisper-tiny."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
import whisper as openai_whisper
from transformers import WhisperForConditionalGeneration

import coverfuse
from coverfuse.features.speech import frames, recogniser
from coverfuse.models.hub import locate
from coverfuse.models.whisper.decoding import _Decoder, transcribe
from coverfuse.models.whisper.files import fingerprint, read_whisper
from coverfuse.models.whisper.network import Whisper
from coverfuse.synthetic.performance import perform, write_performance
from coverfuse.synthetic.songbook import SONGS

TINY = "openai/whisper-tiny"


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


def mel_of(windows):
    return torch.stack([openai_whisper.log_mel_spectrogram(openai_whisper.pad_or_trim(w)) for w in windows])


def test_text_equals_openai_whisper(checkpoint, windows):
    ours = Whisper(checkpoint, torch.device("cpu"), torch.float32)
    language, written = transcribe(ours, ours.encode(windows).states)
    options = openai_whisper.DecodingOptions(language=language, without_timestamps=True, fp16=False, sample_len=60)
    expected = openai_whisper.load_model(str(checkpoint), "cpu").decode(mel_of(windows), options)
    assert language == "en"
    assert [window.text[:90] for window in written] == [result.text[:90] for result in expected]
    assert [w.no_speech for w in written] == pytest.approx([result.no_speech_prob for result in expected], abs=1e-3)


def test_states_and_embedding_equal_transformers(windows, monkeypatch):
    ours = Whisper(locate(TINY), torch.device("cpu"), torch.float32)
    states = ours.encode(windows[:1]).states
    fed, step = [], _Decoder.step
    monkeypatch.setattr(_Decoder, "step", lambda decoder, tokens: fed.append(tokens) or step(decoder, tokens))
    (window,) = transcribe(ours, states, "en")[1]
    tokens = torch.stack(fed, 1)
    with torch.no_grad():
        theirs = WhisperForConditionalGeneration.from_pretrained(TINY).model(
            mel_of(windows[:1]), decoder_input_ids=tokens
        )
    torch.testing.assert_close(states, theirs.encoder_last_hidden_state, atol=5e-3, rtol=1e-2)
    assert window.embedding == pytest.approx(theirs.last_hidden_state[0, 3:].mean(0).numpy(), abs=0.02)


def test_low_precision_stays_close(windows):
    exact, usual = (Whisper(locate(TINY), torch.device("cpu"), kind) for kind in (torch.float32, None))
    states = [model.encode(windows[:1]).states.float() for model in (exact, usual)]
    assert torch.cosine_similarity(*states, dim=2).mean() > (0.99 if usual.dtype == torch.bfloat16 else 0.99999)
    hidden = states[0][0, :2]
    torch.testing.assert_close(usual.logits(hidden.to(usual.dtype)).float(), exact.logits(hidden), atol=0.2, rtol=0.05)


def test_a_name_a_folder_and_a_pt_file_are_one_model(checkpoint, songs):
    song = songs / "work0" / "take0.flac"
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

    def extract(seed, modalities, sung=True):
        calls.clear()
        write_performance(tmp_path / "song.flac", SONGS[0], seed, sung=sung)
        return coverfuse.extract(tmp_path / "song.flac", modalities=modalities, device="cpu").iloc[0]

    assert "star" in extract(101, "phonemes,lyrics")["lyrics"].lower()
    assert calls == ["encode", "decode"]
    assert extract(102, "audio,phonemes")["has_phonemes"]
    assert calls == ["encode"]
    assert not extract(103, "phonemes,lyrics", sung=False)[["has_phonemes", "has_lyrics"]].any()
    assert calls == ["encode"]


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
