"""Finding one track's song name in another's titles, description or keywords."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from rapidfuzz import fuzz, process

from coverfuse.features.base import Feature, Scorer
from coverfuse.features.metadata.titles import Part


class NameMatch(Scorer):
    """The best match between a part of one track's text and a part of the other's.

    Two parts match when they are spelt alike, or when one lies within the other and is rare enough for that
    to mean something. A match between two likely performers counts for little.
    """

    features = (Feature("name", 4.0, (0.05, 0.05)),)

    def __init__(self, tracks: Sequence[Sequence[Part]], catalogue: np.ndarray):
        self.present = np.array([bool(parts) for parts in tracks])
        self.counts = np.array([len(parts) for parts in tracks])
        self.starts = np.cumsum(self.counts) - self.counts
        parts = [part for track in tracks for part in track]
        self.texts = np.array([f" {part.text} " for part in parts], object)  # the spaces anchor whole words
        self.lengths = np.array([len(part.text) for part in parts])
        self.performer = np.array([part.performer for part in parts])
        self.weight = np.array([part.weight for part in parts])
        self.rarity = _rarity(parts, {part.text for row in np.flatnonzero(catalogue).tolist() for part in tracks[row]})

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


def _rarity(parts: Sequence[Part], catalogue: set[str]) -> np.ndarray:
    """From 0, for a short name or one of common words, to 1 for a name that does not occur by chance."""
    names_with = Counter(word for text in catalogue for word in set(text.split()))

    def surprise(word: str) -> float:
        share = (names_with[word] + 1) / (len(catalogue) + 200)
        return min(len(word), 7) * min(1.0, np.log(share) / np.log(0.002))

    return np.array([(sum(map(surprise, part.text.split())) - 4) / 8 for part in parts]).clip(0, 1)
