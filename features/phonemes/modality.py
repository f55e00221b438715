"""Phones from the user, from written lyrics or from audio, compared whole, in pieces and in passages."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from coverfuse.features.bags import bag_of, tf_idf
from coverfuse.features.base import Feature, Indexable, Scorer
from coverfuse.features.collection import Arrays, Collection, Representation, Request, pack_text, unpack_text
from coverfuse.features.hearing import Hearing, may_have_singing
from coverfuse.features.lyrics.modality import lyrics_of
from coverfuse.features.phonemes.inventory import PHONES, from_ipa, from_numbers, to_ipa, to_numbers
from coverfuse.features.phonemes.pronounce import pronounce
from coverfuse.features.scorers import Strings, TfIdf, presence

_VERSION = 1  # of the inventory and the pronunciation rules
_LEAST_PHONES, _LEAST_PER_SECOND = 12, 0.15  # fewer, heard in audio, are an instrumental's stray sounds
# The edit distance of unrelated songs' phones as a share of the longer, by the ratio of their lengths.
_BY_CHANCE = {0: 1.0, 0.1: 0.912, 0.3: 0.82, 0.5: 0.776, 0.7: 0.767, 0.8: 0.777, 0.9: 0.796, 1: 0.827}


class Phonemes(Indexable):
    name = "phonemes"

    def requests(self, collection: Collection) -> list[Request]:
        supplied = collection.has("phonemes") | collection.has("lyrics")
        return Hearing.of(collection).phones(collection.has("audio") & ~supplied & may_have_singing(collection))

    def as_text(self, collection: Collection) -> list[str]:
        return [to_ipa(phones) for phones in phones_of(collection)]

    def represent(self, collection: Collection) -> Representation:
        numbers = [to_numbers(track) for track in phones_of(collection)]
        return {
            "numbers": list(numbers),
            "times": collection.parts("phones", "times"),
            "bag": tf_idf([bag_of(_ngrams(track)) for track in numbers], collection.statistics, self.name),
        }

    def compare(self, tracks: Representation, collection: Collection) -> list[Scorer]:
        if not presence(tracks["numbers"]).any():
            return []
        from coverfuse.features.phonemes.local_alignment import LocalAlignment

        return [
            PhoneLevenshtein(["" if track is None else from_numbers(track) for track in tracks["numbers"]]),
            TfIdf(Feature("tfidf", 1.5, (0.055, 0.02)), tracks["bag"]),
            LocalAlignment(tracks["numbers"], tracks["times"]),
        ]


class PhoneLevenshtein(Strings):
    """1 less the edit distance over phones, divided by a length that treats all unrelated pairs alike.

    For strings of one length, that is their length. Otherwise the longer length alone would favour strangers
    of a different length, whose spare phones let more of the rest match by chance.
    """

    def __init__(self, phones: Sequence[str]):
        super().__init__(Feature("levenshtein", 0.5, (0.19, 0.025)), phones, Levenshtein.distance)
        self.lengths = np.array([len(track) for track in phones])

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        shorter, longer = np.sort([self.lengths[queries], self.lengths[candidates]], axis=0)
        length = longer * np.interp(shorter / longer, list(_BY_CHANCE), list(_BY_CHANCE.values())) / _BY_CHANCE[1]
        return (1 - super().score(queries, candidates) / length[:, None]).clip(0)


def phones_of(collection: Collection) -> list[str]:
    """Each track's phone string: supplied, else heard in its audio, else pronounced from its lyrics."""
    heard, supplied = collection.results("phones"), collection.text("phonemes")
    languages = [
        given or (unpack_text(transcript["language"]) if transcript else "")
        for given, transcript in zip(collection.text("language"), collection.results("transcript"), strict=True)
    ]
    unread = zip(languages, lyrics_of(collection), heard, supplied, strict=True)
    texts = [f"{language}\n{text}" if text and not (h or s) else None for language, text, h, s in unread]
    read = collection.cached("pronunciation", _VERSION, texts, lambda batch: [_pronounce(text) for text in batch])
    return [
        _if_sung(h) if h else unpack_text(r["phones"]) if r else from_ipa(s) if sung else ""
        for h, r, s, sung in zip(heard, read, supplied, may_have_singing(collection), strict=True)
    ]


def _pronounce(item: str) -> Arrays:
    language, _, text = item.partition("\n")
    return {"phones": pack_text(pronounce(text, language or None))}


def _if_sung(heard: Arrays) -> str:
    enough = len(heard["numbers"]) >= max(_LEAST_PHONES, _LEAST_PER_SECOND * heard["times"].max(initial=0))
    return from_numbers(heard["numbers"]) if enough else ""


def _ngrams(numbers: np.ndarray, sizes: tuple[int, ...] = (3, 4, 5)) -> np.ndarray:
    """Each run of three to five phones as one number."""
    digits = numbers.astype(np.int64) + 1
    runs = [np.convolve(digits, (len(PHONES) + 1) ** np.arange(n), "valid") for n in sizes if n <= len(digits)]
    return np.concatenate([np.zeros(0, np.int64), *runs])
