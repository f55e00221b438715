"""Examples from real recordings, which the encoder itself aligns and labels.

Versions of a work are aligned by their embeddings. A frame's label is the encoder's belief about its lead, times
what the aligned versions say, which for a MIDI file is the truth. The encoder then has to recover those labels from
transposed, stretched and noisier copies (self-training, as in Xie et al. 2020).
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32
from scipy.ndimage import gaussian_filter1d

from coverfuse.features.alignment import MARGIN, advance, kernel, new_rows
from coverfuse.features.cqt import BINS_PER_SEMITONE
from coverfuse.features.melody.hearing import centred_bytes
from coverfuse.features.melody.paths import GAP, best_matches, gains_in_key
from coverfuse.finetuning.melody_examples import FRAMES, room
from coverfuse.finetuning.melody_examples.arranging import Arranger, Excerpt, Pair
from coverfuse.models.melody_encoder import NO_LEAD, MelodyEncoder, encode

_MOST_PASSAGES = 8
_LEAST_STRENGTH = 0.75  # less than chance may reach, since the tracks are known to be of one work
_DOUBT = 0.03  # the share that another version leaves to a pitch class which it does not have
_SHARPNESS = 1.5  # the power to which beliefs are raised


class Track(NamedTuple):
    """A tuned spectrum (frames, bins), and the shares (frames, 13) of its lead if they are known."""

    spectrum: np.ndarray
    lead: np.ndarray | None = None


class Link(NamedTuple):
    """A passage that two tracks share: its frames in the first, and where each falls in the second."""

    first: int
    second: int
    frames: np.ndarray
    places: np.ndarray
    semitones: int


class Recordings:
    """Draws excerpts of ``tracks``, and pairs from those that ``versions`` lists as being of one work."""

    def __init__(self, encoder: MelodyEncoder, tracks: Sequence[Track], versions: Iterable[tuple[int, int]]):
        encodings = [encode(encoder, track.spectrum) for track in tracks]
        frames = [centred_bytes(embeddings) for embeddings, _ in encodings]
        beliefs = [
            shares if track.lead is None else track.lead for track, (_, shares) in zip(tracks, encodings, strict=True)
        ]
        self.spectra = [track.spectrum for track in tracks]
        self.links = [link for first, second in versions for link in _links(first, second, frames)]
        self.leads = _agreed_leads(beliefs, self.links)
        self._link_ends = np.cumsum([len(link.frames) for link in self.links])
        self._track_ends = np.cumsum([len(track.spectrum) * (track.lead is None) for track in tracks])

    def excerpt(self, arranger: Arranger | None, generator: np.random.Generator) -> Excerpt:
        """Draw a piece of any recording. An ``arranger`` may add a band to it."""
        track = int(self._track_ends.searchsorted(generator.random() * self._track_ends[-1]))
        times = _times_around(generator.uniform(0, len(self.spectra[track])), len(self.spectra[track]), generator)
        return self._altered(track, times, int(generator.integers(-5, 6)), arranger, generator)

    def pair(self, arranger: Arranger | None, generator: np.random.Generator) -> Pair:
        """Draw two versions of a passage."""
        link = self.links[self._link_ends.searchsorted(generator.random() * self._link_ends[-1])]
        spare = max(len(link.frames) - FRAMES, 0)
        middle = (len(link.frames) - spare) // 2 + generator.integers(spare + 1)
        first_times = _times_around(link.frames[middle], len(self.spectra[link.first]), generator)
        second_times = _times_around(link.places[middle], len(self.spectra[link.second]), generator)
        linked = np.interp(first_times, link.frames, link.places, -FRAMES, -FRAMES)
        places = np.interp(linked, second_times, np.arange(FRAMES), -FRAMES, -FRAMES)
        first_key, second_key = generator.integers(-5, 6, 2).tolist()
        first = self._altered(link.first, first_times, first_key, arranger, generator)
        second = self._altered(link.second, second_times, second_key, arranger, generator)
        return Pair(first, second, places, link.semitones + second_key - first_key)

    def _altered(
        self, track: int, times: np.ndarray, key: int, arranger: Arranger | None, generator: np.random.Generator
    ) -> Excerpt:
        bins = BINS_PER_SEMITONE * key + generator.normal(0, 0.3) * (generator.random() < 0.3)
        power = room.at_level(room.transpose(_sample(self.spectra[track], times), bins) ** 2, 0)
        if arranger and generator.random() < 0.5:
            power += room.at_level(arranger.distraction(generator), generator.uniform(-12, -1))
        if generator.random() < 0.3:
            power = room.reverberate(power, 0.5 * generator.random(), generator.uniform(0.2, 0.7))
        return Excerpt(room.record(power, generator), _transposed(_sample(self.leads[track], times), key))


def _times_around(middle: float, length: int, generator: np.random.Generator) -> np.ndarray:
    """The frames of a track that an excerpt shows, often at another tempo. They stay inside it where they can."""
    step = np.exp(generator.uniform(-0.25, 0.25)) if generator.random() < 0.6 else 1.0
    start = np.clip(middle - step * FRAMES / 2, 0, max(length - step * FRAMES, 0))
    return int(start) + step * np.arange(FRAMES)


def _sample(frames: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolate frames at these times, with zeros past their end."""
    before = times.astype(int)
    share = (times - before).astype(float32)[:, None]
    mixed = frames.take(before, 0, mode="clip") * (1 - share) + frames.take(before + 1, 0, mode="clip") * share
    return mixed * (before < len(frames))[:, None]


def _transposed(lead: np.ndarray, semitones: int) -> np.ndarray:
    return lead[:, np.append((np.arange(12) - semitones) % 12, NO_LEAD)]


def _links(first: int, second: int, frames: Sequence[np.ndarray]) -> Iterator[Link]:
    """The passages of two tracks that match well enough to learn from."""
    for match in best_matches(frames[first], frames[second], _MOST_PASSAGES):
        gains = gains_in_key(frames[first][match.rows], frames[second][match.columns], match.semitones)
        if match.strength >= _LEAST_STRENGTH and len(gains) >= FRAMES // 2:
            rows, columns = _trace(gains)
            linked = np.arange(rows[0], rows[-1] + 1)
            lags = gaussian_filter1d(np.interp(linked, rows, columns) - linked, 2.5, mode="nearest")
            yield Link(first, second, match.rows.start + linked, match.columns.start + linked + lags, match.semitones)


@kernel
def _trace(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the best path that ends in the last cell."""
    height, width = gains.shape
    totals = np.zeros((height + MARGIN, width + MARGIN), np.int16)
    latest = new_rows(width)
    for row in range(height):
        advance(latest, row, gains[row], GAP)
        totals[row + MARGIN] = latest[row % 4]
    row = height + MARGIN - 1
    column = width + MARGIN - 1
    rows, columns = [row], [column]
    while True:
        steps = np.array(
            [totals[row - 1, column - 1], totals[row - 2, column - 1] - GAP, totals[row - 1, column - 2] - GAP]
        )
        if steps.max() <= 0:
            return np.array(rows[::-1]) - MARGIN, np.array(columns[::-1]) - MARGIN
        row -= 1 + (steps.argmax() == 1)
        column -= 1 + (steps.argmax() == 2)
        rows.append(row)
        columns.append(column)


def _agreed_leads(beliefs: Sequence[np.ndarray], links: Sequence[Link]) -> list[np.ndarray]:
    """Each track's beliefs (frames, 13), weighed by the mean of those of the versions that are aligned with it."""
    votes = [np.zeros_like(belief) for belief in beliefs]
    for link in links:
        votes[link.first][link.frames] += _transposed(_sample(beliefs[link.second], link.places), -link.semitones)
        frames = np.arange(int(np.ceil(link.places[0])), int(link.places[-1]) + 1).clip(0, len(votes[link.second]) - 1)
        places = np.interp(frames, link.places, link.frames)
        votes[link.second][frames] += _transposed(_sample(beliefs[link.first], places), link.semitones)
    leads = []
    for belief, vote in zip(beliefs, votes, strict=True):
        blurred = gaussian_filter1d(vote / vote.sum(1, keepdims=True).clip(1), 0.7, axis=0)
        pitches = (belief[:, :NO_LEAD] * (blurred[:, :NO_LEAD] + _DOUBT)) ** _SHARPNESS
        # Versions that disagree on the pitch still agree that there is a lead, so that is settled apart.
        no_lead = belief[:, NO_LEAD:] ** (1.25 + blurred[:, :NO_LEAD].sum(1, keepdims=True))
        pitches *= (1 - no_lead) / pitches.sum(1, keepdims=True).clip(1e-30)
        leads.append(np.hstack([pitches, no_lead]).astype(float32))
    return leads
