"""Finding one track's song name in another's titles, description or keywords."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz import fuzz, process

from coverfuse.features.arrays import Representation, join_ragged, pack_text, unpack_text
from coverfuse.features.bags import Statistics, bag_of, keys_of, look_up
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.metadata.titles import Part


class NameMatch(Scorer):
    """Scores the best match between a part of one track's text and a part of the other's.

    Two parts match when they are spelt alike, or when one lies within the other and is rare enough for that
    to mean something. A match between two likely performers counts for little.
    """

    def __init__(self, feature: Feature, tracks: Representation):
        self.features = (feature,)
        facts, starts = join_ragged(tracks["part_facts"])
        self.starts = starts[:-1]  # of each track's parts
        self.counts = np.diff(starts)
        self.present = self.counts > 0
        self.performer, self.weight, self.rarity = facts.reshape(-1, 3).T
        texts = [text for track in tracks["parts"] for text in unpack_text(track).split("\n")[:-1]]
        self.texts = np.array([f" {text} " for text in texts], object)  # the spaces anchor whole words
        self.lengths = np.array([len(text) for text in texts])

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        # Every part of a query meets every part of its candidate. Those combinations lie end to end, pair by pair.
        combinations = self.counts[queries] * self.counts[candidates]
        pair_starts = np.cumsum(combinations) - combinations
        pairs = np.repeat(np.arange(len(queries)), combinations)
        within_pair = np.arange(len(pairs)) - pair_starts[pairs]
        query_parts, candidate_parts = np.divmod(within_pair, self.counts[candidates][pairs])
        scores = self._match(
            query_parts + self.starts[queries][pairs], candidate_parts + self.starts[candidates][pairs]
        )
        return np.maximum.reduceat(scores, pair_starts)[:, None]

    def _match(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Score pairs of parts, given by their numbers, from 0 to 1."""
        texts = self.texts[first], self.texts[second]
        similarity = process.cpdist(*texts, scorer=fuzz.ratio) / 100
        containment = process.cpdist(*texts, scorer=fuzz.partial_ratio, score_cutoff=85) / 100
        shorter = np.where(self.lengths[first] <= self.lengths[second], first, second)
        containment = 0.9 * containment**3 * self.rarity[shorter] * (self.lengths[first] != self.lengths[second])
        # One of the two must be a title: descriptions share their boilerplate.
        weight = np.minimum(self.weight[first], self.weight[second])
        weight *= np.maximum(self.weight[first], self.weight[second]) >= 0.8
        both_performers = self.performer[first] * self.performer[second]
        return np.maximum(similarity**4, containment) * weight * (1 - both_performers) ** 2


def represent_parts(tracks: Sequence[Sequence[Part]], statistics: Statistics) -> Representation:
    """Pack each track's parts as text, a line each, and as (parts, 3): chance of being a performer, weight, rarity."""
    parts = [part for track in tracks for part in track]
    chances = [part.performer for part in parts]
    weights = [part.weight for part in parts]
    facts = np.column_stack([chances, weights, _rarities(tracks, statistics)]).astype(np.float32)
    track_ends = np.cumsum([len(track) for track in tracks])
    return {
        "parts": [pack_text("".join(f"{part.text}\n" for part in track)) for track in tracks],
        "part_facts": list(np.split(facts, track_ends[:-1])),
    }


def _rarities(tracks: Sequence[Sequence[Part]], statistics: Statistics) -> np.ndarray:
    """Rate every part from 0, for a short name or one of common words, to 1 for one that does not occur by chance."""

    def distinct_names(rows: list[int]) -> set[str]:
        return {part.text for row in rows for part in tracks[row]}

    def count_words(rows: list[int]) -> np.ndarray:
        return bag_of(keys_of(word for name in distinct_names(rows) for word in set(name.split())))

    (name_count,) = statistics.get("names", lambda rows: np.array([len(distinct_names(rows))]))
    word_counts = statistics.get("names.words", count_words)
    words_by_part = [part.text.split() for track in tracks for part in track]
    words = [word for part_words in words_by_part for word in part_words]
    frequencies = (look_up(word_counts, keys_of(words)) + 1) / (name_count + 200)
    surprises = np.minimum([len(word) for word in words], 7) * np.minimum(1, np.log(frequencies) / np.log(0.002))
    part_of_word = np.repeat(np.arange(len(words_by_part)), list(map(len, words_by_part)) or 0)
    return ((np.bincount(part_of_word, surprises, len(words_by_part)) - 4) / 8).clip(0, 1)
