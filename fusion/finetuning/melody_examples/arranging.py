"""Synthetic versions of the tunes of MIDI files: sung or played, over their own backing, another's, or none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import float32
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from coverfuse.features.alignment import kernel
from coverfuse.features.cqt import BINS, SPECTRUM_RATE
from coverfuse.features.midi.lead import coinciding, lead_notes
from coverfuse.features.midi.rendering import note_power, plain_timbres, smear
from coverfuse.features.midi.score import DRUMS, Score
from coverfuse.finetuning.melody_examples import FRAMES, room
from coverfuse.finetuning.melody_examples.voice import draw_manner, sing
from coverfuse.models.melody_encoder import NO_LEAD

_SECONDS = FRAMES / SPECTRUM_RATE
_REACH = 12.0  # seconds of a song, on each side of a passage's middle, that an excerpt may need
_STYLES = {"sung": 0.44, "played": 0.14, "ensemble": 0.14, "plain": 0.1, "alone": 0.18}
# General MIDI programs: those that play tunes, those that accompany, and those that make up a whole ensemble.
_LEADS = np.r_[0:8, 11, 16:32, 40:43, 48, 49, 52:55, 56:88, 104:112]
_BACKINGS = np.r_[0:8, 0, 0, 16:32, 24:31, 45, 46, 48:55, 61:64, 88:96]
_ENSEMBLES = np.r_[0, 0, 0, 0, 0, 1, 4, 19, 21, 24, 25, 48, 48, 49, 52, 56, 56, 57, 60, 61, 61, 65, 71]


class Song(NamedTuple):
    """A tune, whose notes do not overlap, and its backing. Both are arrays of ``NOTE``."""

    tune: np.ndarray
    backing: np.ndarray


class Excerpt(NamedTuple):
    """Magnitudes (``FRAMES``, ``BINS``), and shares (``FRAMES``, 13) of the lead's pitch class."""

    spectrum: np.ndarray
    lead: np.ndarray


class Pair(NamedTuple):
    """Two versions of one passage. ``places`` and ``semitones`` are as in a ``Batch``."""

    first: Excerpt
    second: Excerpt
    places: np.ndarray
    semitones: int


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


@dataclass(frozen=True)
class Arranger:
    """Draws pairs from songs.

    Attributes:
        songs: To draw from.
        timbres: As ``note_power`` takes them.
        textures: The power (frames, ``BINS``) of real recordings without their notes, or no frames.
    """

    songs: Sequence[Song]
    timbres: np.ndarray
    textures: np.ndarray

    def pairs(self, generator: np.random.Generator) -> list[Pair]:
        """Two pairs. Half of the time they swap backings, so that each tune has a rival over its very backing."""
        song = self.songs[generator.integers(len(self.songs))]
        passages = [_passage(song, generator)]
        if generator.random() < 0.6:
            song = self.songs[generator.integers(len(self.songs))]
        passages.append(_passage(song, generator))
        swaps = generator.random() < 0.5
        pairs = []
        rival_seeds = generator.integers(2**62, size=2)
        for number, passage in enumerate(passages):
            other = 1 - number
            first_seed = rival_seeds[number]
            second_seed = rival_seeds[other] if swaps else generator.integers(2**62)
            second_passage = Song(passage.tune, passages[other].backing) if swaps else passage
            first, first_times, first_key = self._version(passage, first_seed, generator)
            second, second_times, second_key = self._version(second_passage, second_seed, generator)
            places = np.interp(first_times, second_times, np.arange(FRAMES), -FRAMES, -FRAMES)
            pairs.append(Pair(first, second, places, second_key - first_key))
        return pairs

    def tuneless(self, generator: np.random.Generator) -> Excerpt:
        """Noise, drums or a steady drone, alone or together."""
        song = self.songs[generator.integers(len(self.songs))]
        notes = _in_excerpt(_passage(song, generator).backing, _tempo_curve(generator, 0.25), 0)
        drone = notes[: generator.integers(1, 4)].copy()
        drone["start"] = -2
        drone["end"] = 2 * _SECONDS
        has_kit = len(self.timbres) > DRUMS
        sources = [
            (room.noise(generator) * room.equaliser(generator, 1.0)) ** 2,
            note_power(notes[(notes["program"] == DRUMS) & has_kit], self.timbres, FRAMES),
            note_power(drone, plain_timbres(), FRAMES),
        ]
        chosen = generator.choice(len(sources), generator.integers(1, 3), replace=False)
        power = np.sum([room.at_level(sources[source], generator.uniform(-10, 0)) for source in chosen], axis=0)
        return Excerpt(room.record(power, generator, may_talk=False), lead_shares(notes[:0], FRAMES))

    def distraction(self, generator: np.random.Generator) -> np.ndarray:
        """The power of some backing or of a real texture, to make a recording's lead harder to follow."""
        if len(self.textures) > FRAMES and generator.random() < 0.4:
            return self._texture(generator)
        song = self.songs[generator.integers(len(self.songs))]
        backing = _in_excerpt(_passage(song, generator).backing, _tempo_curve(generator, 0.25), 0)
        return smear(self._play(backing.compress((backing["program"] != DRUMS) | (len(self.timbres) > DRUMS)), generator))

    def _texture(self, generator: np.random.Generator) -> np.ndarray:
        start = generator.integers(len(self.textures) - FRAMES)
        return self.textures[start : start + FRAMES] * room.noise(generator) ** 2

    def _version(self, passage: Song, seed: int, generator: np.random.Generator) -> tuple[Excerpt, np.ndarray, int]:
        """An excerpt, the passage's time at each of its frames, and its key. The seed decides all but the lead."""
        band = np.random.default_rng(seed)
        style = list(_STYLES)[np.searchsorted(np.cumsum(list(_STYLES.values())), band.random())]
        key = int(band.integers(-5, 7))
        times = _tempo_curve(band, 0.5 if style == "alone" else 0.25)
        tune = _vary(_in_excerpt(passage.tune, times, key), generator, 0 if style == "plain" else generator.random())
        backing = _in_excerpt(passage.backing, times, key)
        if style == "plain":
            spectrum = _as_midi_is_heard(tune, backing, generator)
        else:
            power = self._alone(tune, generator) if style == "alone" else self._mix(style, tune, backing, band)
            spectrum = room.record(power, generator, may_talk=style != "alone")
        return Excerpt(spectrum, lead_shares(tune, FRAMES)), times[1:-1], key

    def _alone(self, tune: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        kind = ("amateur", "singer", "whistler")[np.searchsorted([0.78, 0.88], generator.random())]
        middle = generator.uniform(78, 92) if kind == "whistler" else generator.uniform(45, 66)
        power = smear(sing(_around(tune, middle), draw_manner(kind, generator), generator))
        power = room.transpose(power, generator.uniform(-1.5, 1.5) * generator.random() ** 0.5)
        return room.reverberate(power, 0.3 * generator.random() ** 3, generator.uniform(0.1, 0.5))

    def _mix(self, style: str, tune: np.ndarray, backing: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """The power of a lead over a band."""
        backing = _orchestrate(backing, generator)
        if style == "sung":
            tune = _around(tune, generator.uniform(53, 71))
            lead = sing(tune, draw_manner("singer", generator), generator)
            if generator.random() < 0.3:
                second_voice = _harmony(tune, generator.choice([-12, -8, -4, -4, 0, 0, 3, 12]))
                lead += sing(second_voice, draw_manner("singer", generator), generator) * generator.uniform(0.05, 0.4)
            balance = generator.uniform(-7, 6)
        else:
            tune = _around(tune, generator.uniform(60, 80))
            tune["program"] = generator.choice(_LEADS if style == "played" else _ENSEMBLES)
            tune["level"] = np.exp(generator.normal(0, 0.2, len(tune)))
            lead = self._play(tune, generator)
            for interval in (-12, -8, -4, 12):
                if generator.random() < (0.45 if style == "ensemble" else 0.1):
                    lead += self._play(_harmony(tune, interval), generator) * generator.uniform(0.1, 0.7)
            if style == "ensemble" and len(tune):
                backing = _beneath(backing, tune, generator)
            balance = generator.uniform(-4, 7)
        is_drum = backing["program"] == DRUMS
        tilt = np.exp(np.linspace(0, -generator.uniform(0, 3), BINS, dtype=float32))  # records have more bass
        power = room.at_level(self._play(backing[~is_drum], generator) * room.equaliser(generator, 0.5) * tilt, 0)
        if len(self.timbres) > DRUMS and generator.random() < 0.6:
            power += room.at_level(note_power(backing[is_drum], self.timbres, FRAMES), generator.uniform(-16, -2))
        power += room.at_level(lead, balance)
        power = room.reverberate(smear(power), 0.6 * generator.random() ** 2, generator.uniform(0.2, 0.7))
        # Partials that share a bin beat against each other.
        power *= 1 + float32(generator.uniform(0.2, 0.9)) * (room.noise(generator) - 1)
        if len(self.textures) > FRAMES and generator.random() < (0.85 if style == "sung" else 0.5):
            power += room.at_level(self._texture(generator), generator.uniform(-14, 1))
        return room.transpose(power, generator.normal(0, 0.3))

    def _play(self, notes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        held = notes.copy()
        held["end"] += generator.exponential(0.06)
        return note_power(held, self.timbres, FRAMES)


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


def _passage(song: Song, generator: np.random.Generator) -> Song:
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


def _tempo_curve(generator: np.random.Generator, spread: float) -> np.ndarray:
    """The passage's time at the middle of each frame, and one far frame before and after."""
    drift = np.interp(np.arange(FRAMES), np.linspace(0, FRAMES, 6), generator.normal(0, spread / 5, 6))
    times = np.cumsum(np.exp(generator.uniform(-spread, spread) + drift)) / SPECTRUM_RATE
    times -= times[FRAMES // 2] + generator.uniform(-0.3, 0.3)
    return np.concatenate([[times[0] - _SECONDS], times, [times[-1] + _SECONDS]])


def _in_excerpt(notes: np.ndarray, times: np.ndarray, key: int) -> np.ndarray:
    """The notes that sound in an excerpt, on its clock and in its key."""
    clock = np.concatenate([[-FRAMES], np.arange(FRAMES) + 0.5, [2 * FRAMES]]) / SPECTRUM_RATE
    notes = notes.compress((notes["end"] > times[1] - 0.5) & (notes["start"] < times[-2] + 0.2))
    notes["start"] = np.interp(notes["start"], times, clock)
    notes["end"] = np.interp(notes["end"], times, clock)
    notes["pitch"] = (notes["pitch"] + key * (notes["program"] != DRUMS)).clip(0, 127)
    return notes


def _vary(tune: np.ndarray, generator: np.random.Generator, freedom: float) -> np.ndarray:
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


def _around(tune: np.ndarray, middle: float) -> np.ndarray:
    """Move a tune by octaves, to lie about a pitch."""
    moved = tune.copy()
    if len(tune):
        moved["pitch"] = (tune["pitch"] + 12 * round((middle - tune["pitch"].mean()) / 12)).clip(12, 115)
    return moved


def _harmony(tune: np.ndarray, interval: int) -> np.ndarray:
    """A second voice at about this interval, which keeps to the tune's pitch classes where it can."""
    in_scale = np.bincount(tune["pitch"] % 12, minlength=12) > 0
    pitches = tune["pitch"] + interval
    voice = tune.copy()
    voice["pitch"] = np.where(in_scale[pitches % 12] | ~in_scale[(pitches + 1) % 12], pitches, pitches + 1).clip(0, 127)
    return voice


def _orchestrate(backing: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Give some parts other instruments and levels, and leave some out."""
    slots = 61
    parts = backing["part"] % slots
    is_changed = (generator.random(slots) < 0.5)[parts] & (backing["program"] != DRUMS) & (backing["pitch"] > 45)
    backing["program"] = np.where(is_changed, generator.choice(_BACKINGS, slots)[parts], backing["program"])
    backing["level"] *= np.exp(generator.normal(0, 0.4, slots))[parts]
    backing["end"] += (generator.exponential(0.4, slots) * (generator.random(slots) < 0.3))[parts]
    return backing.compress((generator.random(slots) > 0.15)[parts])


def _beneath(backing: np.ndarray, tune: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The backing as a pianist or a brass band would play it: below the tune, and mostly on the same instrument."""
    backing = backing.compress(backing["program"] != DRUMS)
    ceilings = np.interp(backing["start"], tune["start"], tune["pitch"])
    backing["pitch"] = (backing["pitch"] - 12 * np.ceil((backing["pitch"] - ceilings + 1) / 12).clip(0)).clip(0)
    backing["program"] = tune["program"][0] if generator.random() < 0.6 else generator.choice(_ENSEMBLES)
    return backing


def _as_midi_is_heard(tune: np.ndarray, backing: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The magnitudes on the plain instrument. The lead may be quiet, as it is where a file's was guessed wrong."""
    tune = _around(tune, generator.uniform(55, 80))
    tune["level"] = 1
    power = room.at_level(note_power(tune, plain_timbres(), FRAMES), generator.uniform(-3, 8))
    if generator.random() < 0.7:
        power += room.at_level(note_power(backing.compress(backing["program"] != DRUMS), plain_timbres(), FRAMES), 0)
    return np.sqrt(smear(power))


def textures_of(spectra: Sequence[np.ndarray]) -> np.ndarray:
    """The power (frames, ``BINS``) of what lies beneath the peaks of real spectra: drums, breath and reverberation."""
    floors = [uniform_filter1d(minimum_filter1d(spectrum, 5, axis=1), 7, axis=1) ** 2 for spectrum in spectra]
    return np.concatenate([np.zeros((0, BINS), float32), *floors])
