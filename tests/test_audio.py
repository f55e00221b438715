import av
import librosa
import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from conftest import make_chroma, pair_scores

import coverfuse
from coverfuse.errors import UnreadableFileError
from coverfuse.features import decoding
from coverfuse.features.audio.chroma import FRAME_RATE, chroma_from_audio, read_chroma
from coverfuse.features.cqt import cqt
from coverfuse.features.decoding import RATE
from coverfuse.synthetic.performance import perform
from coverfuse.synthetic.songbook import SONGS


def tone(hertz, seconds=3, rate=16000):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)).astype(np.float32)


def encode(path, codec, rate, channels, tags=None, hertz=440):
    with av.open(str(path), "w") as container:
        container.metadata.update(tags or {})
        layout = {1: "mono", 2: "stereo", 6: "5.1"}[channels]
        stream = container.add_stream(codec, rate, layout=layout, options={"strict": "experimental"})
        if codec == "libmp3lame":  # at higher rates, FFmpeg's buffer is too small for LAME's last frames of a pure tone
            stream.codec_context.bit_rate = 64_000
        frame = av.AudioFrame.from_ndarray(np.tile(tone(hertz, rate=rate), (channels, 1)), "fltp", layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize(
    ("ending", "codec", "rate", "channels"),
    [
        ("wav", "pcm_s16le", 8000, 1),
        ("wav", "pcm_s24le", 96000, 6),
        ("flac", "flac", 44100, 2),
        ("mp3", "libmp3lame", 22050, 2),
        ("m4a", "aac", 44100, 2),
        ("mp4", "aac", 48000, 1),
        ("ogg", "vorbis", 44100, 2),
        ("opus", "libopus", 48000, 2),
        ("webm", "libopus", 48000, 1),
    ],
)
def test_every_format_decodes_with_its_tags(tmp_path, ending, codec, rate, channels):
    encode(tmp_path / f"a.{ending}", codec, rate, channels, {"title": "Γιατί", "artist": "Someone"})
    samples = decoding.decode(tmp_path / f"a.{ending}")
    assert len(samples) / 16000 == pytest.approx(3, abs=0.1)
    assert np.abs(np.fft.rfft(samples, 16000 * 4)).argmax() / 4 == pytest.approx(440, abs=1)
    assert coverfuse.load_tracks(tmp_path)[["title", "artist"]].to_numpy().tolist() == [["Γιατί", "Someone"]]


def test_a_playlist_dressed_as_audio_is_not_followed(tmp_path):
    soundfile.write(tmp_path / "other.wav", tone(440), 16000)
    (tmp_path / "song.mp3").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(UnreadableFileError, match=r"song\.mp3"):
        decoding.decode(tmp_path / "song.mp3")


def test_audio_past_the_limit_is_refused(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(5 * 3600 * 100), 100)
    with pytest.raises(UnreadableFileError, match="limit of 4 hours"):
        decoding.decode(tmp_path / "long.wav")


def test_cqt_agrees_with_librosa_across_block_seams():
    audio = np.concatenate([perform(song, 0, sung=False) for song in SONGS[:3]])
    ours = cqt(audio, hop=4096, lowest=65.406, octaves=5, bins_per_octave=12)
    fine = librosa.cqt(audio, sr=16000, hop_length=256, fmin=65.406, n_bins=60, filter_scale=4 / 3, scale=False)
    lengths = librosa.filters.wavelet_lengths(freqs=librosa.cqt_frequencies(60, fmin=65.406), sr=16000)[0]
    theirs = (np.abs(fine).T / lengths)[: (len(ours) - 1) * 16].reshape(-1, 16, 60).mean(1)
    assert np.corrcoef(ours[:-1].ravel(), theirs.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("cents", [-45, 0, 40])
def test_chroma_corrects_the_tuning(cents):
    chord = sum(tone(hertz * 2 ** (cents / 1200)) for hertz in (261.63, 329.63, 392.0))
    profile = chroma_from_audio(chord).mean(0) / 255
    assert set(np.flatnonzero(profile > 0.5)) == {0, 4, 7}
    assert np.sort(profile)[-4] < 0.15


def test_supplied_chroma_at_another_rate_and_orientation():
    chroma = make_chroma(0, 0)
    difference = read_chroma(chroma, FRAME_RATE).astype(int) - read_chroma(chroma.repeat(10, 0).T, 10 * FRAME_RATE)
    assert np.abs(difference).max() <= 1


def test_nan_frames_are_silence_and_a_pickle_is_refused(tmp_path):
    chroma = make_chroma(0, 0)
    chroma[5] = np.nan
    assert read_chroma(chroma, FRAME_RATE)[4:7].max(1).tolist() == [255, 0, 255]
    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(UnreadableFileError, match=r"pickled\.npy"):
        read_chroma(tmp_path / "pickled.npy", FRAME_RATE)


def test_the_key_changes_no_feature(tracks):
    moved = tracks.assign(chroma=[np.roll(chroma, row, 1) for row, chroma in enumerate(tracks["chroma"])])
    before, after = (coverfuse.score(table, modalities="audio").query("cover") for table in (tracks, moved))
    for feature in ("embedding", "maxmean", "learned_qmax", "qmax", "dmax"):
        expected = pair_scores(before, f"audio.{feature}").to_numpy()
        assert pair_scores(after, f"audio.{feature}").to_numpy() == pytest.approx(expected, abs=0.01)


def test_silence_and_a_second_of_sound_are_missing_not_alike(tmp_path):
    for name, audio in {"quiet": np.zeros(160000), "still": np.zeros(200000), "blip": tone(440, 1)}.items():
        soundfile.write(tmp_path / f"{name}.wav", audio, 16000)
    heard = coverfuse.extract(tmp_path, modalities="audio,phonemes,lyrics")
    assert not heard[["has_audio", "has_phonemes", "has_lyrics"]].any(axis=None)
    assert heard["error"].isna().all()


def test_a_clip_finds_its_song_and_its_place(tmp_path):
    (tmp_path / "songs").mkdir()
    for number in range(3):
        medley = np.concatenate([perform(song, number) for song in SONGS[2 * number : 2 * number + 2]])
        soundfile.write(tmp_path / "songs" / f"{number}.wav", medley, 16000)
    soundfile.write(tmp_path / "clip.wav", soxr.resample(perform(SONGS[3], 1), 16000, 44100), 44100)
    for modality in ("audio", "phonemes"):
        best = coverfuse.rank(tmp_path / "songs", queries=tmp_path / "clip.wav", modalities=modality).iloc[0]
        assert best["candidate"] == "1"
        assert best["match_seconds"] == pytest.approx(len(perform(SONGS[2], 1)) / 16000, abs=2.5)


def test_real_hpcp_and_crema_of_one_recording_match(real_data, tracks):
    files = sorted((real_data / "da-tacos").glob("*/*/*.h5"))
    real = pd.DataFrame({"id": ["crema", "hpcp"], "chroma": files, "chroma_rate": 44100 / 512})
    others = coverfuse.load_tracks(real_data / "youtube-covers").head(30)
    run = coverfuse.rank(pd.concat([real, others]), modalities="audio", top=1).set_index("query")
    assert run.loc[["crema", "hpcp"], "candidate"].tolist() == ["hpcp", "crema"]


def test_joined_files_of_different_rates_decode_whole(tmp_path):
    for name, rate, channels in (("a", 44100, 2), ("b", 22050, 1)):
        tone = 0.3 * np.sin(2 * np.pi * 440 * np.arange(5 * rate) / rate)
        soundfile.write(tmp_path / f"{name}.mp3", np.tile(tone[:, None], channels), rate)
    (tmp_path / "both.mp3").write_bytes((tmp_path / "a.mp3").read_bytes() + (tmp_path / "b.mp3").read_bytes())
    samples = decoding.decode(tmp_path / "both.mp3")
    assert len(samples) / RATE == pytest.approx(10, abs=0.3)
    assert [np.abs(np.fft.rfft(samples[s * RATE :][:RATE])).argmax() for s in (1, 8)] == [440, 440]


def peaks(samples):
    return [np.abs(np.fft.rfft(samples[start:][:RATE])).argmax() for start in (RATE // 2, -RATE * 3 // 2)]


@pytest.mark.parametrize("second", [("vorbis", 22050, 2), ("libopus", 48000, 1), ("vorbis", 44100, 2)])
def test_chained_ogg_decodes_whole(tmp_path, second):
    encode(tmp_path / "a.ogg", "vorbis", 44100, 2)
    encode(tmp_path / "b.ogg", *second, hertz=660)
    (tmp_path / "both.ogg").write_bytes((tmp_path / "a.ogg").read_bytes() + (tmp_path / "b.ogg").read_bytes())
    samples = decoding.decode(tmp_path / "both.ogg")
    assert len(samples) / RATE == pytest.approx(6, abs=0.2)
    assert peaks(samples) == [440, 660]


@pytest.mark.parametrize(
    ("ending", "codec"), [("ts", "aac"), ("flv", "aac"), ("mpg", "mp2"), ("caf", "pcm_s16le"), ("avi", "libmp3lame")]
)
def test_a_mislabelled_container_decodes(tmp_path, ending, codec):
    encode(tmp_path / f"a.{ending}", codec, 44100, 2)
    assert peaks(decoding.decode((tmp_path / f"a.{ending}").rename(tmp_path / "a.mp4"))) == [440, 440]


@pytest.mark.parametrize("signs", [(1, -1), (-1, 1)])
def test_an_inverted_channel_changes_nothing(tmp_path, signs):
    voice, left, right = perform(SONGS[0], 0)[: 10 * RATE], tone(220, 10), tone(330, 10)
    stereo = np.c_[voice + left / 9, voice + right / 9] / 2
    soundfile.write(tmp_path / "miswired.wav", stereo * signs, RATE, "FLOAT")
    for samples in (decoding.decode(tmp_path / "miswired.wav"), decoding.from_waveform(stereo * signs, RATE)):
        np.testing.assert_allclose(samples * signs[0], stereo.mean(1), atol=1e-6)


def test_search_by_spectra_equals_trying_every_key(tracks):
    scorer = coverfuse.Pipeline(coverfuse.Config(modalities="audio")).extract(tracks).resident.scorers["audio"][0]
    queries = np.array([0, 7, 30])
    assert scorer.search(queries) == pytest.approx((scorer.probes(queries) @ scorer.vectors.T).max(0), abs=1e-4)


def test_scores_do_not_depend_on_how_bytes_are_multiplied(tracks, monkeypatch):
    tables = []
    for fast in (False, True):
        monkeypatch.setattr("coverfuse.features.audio.matching.has_fast_bytes", lambda fast=fast, **_: fast)
        tables.append(coverfuse.score(tracks[:9], modalities="audio"))
    assert tables[0].equals(tables[1])
