"""Synthetic versions of the tunes of MIDI files: sung or played, over their own backing, another's, or none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import float32
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from coverfuse.features.cqt import BINS
from coverfuse.features.midi.rendering import note_power, plain_timbres, smear
from coverfuse.features.midi.score import DRUMS
from coverfuse.finetuning.melody_examples import FRAMES, room, songs
from coverfuse.finetuning.melody_examples.songs import Song
from coverfuse.finetuning.melody_examples.voice import draw_manner, sing

_STYLES = {"sung": 0.44, "played": 0.14, "ensemble": 0.14, "plain": 0.1, "alone": 0.18}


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


@dataclass(frozen=True)
class Arranger:
    """Draws pairs from songs.

    Attributes:
        repertoire: The songs to draw from.
        timbres: As ``note_power`` takes them.
        textures: The power (frames, ``BINS``) of real recordings without their notes, or no frames.
    """

    repertoire: Sequence[Song]
    timbres: np.ndarray
    textures: np.ndarray

    def pairs(self, generator: np.random.Generator) -> list[Pair]:
        """Two pairs. Half of the time they swap backings, so that each tune has a rival over its very backing."""
        song = self._song(generator)
        passages = [songs.draw_passage(song, generator)]
        if generator.random() < 0.6:
            song = self._song(generator)
        passages.append(songs.draw_passage(song, generator))
        swaps = generator.random() < 0.5
        pairs = []
        rival_seeds = generator.integers(2**62, size=2).tolist()
        for number, passage in enumerate(passages):
            other = 1 - number
            first_seed = rival_seeds[number]
            second_seed = rival_seeds[other] if swaps else int(generator.integers(2**62))
            second_passage = Song(passage.tune, passages[other].backing) if swaps else passage
            first, first_times, first_key = self._version(passage, first_seed, generator)
            second, second_times, second_key = self._version(second_passage, second_seed, generator)
            places = np.interp(first_times, second_times, np.arange(FRAMES), -FRAMES, -FRAMES)
            pairs.append(Pair(first, second, places, second_key - first_key))
        return pairs

    def tuneless(self, generator: np.random.Generator) -> Excerpt:
        """Noise, drums or a steady drone, alone or together."""
        song = self._song(generator)
        notes = songs.in_excerpt(songs.draw_passage(song, generator).backing, songs.tempo_curve(generator, 0.25), 0)
        drone = notes[: generator.integers(1, 4)].copy()
        drone["start"] = -2
        drone["end"] = 2 * songs.SECONDS
        has_kit = len(self.timbres) > DRUMS
        sources = [
            (room.noise(generator) * room.equaliser(generator, 1.0)) ** 2,
            note_power(notes[(notes["program"] == DRUMS) & has_kit], self.timbres, FRAMES),
            note_power(drone, plain_timbres(), FRAMES),
        ]
        chosen = generator.choice(len(sources), generator.integers(1, 3), replace=False)
        power = np.sum([room.at_level(sources[source], generator.uniform(-10, 0)) for source in chosen], axis=0)
        return Excerpt(room.record(power, generator, may_talk=False), songs.lead_shares(notes[:0], FRAMES))

    def distraction(self, generator: np.random.Generator) -> np.ndarray:
        """The power of some backing or of a real texture, to make a recording's lead harder to follow."""
        if len(self.textures) > FRAMES and generator.random() < 0.4:
            return self._texture(generator)
        song = self._song(generator)
        backing = songs.in_excerpt(songs.draw_passage(song, generator).backing, songs.tempo_curve(generator, 0.25), 0)
        is_playable = (backing["program"] != DRUMS) | (len(self.timbres) > DRUMS)
        return smear(self._play(backing.compress(is_playable), generator))

    def _song(self, generator: np.random.Generator) -> Song:
        return self.repertoire[int(generator.integers(len(self.repertoire)))]

    def _texture(self, generator: np.random.Generator) -> np.ndarray:
        start = generator.integers(len(self.textures) - FRAMES)
        return self.textures[start : start + FRAMES] * room.noise(generator) ** 2

    def _version(self, passage: Song, seed: int, generator: np.random.Generator) -> tuple[Excerpt, np.ndarray, int]:
        """An excerpt, the passage's time at each of its frames, and its key.

        One seed gives one style, key, tempo and choice of instruments, whatever the tune.
        """
        band = np.random.default_rng(seed)
        style = list(_STYLES)[np.searchsorted(np.cumsum(list(_STYLES.values())), band.random())]
        key = int(band.integers(-5, 7))
        times = songs.tempo_curve(band, 0.5 if style == "alone" else 0.25)
        freedom = 0 if style == "plain" else generator.random()
        tune = songs.vary(songs.in_excerpt(passage.tune, times, key), generator, freedom)
        backing = songs.in_excerpt(passage.backing, times, key)
        if style == "plain":
            spectrum = _as_midi_is_heard(tune, backing, generator)
        else:
            power = self._alone(tune, generator) if style == "alone" else self._mix(style, tune, backing, band)
            spectrum = room.record(power, generator, may_talk=style != "alone")
        return Excerpt(spectrum, songs.lead_shares(tune, FRAMES)), times[1:-1], key

    def _alone(self, tune: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        kind = ("amateur", "singer", "whistler")[np.searchsorted([0.78, 0.88], generator.random())]
        middle = generator.uniform(78, 92) if kind == "whistler" else generator.uniform(45, 66)
        power = smear(sing(songs.in_register(tune, middle), draw_manner(kind, generator), generator))
        power = room.transpose(power, generator.uniform(-1.5, 1.5) * generator.random() ** 0.5)
        return room.reverberate(power, 0.3 * generator.random() ** 3, generator.uniform(0.1, 0.5))

    def _mix(self, style: str, tune: np.ndarray, backing: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """The power of a lead over a band."""
        backing = songs.orchestrate(backing, generator)
        if style == "sung":
            tune = songs.in_register(tune, generator.uniform(53, 71))
            lead = sing(tune, draw_manner("singer", generator), generator)
            if generator.random() < 0.3:
                second_voice = songs.harmony(tune, generator.choice([-12, -8, -4, -4, 0, 0, 3, 12]))
                lead += sing(second_voice, draw_manner("singer", generator), generator) * generator.uniform(0.05, 0.4)
            balance = generator.uniform(-7, 6)
        else:
            tune = songs.in_register(tune, generator.uniform(60, 80))
            tune["program"] = generator.choice(songs.LEADS if style == "played" else songs.ENSEMBLES)
            tune["level"] = np.exp(generator.normal(0, 0.2, len(tune)))
            lead = self._play(tune, generator)
            for interval in (-12, -8, -4, 12):
                if generator.random() < (0.45 if style == "ensemble" else 0.1):
                    lead += self._play(songs.harmony(tune, interval), generator) * generator.uniform(0.1, 0.7)
            if style == "ensemble" and len(tune):
                backing = songs.beneath(backing, tune, generator)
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


def _as_midi_is_heard(tune: np.ndarray, backing: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The magnitudes on the plain instrument. The lead may be quiet, as it is where a file's was guessed wrong."""
    tune = songs.in_register(tune, generator.uniform(55, 80))
    tune["level"] = 1
    power = room.at_level(note_power(tune, plain_timbres(), FRAMES), generator.uniform(-3, 8))
    if generator.random() < 0.7:
        power += room.at_level(note_power(backing.compress(backing["program"] != DRUMS), plain_timbres(), FRAMES), 0)
    return np.sqrt(smear(power))


def textures_of(spectra: Sequence[np.ndarray]) -> np.ndarray:
    """The power (frames, ``BINS``) of what lies beneath the peaks of real spectra: drums, breath and reverberation."""
    floors = [uniform_filter1d(minimum_filter1d(spectrum, 5, axis=1), 7, axis=1) ** 2 for spectrum in spectra]
    return np.concatenate([np.zeros((0, BINS), float32), *floors])
