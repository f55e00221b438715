"""The notes of a lead, which is a pitch class for each frame, and what is counted from them."""

import numpy as np

from coverfuse.features.bags import weighted_bag
from coverfuse.features.melody.hearing import REST

_FEWEST_NOTES = 4
_FEWEST_NOTES_A_FRAME = 0.01  # about four a minute: fewer are slips of the encoder
_SIZES = (4, 5, 6)  # intervals in an n-gram
# By semitones upward, modulo 12: the intervals' shares in the tunes of Lakh MIDI and POP909.
_SURPRISES = -np.log([1, 0.065, 0.195, 0.086, 0.04, 0.063, 0.004, 0.061, 0.042, 0.097, 0.262, 0.085]).clip(-3.3)


def notes_of(lead: np.ndarray, shortest: int) -> np.ndarray:
    """The pitch classes that are held for ``shortest`` frames or more. A repeated one counts once."""
    starts = np.flatnonzero(np.diff(lead, prepend=-1))
    is_note = (lead[starts] != REST) & (np.diff(starts, append=len(lead)) >= shortest)
    pitches = lead[starts[is_note]].astype(int)
    return pitches[np.diff(pitches, prepend=-1) != 0]


def intervals_of(lead: np.ndarray, shortest: int = 1) -> np.ndarray:
    """The semitones upward, from 1 to 11, from each note to the next."""
    return np.diff(notes_of(lead, shortest)) % 12


def has_tune(lead: np.ndarray) -> bool:
    """Whether the lead moves from note to note, as that of silence, noise, drums or a steady tone does not."""
    return len(notes_of(lead, 2)) >= max(_FEWEST_NOTES, _FEWEST_NOTES_A_FRAME * len(lead))


def interval_ngrams(lead: np.ndarray) -> np.ndarray | None:
    """A bag of the runs of intervals, which no key or tempo changes. They are counted with and without brief notes."""
    keys, surprises = [np.zeros(0, int)], [np.zeros(0)]
    for shortest in (1, 2):
        intervals = intervals_of(lead, shortest)  # never 0, so runs of different sizes differ
        sizes = [size for size in _SIZES if size <= len(intervals)]
        keys += [np.convolve(intervals, 12 ** np.arange(size), "valid") for size in sizes]
        surprises += [np.convolve(_SURPRISES[intervals], np.ones(size), "valid") for size in sizes]
    return weighted_bag(np.concatenate(keys), np.concatenate(surprises))
