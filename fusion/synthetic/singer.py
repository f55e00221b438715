"""A small vocoder that makes speech sing: it holds the vowels and replaces the pitch with a melody."""

import itertools
from dataclasses import dataclass

import librosa
import numpy as np
from scipy import fft, signal
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

RATE = 16000
_SIZE, _HOP = 512, 128
_FRAME_RATE = RATE / _HOP


@dataclass(frozen=True)
class Style:
    """What sets one singer apart from another."""

    vibrato: float = 0.3  # semitones
    formants: float = 1.0  # above 1 is a shorter vocal tract
    breath: float = 0.05
    glide: float = 0.03  # seconds from one note to the next


class Phrase:
    """Speech at ``RATE``, analysed so that it can be sung to any notes."""

    def __init__(self, speech: np.ndarray):
        audible = np.flatnonzero(np.abs(speech) >= 0.015 * np.abs(speech).max())
        power = np.abs(_spectrum(np.pad(speech[audible[0] : audible[-1] + 1], _SIZE // 2))) ** 2 + 1e-9
        # Smoothing over more than the speaker's pitch leaves the formants and removes the harmonics.
        self.envelope = 0.5 * np.log(uniform_filter1d(uniform_filter1d(power, 7), 3).clip(1e-9))
        low_share = power[:, :40].sum(1) / power.sum(1)
        correlation = fft.irfft(power)
        periodic = correlation[:, 32:230].max(1) / correlation[:, 0]
        self.voicing = ((low_share - 0.1) * 4).clip(0, 1) * ((periodic - 0.15) * 6).clip(0, 1)
        self.sonority = gaussian_filter1d(np.sqrt(power[:, 10:90].sum(1)) * self.voicing, 2) + 1e-9
        nuclei = signal.find_peaks(self.sonority, distance=10, prominence=0.08 * self.sonority.max())[0]
        dips = [a + np.argmin(self.sonority[a:b]) for a, b in itertools.pairwise(nuclei)]
        self.bounds = np.array([0, *dips, len(power)])

    @property
    def syllable_seconds(self) -> np.ndarray:
        return np.diff(self.bounds) / _FRAME_RATE

    def sing(
        self, pitches: np.ndarray, seconds: np.ndarray, style: Style, generator: np.random.Generator
    ) -> np.ndarray:
        """Audio of the phrase on these MIDI pitches and note lengths. Syllables are spread over the notes."""
        frames = np.diff(np.round(np.cumsum([0, *seconds]) * _FRAME_RATE)).astype(int).clip(1)
        source = self._hold_vowels(frames)
        time = np.arange(len(source)) / _FRAME_RATE
        melody = gaussian_filter1d(np.repeat(pitches.astype(float), frames), style.glide * _FRAME_RATE)
        melody += style.vibrato * np.sin(2 * np.pi * generator.uniform(4.5, 6.5) * time)
        melody += gaussian_filter1d(generator.normal(0, 0.5, len(time)), 5)
        length = (len(source) - 1) * _HOP
        hertz = np.interp(np.arange(length) / RATE, time, librosa.midi_to_hz(melody))
        buzz, hiss = _spectrum(_pulses(hertz)), _spectrum(generator.standard_normal(length))
        voicing = self.voicing[source, None]
        breath = style.breath * np.linspace(0.3, 6, buzz.shape[1])
        excitation = buzz * voicing + hiss * (1 - voicing + breath * voicing)
        bins = (np.arange(buzz.shape[1]) / style.formants).round().astype(int).clip(0, buzz.shape[1] - 1)
        response = _minimum_phase(self.envelope[:, bins])[source]
        audio = signal.istft((excitation * response).T, nperseg=_SIZE, noverlap=_SIZE - _HOP)[1]
        return (0.1 * audio / (audio.std() + 1e-9)).astype(np.float32)

    def _hold_vowels(self, frames: np.ndarray) -> np.ndarray:
        """The speech frame behind each sung frame. A note's spare time goes to its vowel."""
        syllables = np.linspace(0, len(self.bounds) - 1, len(frames) + 1)
        edges = np.interp(syllables, np.arange(len(self.bounds)), self.bounds).astype(int)
        source = []
        for start, end, count in zip(edges, edges[1:], frames, strict=False):
            sonority = self.sonority[start : max(end, start + 1)]
            vowel = (sonority / sonority.max()) ** 6
            dwell = np.cumsum(1 + max(0, count - len(vowel)) * vowel / vowel.sum())
            source.append(start + np.searchsorted(dwell, np.arange(count) * dwell[-1] / count))
        return np.concatenate(source)


def _spectrum(audio: np.ndarray) -> np.ndarray:
    return signal.stft(audio.astype(np.float32), nperseg=_SIZE, noverlap=_SIZE - _HOP)[2].T * _SIZE / 2


def _pulses(hertz: np.ndarray) -> np.ndarray:
    """All harmonics below the Nyquist frequency, summed in closed form, with a power of 1."""
    half_phase = np.pi * (np.cumsum(hertz) / RATE % 1) + 1e-6
    harmonics = np.floor(0.48 * RATE / hertz)
    return (np.sin((2 * harmonics + 1) * half_phase) / np.sin(half_phase) - 1) / np.sqrt(2 * harmonics)


def _minimum_phase(log_magnitude: np.ndarray) -> np.ndarray:
    cepstrum = fft.irfft(log_magnitude)
    cepstrum[:, 1:48] *= 2
    cepstrum[:, 48:] = 0
    return np.exp(fft.rfft(cepstrum))


def reverberate(audio: np.ndarray, seconds: float, level: float, generator: np.random.Generator) -> np.ndarray:
    """Add a room's tail, which dies away in ``seconds`` and is ``level`` times as loud as the sound."""
    time = np.arange(int(seconds * RATE)) / RATE
    tail = generator.standard_normal(len(time)) * np.exp(-6.9 * time / seconds) * (time > 0.015)
    wet = signal.fftconvolve(audio, (tail / np.linalg.norm(tail)).astype(np.float32))[: len(audio)]
    return audio + level * wet
