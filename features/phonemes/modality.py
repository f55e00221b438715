"""The phonemes modality: phones that are supplied, heard, or pronounced from lyrics (G2P)."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from coverfuse.features.arrays import Arrays, Representation, last_times, lengths, pack_text, presence, unpack_text
from coverfuse.features.bags import weighted_bag
from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection, Request
from coverfuse.features.lyrics.modality import lyrics_of
from coverfuse.features.resources import Model
from coverfuse.features.scorers import Composition, Strings, TfIdf, judged_by
from coverfuse.features.speech.requests import may_have_singing, speech_models
from coverfuse.features.text.inventory import PHONES, SURPRISES, from_ipa, from_numbers, to_ipa, to_numbers

LEVENSHTEIN = Feature("levenshtein", 0.5)
TFIDF = Feature("tfidf", 1.0)
LOCAL = Feature("local", 2.5)
_G2P_VERSION = 2  # of the inventory and the pronunciation rules
_LEAST_PHONES, _LEAST_PER_SECOND = 12, 0.15  # fewer, heard in audio, are an instrumental's stray sounds
# The edit distance of unrelated songs' phones as a share of the longer, by the ratio of their lengths.
_BY_CHANCE = {0: 1.0, 0.1: 0.912, 0.3: 0.82, 0.5: 0.776, 0.7: 0.767, 0.8: 0.777, 0.9: 0.796, 1: 0.827}


class Phonemes(Modality):
    name = "phonemes"
    columns = ("audio", "lyrics", "phonemes")
    features = (LEVENSHTEIN, TFIDF, LOCAL)
    version, oldest_version = 2, 1

    def models(self, collection: Collection) -> dict[str, Model]:
        if not self.requests(collection):
            return {}
        speech = speech_models(collection.resources)
        recogniser = speech.ctc or speech.head
        return {"recogniser": recogniser} if recogniser else {"whisper": speech.whisper}

    def requests(self, collection: Collection) -> list[Request]:
        rows = collection.has("audio") & ~collection.has("phonemes", "lyrics") & may_have_singing(collection)
        return [speech_models(collection.resources).phones_request(rows)] if rows.any() else []

    def represent(self, collection: Collection) -> Representation:
        numbers = [to_numbers(track) for track in phones_of(collection)]
        return {
            "numbers": list(numbers),
            "times": collection.parts("phones", "times"),
            "bag": list(map(_ngrams, numbers)),
        }

    def upgrade(self, collection: Collection, version: int) -> Representation:
        bags = [None if track is None else _ngrams(track) for track in collection.array("numbers")]
        return collection.arrays | {"bag": bags}

    def seconds(self, collection: Collection) -> np.ndarray:
        return last_times(collection.array("times"))

    def cut(self, collection: Collection, spans: Sequence[tuple[int, float, float]]) -> Representation:
        """Only heard phones have times."""
        arrays: Representation = {name: [None] * len(spans) for name in ("numbers", "times", "bag")}
        for place, (row, start, end) in enumerate(spans):
            numbers, times = collection.array("numbers")[row], collection.array("times")[row]
            if numbers is not None and times is not None:
                span = slice(*times.searchsorted([start, end]))
                if len(own := numbers[span]) >= _LEAST_PHONES:
                    arrays["numbers"][place], arrays["bag"][place] = own, _ngrams(own)
                    arrays["times"][place] = times[span] - np.float32(start)
        return arrays

    def scorers(self, collection: Collection) -> list[Scorer]:
        numbers = collection.array("numbers")
        if not presence(numbers).any():
            return []
        from coverfuse.features.phonemes.local_alignment import LocalAlignment

        whole = [PhoneLevenshtein(_phone_strings(collection)), TfIdf(TFIDF, collection.array("bag"))]
        local, counts = LocalAlignment(LOCAL, numbers, collection.array("times")), lengths(numbers)
        return judged_by(whole, counts, Composition(numbers, len(PHONES))) + judged_by([local], counts)

    def as_text(self, collection: Collection) -> list[str]:
        return list(map(to_ipa, _phone_strings(collection)))


class PhoneLevenshtein(Strings):
    """1 less the edit distance over phones, divided by a length that treats all unrelated pairs alike.

    For strings of one length, that is their length. Otherwise the longer length alone would favour strangers
    of a different length, whose spare phones let more of the rest match by chance.
    """

    def __init__(self, phones: Sequence[str]):
        super().__init__(LEVENSHTEIN, phones, Levenshtein.distance)
        self.lengths = np.array([len(track) for track in phones])

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        shorter, longer = np.sort([self.lengths[queries], self.lengths[candidates]], axis=0)
        length = longer * np.interp(shorter / longer, list(_BY_CHANCE), list(_BY_CHANCE.values())) / _BY_CHANCE[1]
        return (1 - super().score(queries, candidates) / length[:, None]).clip(0)


def phones_of(collection: Collection) -> list[str]:
    """Each track's phone string: supplied, else heard in its audio, else pronounced from its lyrics."""
    heard, supplied = collection.results("phones"), collection.text("phonemes")
    pronounced = _pronounced(collection, [not (a or b) for a, b in zip(heard, supplied, strict=True)])
    phones = []
    for row, sung in enumerate(may_have_singing(collection)):
        if found := heard[row]:
            phones.append(_if_sung(found))
        else:
            phones.append((from_ipa(supplied[row]) or pronounced[row]) if sung else "")
    return phones


def _phone_strings(collection: Collection) -> list[str]:
    return ["" if track is None else from_numbers(track) for track in collection.array("numbers")]


def _pronounced(collection: Collection, wanted: list[bool]) -> list[str]:
    """The phones of the wanted tracks' lyrics, read in their given or else their detected language."""
    detected = map(unpack_text, collection.parts("transcript", "language"))
    languages = [given or found for given, found in zip(collection.text("language"), detected, strict=True)]
    tracks = zip(languages, lyrics_of(collection), wanted, strict=True)
    items = [f"{language}\n{text}" if text and asked else None for language, text, asked in tracks]
    results = collection.resources.cached("pronunciation", _G2P_VERSION, items, _pronounce, network=False)
    return [unpack_text(result["phones"]) if result else "" for result in results]


def _pronounce(items: list[str]) -> list[Arrays]:
    from coverfuse.features.text.g2p import pronounce

    lines = (item.partition("\n") for item in items)
    return [{"phones": pack_text(pronounce(text, language or None))} for language, _, text in lines]


def _if_sung(heard: Arrays) -> str:
    enough = len(heard["numbers"]) >= max(_LEAST_PHONES, _LEAST_PER_SECOND * heard["times"].max(initial=0))
    return from_numbers(heard["numbers"]) if enough else ""


def _ngrams(numbers: np.ndarray) -> np.ndarray | None:
    """A bag of the runs of three to five phones, in which those of rare phones count for more."""
    sizes, digits = [size for size in (3, 4, 5) if size <= len(numbers)], numbers.astype(np.int64) + 1
    if not sizes:
        return None
    keys = [np.convolve(digits, (len(PHONES) + 1) ** np.arange(size), "valid") for size in sizes]
    surprises = [np.convolve(SURPRISES[numbers], np.ones(size), "valid") for size in sizes]
    return weighted_bag(np.concatenate(keys), np.concatenate(surprises) ** 2)
