"""A song's notes, and the ways in which a version changes them: its tempo, key, phrasing, voices and instruments."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from coverfuse.features.alignment import kernel
from coverfuse.features.cqt import SPECTRUM_RATE
from coverfuse.features.midi.lead import coinciding, lead_notes
from coverfuse.features.midi.score import DRUMS, Score
from coverfuse.finetuning.melody_examples import FRAMES
from coverfuse.models.melody_encoder import NO_LEAD

SECONDS = FRAMES / SPECTRUM_RATE
_REACH = 12.0  # seconds of a song, on each side of a passage's middle, that an excerpt may need
# General MIDI programs: those that play tunes, those that accompany, and those that make up a whole ensemble.
LEADS = np.r_[0:8, 11, 16:32, 40:43, 48, 49, 52:55, 56:88, 104:112]
_BACKINGS = np.r_[0:8, 0, 0, 16:32, 24:31, 45, 46, 48:55, 61:64, 88:96]
ENSEMBLES = np.r_[0, 0, 0, 0, 0, 1, 4, 19, 21, 24, 25, 48, 48, 49, 52, 56, 56, 57, 60, 61, 61, 65, 71]


class Song(NamedTuple):
    """A tune, whose notes do not overlap, and its backing. Both are arrays of ``NOTE``."""

    tune: np.ndarray
    backing: np.ndarray


def song_of(score: Score) -> Song:
    """Split a score into its tune and its backing. Parts that double the tune are dropped."""
    lead = lead_notes(score)
    tune = score.notes[lead]
    tune["end"][:-1] = np.minimum(tune["end"][:-1], tune["start"][1:])
    rest = np.delete(score.notes, lead)
    tune_keys = np.sort(tune["start"] + 1e5 * (tune["pitch"] % 12))
    is_doubling = coinciding(rest["start"] + 1e5 * (rest["pitch"] % 12), tune_keys) & (rest["program"] != DRUMS)
    doubled_share = np.bincount(rest["part"], is_doubling) / np.bincount(rest["part"]).clip(1)
    return Song(tune, rest[doubled_share[rest["part"]] < 0.5])


@kernel
def lead_shares(tune: np.ndarray, frames: int) -> np.ndarray:
    """The share (frames, 13) of each frame that each pitch class of a tune fills, and that none does."""
    shares = np.zeros((frames, NO_LEAD + 1), float32)
    for note in tune:
        start = note["start"] * SPECTRUM_RATE
        end = note["end"] * SPECTRUM_RATE
        for frame in range(max(int(start), 0), min(int(np.ceil(end)), frames)):
            shares[frame, note["pitch"] % 12] += max(min(end, frame + 1) - max(start, frame), 0)
    for frame in range(frames):
        shares[frame, NO_LEAD] = max(1 - shares[frame].sum(), 0)
    return shares


def draw_passage(song: Song, generator: np.random.Generator) -> Song:
    """The notes around a random note of the tune, timed from it."""
    middle = song.tune["start"][generator.integers(len(song.tune))]
    parts = []
    for notes in song:
        first, last = notes["start"].searchsorted([middle - _REACH, middle + _REACH])
        part = notes[first:last].copy()
        part["start"] -= middle
        part["end"] -= middle
        parts.append(part)
    return Song(*parts)


def tempo_curve(generator: np.random.Generator, spread: float) -> np.ndarray:
    """The passage's time at the middle of each frame, and one far frame before and after."""
    drift = np.interp(np.arange(FRAMES), np.linspace(0, FRAMES, 6), generator.normal(0, spread / 5, 6))
    times = np.cumsum(np.exp(generator.uniform(-spread, spread) + drift)) / SPECTRUM_RATE
    times -= times[FRAMES // 2] + generator.uniform(-0.3, 0.3)
    return np.concatenate([[times[0] - SECONDS], times, [times[-1] + SECONDS]])


def in_excerpt(notes: np.ndarray, times: np.ndarray, key: int) -> np.ndarray:
    """The notes that sound in an excerpt, on its clock and in its key."""
    clock = np.concatenate([[-FRAMES], np.arange(FRAMES) + 0.5, [2 * FRAMES]]) / SPECTRUM_RATE
    notes = notes.compress((notes["end"] > times[1] - 0.5) & (notes["start"] < times[-2] + 0.2))
    notes["start"] = np.interp(notes["start"], times, clock)
    notes["end"] = np.interp(notes["end"], times, clock)
    notes["pitch"] = (notes["pitch"] + key * (notes["program"] != DRUMS)).clip(0, 127)
    return notes


def vary(tune: np.ndarray, generator: np.random.Generator, freedom: float) -> np.ndarray:
    """Perform a tune with a freedom from 0 to 1: early or late, legato or not, and with some notes changed."""
    if len(tune) < 2:
        return tune
    tune = tune.compress(generator.random(len(tune)) > 0.08 * freedom)
    count = len(tune)
    neighbours = (np.arange(count) + generator.integers(-2, 3, count)).clip(0, count - 1)
    tune["pitch"] = np.where(generator.random(count) < 0.2 * freedom, tune["pitch"][neighbours], tune["pitch"])
    lengths = tune["end"] - tune["start"]
    tune["start"] = np.sort(tune["start"] + generator.normal(0, 0.08 * freedom, count))
    ends = tune["start"] + lengths * np.exp(generator.normal(0, 0.3 * freedom, count)) + generator.uniform(0.03, 0.25)
    tune["end"] = np.minimum(ends, np.append(tune["start"][1:], np.inf)[:count])
    return tune


def in_register(tune: np.ndarray, middle: float) -> np.ndarray:
    """Move a tune by octaves, to lie about a pitch."""
    moved = tune.copy()
    if len(tune):
        moved["pitch"] = (tune["pitch"] + 12 * round((middle - tune["pitch"].mean()) / 12)).clip(12, 115)
    return moved


def harmony(tune: np.ndarray, interval: int) -> np.ndarray:
    """A second voice at about this interval, which keeps to the tune's pitch classes where it can."""
    in_scale = np.bincount(tune["pitch"] % 12, minlength=12) > 0
    pitches = tune["pitch"] + interval
    voice = tune.copy()
    voice["pitch"] = np.where(in_scale[pitches % 12] | ~in_scale[(pitches + 1) % 12], pitches, pitches + 1).clip(0, 127)
    return voice


def orchestrate(backing: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Give some parts other instruments and levels, and leave some out."""
    slots = 61
    parts = backing["part"] % slots
    is_changed = (generator.random(slots) < 0.5)[parts] & (backing["program"] != DRUMS) & (backing["pitch"] > 45)
    backing["program"] = np.where(is_changed, generator.choice(_BACKINGS, slots)[parts], backing["program"])
    backing["level"] *= np.exp(generator.normal(0, 0.4, slots))[parts]
    backing["end"] += (generator.exponential(0.4, slots) * (generator.random(slots) < 0.3))[parts]
    return backing.compress((generator.random(slots) > 0.15)[parts])


def beneath(backing: np.ndarray, tune: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The backing as a pianist or a brass band would play it: below the tune, and mostly on the same instrument."""
    backing = backing.compress(backing["program"] != DRUMS)
    ceilings = np.interp(backing["start"], tune["start"], tune["pitch"])
    backing["pitch"] = (backing["pitch"] - 12 * np.ceil((backing["pitch"] - ceilings + 1) / 12).clip(0)).clip(0)
    backing["program"] = tune["program"][0] if generator.random() < 0.6 else generator.choice(ENSEMBLES)
    return backing
