"""A constant-Q transform computed in the frequency domain.

One long FFT serves every bin: a bin is a narrow slice of it, windowed and turned back into time by a short
inverse FFT. Its magnitude is then averaged over each frame, so no sound falls between frames.
"""

import functools

import librosa
import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from coverfuse.features.sampling import RATE

# The spectrum that chroma and melody share.
HOP = 2475  # samples: a third of a chroma frame
SPECTRUM_RATE = RATE / HOP  # frames a second
LOWEST_NOTE = 36  # the MIDI number of bin 0, which is C2
LOWEST_HERTZ = 65.406
BINS_PER_SEMITONE = 3
BINS = 6 * 12 * BINS_PER_SEMITONE

_BLOCK_SECONDS = 27.9  # of audio in one long FFT
_MARGIN_SECONDS = 0.9  # added on each side of it, so that no window wraps round
_SILENCE = 1e-5


def spectrum_from_audio(samples: np.ndarray) -> np.ndarray:
    """The magnitudes (frames, ``BINS``) of 16 kHz audio, at ``SPECTRUM_RATE``."""
    return cqt(samples, hop=HOP, lowest=LOWEST_HERTZ, octaves=6, bins_per_octave=12 * BINS_PER_SEMITONE)


def spectral_peaks(spectrum: np.ndarray) -> np.ndarray:
    """Keep what stands above the bins around it, which is notes; the rest is drums and noise."""
    audible = spectrum.max(1, keepdims=True) > max(_SILENCE, spectrum.max() * 1e-3)
    roots = np.sqrt(spectrum) * audible
    return (roots - uniform_filter1d(roots, 13, axis=1)).clip(0)


def tuning_of(peaks: np.ndarray) -> float:
    """By how many semitones, from -0.5 to 0.5, the peaks lie above the pitches of A = 440 Hz."""
    semitones = np.arange(peaks.shape[1]) / BINS_PER_SEMITONE
    return float(np.angle(peaks.sum(0) @ np.exp(2j * np.pi * semitones)) / (2 * np.pi))


def cqt(samples: np.ndarray, *, hop: int, lowest: float, octaves: int, bins_per_octave: int) -> np.ndarray:
    """Magnitudes (frames, bins) of 16 kHz audio, with frames of ``hop`` samples and bin 0 at ``lowest`` Hz."""
    margin = int(np.ceil(_MARGIN_SECONDS * RATE / hop))
    frames = fft.next_fast_len(int(_BLOCK_SECONDS * RATE / hop) + 2 * margin)
    step = frames - 2 * margin
    total = -(-len(samples) // hop)
    filters = _filters(frames, hop, lowest, octaves, bins_per_octave)
    result = np.empty((total, octaves * bins_per_octave), np.result_type(samples, np.float32))
    for first in range(0, total, step):
        start = (first - margin) * hop
        block = np.pad(samples[max(start, 0) : start + frames * hop], (max(-start, 0), 0))
        spectrum = fft.rfft(block, frames * hop)
        bands = [np.abs(fft.ifft(spectrum[slices] * windows)) for slices, windows in filters]
        magnitudes = np.concatenate([band.reshape(len(band), frames, -1).mean(2) for band in bands])
        result[first : first + step] = magnitudes.T[margin:-margin][: total - first]
    return result


@functools.lru_cache(maxsize=4)
def _filters(
    frames: int, hop: int, lowest: float, octaves: int, bins_per_octave: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each octave, its bins' places in the long spectrum and their Hann windows, as librosa sizes them."""
    size, filters = frames * hop, []
    hertz = librosa.cqt_frequencies(octaves * bins_per_octave, fmin=lowest, bins_per_octave=bins_per_octave)
    spacing = 2 ** (1 / bins_per_octave) - 1
    lengths, _ = librosa.filters.wavelet_lengths(freqs=hertz, sr=RATE, filter_scale=4 / 3, alpha=spacing)
    for octave in np.arange(len(hertz)).reshape(octaves, -1, 1):
        centres = hertz[octave] * size / RATE
        reaches = 2 * size / lengths[octave]  # the main lobe of a Hann wavelet of that length
        length = frames * fft.next_fast_len(int(np.ceil(2 * reaches.max() / frames)))
        slices = np.round(centres).astype(int) + np.arange(length) - length // 2
        windows = np.cos(np.pi / 2 * ((slices - centres) / reaches).clip(-1, 1)) ** 2
        filters.append((slices.clip(0, size // 2), (windows * 2 * length / size).astype(np.float32)))
    return filters
