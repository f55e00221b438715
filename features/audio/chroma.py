"""Chroma, from audio or from the user's files, as (frames, 12) bytes at ``FRAME_RATE`` with a peak of 255."""

from pathlib import Path
from typing import Any

import numpy as np

from coverfuse.errors import UnreadableFileError, first_line
from coverfuse.features.audio import FRAME_RATE
from coverfuse.features.cqt import BINS, BINS_PER_SEMITONE, spectral_peaks, spectrum_from_audio, tuning_of
from coverfuse.features.decoding import LONGEST_HOURS

_POOLED = 3  # frames of the spectrum in one of chroma


def chroma_from_audio(samples: np.ndarray) -> np.ndarray:
    """Tuning-corrected chroma of 16 kHz audio."""
    return chroma_from_spectrum(spectrum_from_audio(samples))


def chroma_from_spectrum(spectrum: np.ndarray) -> np.ndarray:
    """Tuning-corrected chroma of the spectrum that the modalities share."""
    pooled = np.add.reduceat(spectrum, np.arange(0, len(spectrum), _POOLED)) / _POOLED
    peaks = spectral_peaks(pooled)
    semitones = np.arange(BINS) / BINS_PER_SEMITONE
    tuning = tuning_of(peaks)
    distance = (semitones[:, None] - tuning - np.arange(12) + 6) % 12 - 6
    return _to_bytes(peaks @ np.cos(np.pi * (distance / 1.33).clip(-0.5, 0.5)) ** 2)


def read_chroma(source: Any, rate: float) -> np.ndarray:
    """The user's chroma: an array, or a .npy or HDF5 file; (frames, 12) or (12, frames); at any frame rate."""
    name = "a chroma array" if isinstance(source, np.ndarray) else str(source)
    chroma = source if isinstance(source, np.ndarray) else _read_array(Path(source))
    if chroma.ndim != 2 or 12 not in chroma.shape or chroma.dtype.kind not in "fiub":
        raise UnreadableFileError(f"{name}: chroma must be numbers of shape (frames, 12), not {chroma.shape}")
    chroma = chroma if chroma.shape[1] == 12 else chroma.T
    if len(chroma) / rate > LONGEST_HOURS * 3600:
        raise UnreadableFileError(f"{name}: longer than the limit of {LONGEST_HOURS} hours; is chroma_rate right?")
    known = np.isfinite(chroma).all(1, keepdims=True)  # extractors give NaN for silence
    if not known.any():
        raise UnreadableFileError(f"{name}: no frame of the chroma is free of NaN")
    chroma = np.where(known, chroma, 0).astype(np.float64)
    return _to_bytes(_resample(chroma - chroma.min(1, keepdims=True).clip(max=0), rate))


def _read_array(path: Path) -> np.ndarray:
    try:
        if path.suffix.lower() not in (".h5", ".hdf5"):
            return np.lib.format.open_memmap(path, mode="r")
        import h5py

        with h5py.File(path) as file:
            arrays = [item for item in file.values() if 12 in getattr(item, "shape", ())]
            # Da-TACOS's single files hold several kinds.
            return np.asarray(file["hpcp"] if "hpcp" in file else arrays[0])
    except (OSError, ValueError, IndexError) as error:
        raise UnreadableFileError(f"{path}: cannot be read as chroma ({first_line(error)})") from error


def _resample(chroma: np.ndarray, rate: float) -> np.ndarray:
    """Each new frame is the mean of the stretch that it covers."""
    edges = np.arange(max(1, round(len(chroma) * FRAME_RATE / rate)) + 1) * rate / FRAME_RATE
    totals = np.vstack([np.zeros(12), chroma.cumsum(0)])
    resampled = np.diff([np.interp(edges, np.arange(len(totals)), column) for column in totals.T]).T
    return resampled * (resampled > 1e-9 * resampled.max())


def _to_bytes(chroma: np.ndarray) -> np.ndarray:
    peak = chroma.max(1, keepdims=True)
    return np.ascontiguousarray(np.round(255 * chroma / np.where(peak > 0, peak, 1)), np.uint8)
