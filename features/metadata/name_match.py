"""Finding one track's song name in another's titles, description or keywords."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz import fuzz, process

from coverfuse.features.arrays import Representation, join_ragged, pack_text, unpack_text
from coverfuse.features.bags import Statistics, bag_of, keys_of, look_up
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.metadata.titles import Part


class NameMatch(Scorer):
    """The best match between a part of one track's text and a part of the other's.

    Two parts match when they are spelt alike, or when one lies within the other and is rare enough for that
    to mean something. A match between two likely performers counts for little.
    """

    def __init__(self, feature: Feature, tracks: Representation):
        self.features = (feature,)
        facts, starts = join_ragged(tracks["part_facts"])
        self.starts, self.counts = starts[:-1], np.diff(starts)
        self.present = self.counts > 0
        self.performer, self.weight, self.rarity = facts.reshape(-1, 3).T
        texts = [text for track in tracks["parts"] for text in unpack_text(track).split("\n")[:-1]]
        self.texts = np.array([f" {text} " for text in texts], object)  # the spaces anchor whole words
        self.lengths = np.array([len(text) for text in texts])

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        sizes = self.counts[queries] * self.counts[candidates]
        firsts = np.cumsum(sizes) - sizes
        pair = np.repeat(np.arange(len(queries)), sizes)
        ours, theirs = np.divmod(np.arange(len(pair)) - firsts[pair], self.counts[candidates][pair])
        ours, theirs = ours + self.starts[queries][pair], theirs + self.starts[candidates][pair]
        return np.maximum.reduceat(self._match(ours, theirs), firsts)[:, None]

    def _match(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        alike = process.cpdist(self.texts[ours], self.texts[theirs], scorer=fuzz.ratio) / 100
        within = process.cpdist(self.texts[ours], self.texts[theirs], scorer=fuzz.partial_ratio, score_cutoff=85) / 100
        shorter = np.where(self.lengths[ours] <= self.lengths[theirs], ours, theirs)
        within = 0.9 * within**3 * self.rarity[shorter] * (self.lengths[ours] != self.lengths[theirs])
        # One of the two must be a title: descriptions share their boilerplate.
        weight = np.minimum(self.weight[ours], self.weight[theirs])
        weight *= np.maximum(self.weight[ours], self.weight[theirs]) >= 0.8
        return np.maximum(alike**4, within) * weight * (1 - self.performer[ours] * self.performer[theirs]) ** 2


def represent_parts(tracks: Sequence[Sequence[Part]], statistics: Statistics) -> Representation:
    """Each track's parts, a line each, and for each part its chance of being a performer, weight and rarity."""
    parts = [part for track in tracks for part in track]

    def names(rows: list[int]) -> set[str]:
        return {part.text for row in rows for part in tracks[row]}

    (count,) = statistics.get("names", lambda rows: np.array([len(names(rows))]))
    names_with = statistics.get(
        "names.words", lambda rows: bag_of(keys_of(word for name in names(rows) for word in set(name.split())))
    )
    # Rarity runs from 0, for a short name or one of common words, to 1 for one that does not occur by chance.
    words = [word for part in parts for word in part.text.split()]
    shares = (look_up(names_with, keys_of(words)) + 1) / (count + 200)
    surprises = np.minimum([len(word) for word in words], 7) * np.minimum(1, np.log(shares) / np.log(0.002))
    owners = np.repeat(np.arange(len(parts)), [len(part.text.split()) for part in parts] or 0)
    rarity = ((np.bincount(owners, surprises, len(parts)) - 4) / 8).clip(0, 1)
    facts = np.column_stack([[part.performer for part in parts], [part.weight for part in parts], rarity])
    return {
        "parts": [pack_text("".join(f"{part.text}\n" for part in track)) for track in tracks],
        "part_facts": list(np.split(facts.astype(np.float32), np.cumsum([len(track) for track in tracks])[:-1])),
    }
