"""A small source-filter vocoder that makes speech sing: it holds the vowels and replaces the pitch with a melody."""

import itertools
from dataclasses import dataclass

import librosa
import numpy as np
from scipy import fft, signal
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

RATE = 16000  # samples a second

_FFT_SIZE = 512  # samples, which makes a bin 31.25 Hz wide
_HOP = 128  # samples
_FRAME_RATE = RATE / _HOP  # frames a second
_SILENCE_LEVEL = 0.015  # of the peak; anything quieter is trimmed from both ends of the speech
_VOICED_BINS = slice(0, 40)  # up to 1,250 Hz, where a voiced sound has much of its power
_VOWEL_BINS = slice(10, 90)  # about 300 to 2,800 Hz, where the first formants lie
_PITCH_LAGS = slice(32, 230)  # samples: the periods of pitches from 500 down to 70 Hz
_MIN_SYLLABLE_FRAMES = 10  # from one syllable's peak of sonority to the next
_MIN_SYLLABLE_PROMINENCE = 0.08  # of such a peak, as a share of the highest sonority
_CEPSTRUM_LENGTH = 48  # coefficients of the spectral envelope that are kept
_OUTPUT_RMS = 0.1
_LOG_60_DB = 6.9  # the natural log of 1,000: a reverberation time is that of a fall by 60 dB
_REVERB_DELAY = 0.015  # seconds before the first reflection


@dataclass(frozen=True)
class Style:
    """The settings that make one singer sound unlike another."""

    vibrato: float = 0.3  # its depth, in semitones
    formants: float = 1.0  # scales their frequencies; above 1 is a shorter vocal tract
    breath: float = 0.05  # the level of noise in voiced sounds
    glide: float = 0.03  # seconds from one note to the next


class Phrase:
    """Speech at ``RATE``, analysed so that it can be sung to any notes.

    Attributes:
        envelope: The (frames, bins) log magnitude of the spectral envelope.
        voicing: For each frame, from 0 for noise to 1 for a pitched sound.
        sonority: For each frame, how loud and like a vowel it is.
        syllable_bounds: The first frame of each syllable, and then the number of frames.
    """

    def __init__(self, speech: np.ndarray):
        audible = np.flatnonzero(np.abs(speech) >= _SILENCE_LEVEL * np.abs(speech).max())
        trimmed = speech[audible[0] : audible[-1] + 1]
        power = np.abs(_stft(np.pad(trimmed, _FFT_SIZE // 2))) ** 2 + 1e-9

        # Smoothing over more than the speaker's pitch leaves the formants and removes the harmonics.
        smoothed_power = uniform_filter1d(uniform_filter1d(power, 7), 3)
        self.envelope = 0.5 * np.log(smoothed_power.clip(1e-9))
        self.voicing = _voicing(power)
        vowel_amplitude = np.sqrt(power[:, _VOWEL_BINS].sum(1))
        self.sonority = gaussian_filter1d(vowel_amplitude * self.voicing, 2) + 1e-9
        self.syllable_bounds = _syllable_bounds(self.sonority)

    @property
    def syllable_seconds(self) -> np.ndarray:
        """Return the length of each syllable, as it was spoken."""
        return np.diff(self.syllable_bounds) / _FRAME_RATE

    def sing(
        self, pitches: np.ndarray, seconds: np.ndarray, style: Style, generator: np.random.Generator
    ) -> np.ndarray:
        """Sing the phrase on notes of these MIDI pitches and lengths, and return float32 samples at ``RATE``.

        The syllables are spread evenly over the notes.
        """
        note_bounds = np.round(np.cumsum([0, *seconds]) * _FRAME_RATE)
        note_frames = np.diff(note_bounds).astype(int).clip(1)
        speech_frames = self._stretch_vowels(note_frames)
        hertz = _pitch_contour(pitches, note_frames, style, generator)

        # The source is a pulse train where the speech was voiced, and noise elsewhere.
        pulses = _stft(_pulse_train(hertz))
        noise = _stft(generator.standard_normal(len(hertz)))
        bin_count = pulses.shape[1]
        voicing = self.voicing[speech_frames, None]
        breath = style.breath * np.linspace(0.3, 6, bin_count)
        excitation = pulses * voicing + noise * (1 - voicing + breath * voicing)

        # The filter is the speech's envelope, with its formants moved.
        envelope_bins = (np.arange(bin_count) / style.formants).round().astype(int).clip(0, bin_count - 1)
        response = _minimum_phase(self.envelope[:, envelope_bins])[speech_frames]
        _, audio = signal.istft((excitation * response).T, nperseg=_FFT_SIZE, noverlap=_FFT_SIZE - _HOP)
        return (_OUTPUT_RMS * audio / (audio.std() + 1e-9)).astype(np.float32)

    def _stretch_vowels(self, note_frames: np.ndarray) -> np.ndarray:
        """Return the frame of speech to use for each sung frame. A note's spare time goes to its vowel."""
        bounds = self.syllable_bounds
        note_edges_in_syllables = np.linspace(0, len(bounds) - 1, len(note_frames) + 1)
        note_edges = np.interp(note_edges_in_syllables, np.arange(len(bounds)), bounds).astype(int)
        speech_frames = []
        for (start, end), frame_count in zip(itertools.pairwise(note_edges), note_frames, strict=True):
            sonority = self.sonority[start : max(end, start + 1)]
            vowel_weights = (sonority / sonority.max()) ** 6
            spare_frames = max(0, frame_count - len(sonority))
            frame_ends = np.cumsum(1 + spare_frames * vowel_weights / vowel_weights.sum())  # in sung frames
            sung_positions = np.arange(frame_count) * frame_ends[-1] / frame_count
            speech_frames.append(start + np.searchsorted(frame_ends, sung_positions))
        return np.concatenate(speech_frames)


def reverberate(audio: np.ndarray, seconds: float, level: float, generator: np.random.Generator) -> np.ndarray:
    """Add a room's reverberation, which dies away in ``seconds`` and is ``level`` times as loud as the sound."""
    time = np.arange(int(seconds * RATE)) / RATE
    response = generator.standard_normal(len(time)) * np.exp(-_LOG_60_DB * time / seconds)
    response[time <= _REVERB_DELAY] = 0
    response = (response / np.linalg.norm(response)).astype(np.float32)
    reverberation = signal.fftconvolve(audio, response)[: len(audio)]
    return audio + level * reverberation


def _stft(audio: np.ndarray) -> np.ndarray:
    """Return the (frames, bins) complex spectrogram, without the division by the window's sum that SciPy makes."""
    _, _, spectrogram = signal.stft(audio.astype(np.float32), nperseg=_FFT_SIZE, noverlap=_FFT_SIZE - _HOP)
    return spectrogram.T * _FFT_SIZE / 2


def _voicing(power: np.ndarray) -> np.ndarray:
    """Rate each frame of a power spectrogram from 0 to 1. A voiced frame is periodic, and has power low down."""
    low_share = power[:, _VOICED_BINS].sum(1) / power.sum(1)
    autocorrelation = fft.irfft(power)
    periodicity = autocorrelation[:, _PITCH_LAGS].max(1) / autocorrelation[:, 0]
    return ((low_share - 0.1) * 4).clip(0, 1) * ((periodicity - 0.15) * 6).clip(0, 1)


def _syllable_bounds(sonority: np.ndarray) -> np.ndarray:
    """Split frames into syllables, at the lowest point between each two peaks of sonority."""
    prominence = _MIN_SYLLABLE_PROMINENCE * sonority.max()
    peaks, _ = signal.find_peaks(sonority, distance=_MIN_SYLLABLE_FRAMES, prominence=prominence)
    dips = [left + np.argmin(sonority[left:right]) for left, right in itertools.pairwise(peaks)]
    return np.array([0, *dips, len(sonority)])


def _pitch_contour(
    pitches: np.ndarray, note_frames: np.ndarray, style: Style, generator: np.random.Generator
) -> np.ndarray:
    """Return the pitch in Hz at each sample: the notes, with glides between them, vibrato and a random drift."""
    midi = gaussian_filter1d(np.repeat(pitches.astype(float), note_frames), style.glide * _FRAME_RATE)
    frame_times = np.arange(len(midi)) / _FRAME_RATE
    vibrato_hertz = generator.uniform(4.5, 6.5)
    midi += style.vibrato * np.sin(2 * np.pi * vibrato_hertz * frame_times)
    midi += gaussian_filter1d(generator.normal(0, 0.5, len(midi)), 5)
    sample_times = np.arange((len(midi) - 1) * _HOP) / RATE
    return np.interp(sample_times, frame_times, librosa.midi_to_hz(midi))


def _pulse_train(hertz: np.ndarray) -> np.ndarray:
    """Sum, in closed form, all of a pitch contour's harmonics below the Nyquist frequency. The power is 1."""
    half_phase = np.pi * (np.cumsum(hertz) / RATE % 1) + 1e-6
    harmonic_count = np.floor(0.48 * RATE / hertz)
    dirichlet_kernel = np.sin((2 * harmonic_count + 1) * half_phase) / np.sin(half_phase)
    return (dirichlet_kernel - 1) / np.sqrt(2 * harmonic_count)


def _minimum_phase(log_magnitude: np.ndarray) -> np.ndarray:
    """Turn (frames, bins) log magnitudes into minimum-phase frequency responses, by folding the cepstrum."""
    cepstrum = fft.irfft(log_magnitude)
    cepstrum[:, 1:_CEPSTRUM_LENGTH] *= 2
    cepstrum[:, _CEPSTRUM_LENGTH:] = 0
    return np.exp(fft.rfft(cepstrum))
