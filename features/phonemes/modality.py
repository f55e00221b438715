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
from coverfuse.features.scorers import Composition, Strings, TfIdf, with_null_covariates
from coverfuse.features.speech.requests import may_have_singing, speech_models
from coverfuse.features.text.inventory import PHONES, SURPRISALS, from_ipa, from_numbers, to_ipa, to_numbers

LEVENSHTEIN = Feature("levenshtein", 0.5)
TFIDF = Feature("tfidf", 1.0)
LOCAL = Feature("local", 2.5)
_G2P_VERSION = 2  # of the inventory and the pronunciation rules; part of a pronunciation's key in the store
_MIN_PHONES = 12  # fewer, heard in audio, are an instrumental's stray sounds
_MIN_PHONES_PER_SECOND = 0.15  # and so are sparser ones
_NGRAM_SIZES = (3, 4, 5)
# The edit distance of unrelated songs' phones as a share of the longer, by the ratio of their lengths.
_CHANCE_DISTANCES = {0: 1.0, 0.1: 0.912, 0.3: 0.82, 0.5: 0.776, 0.7: 0.767, 0.8: 0.777, 0.9: 0.796, 1: 0.827}


class Phonemes(Modality):
    name = "phonemes"
    columns = ("audio", "lyrics", "phonemes")
    features = (LEVENSHTEIN, TFIDF, LOCAL)
    version = 2
    oldest_version = 1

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
            "bag": list(map(ngram_bag, numbers)),
        }

    def seconds(self, collection: Collection) -> np.ndarray:
        return last_times(collection.array("times"))

    def cut(self, collection: Collection, spans: Sequence[tuple[int, float, float]]) -> Representation:
        """Cut the phones that were heard in audio, which alone have times."""
        arrays: Representation = {name: [None] * len(spans) for name in ("numbers", "times", "bag")}
        for position, (row, start, end) in enumerate(spans):
            numbers = collection.array("numbers")[row]
            times = collection.array("times")[row]
            if numbers is None or times is None:
                continue
            span = slice(*times.searchsorted([start, end]))
            if len(numbers[span]) >= _MIN_PHONES:
                arrays["numbers"][position] = numbers[span]
                arrays["times"][position] = times[span] - np.float32(start)
                arrays["bag"][position] = ngram_bag(numbers[span])
        return arrays

    def scorers(self, collection: Collection) -> list[Scorer]:
        numbers = collection.array("numbers")
        if not presence(numbers).any():
            return []
        from coverfuse.features.phonemes.local_alignment import LocalAlignment

        levenshtein = PhoneLevenshtein(_phone_strings(collection))
        ngrams = TfIdf(TFIDF, collection.array("bag"))
        local = LocalAlignment(LOCAL, numbers, collection.array("times"))
        phone_counts = lengths(numbers)
        return [
            *with_null_covariates([levenshtein, ngrams], phone_counts, Composition(numbers, len(PHONES))),
            *with_null_covariates([local], phone_counts),
        ]

    def as_text(self, collection: Collection) -> list[str]:
        return list(map(to_ipa, _phone_strings(collection)))


class PhoneLevenshtein(Strings):
    """1 less the edit distance over phones, divided by a length that treats all unrelated pairs alike.

    For strings of one length, that is their length. Otherwise the longer length alone would favour non-covers
    of a different length, whose spare phones let more of the rest match by chance.
    """

    def __init__(self, phones: Sequence[str]):
        super().__init__(LEVENSHTEIN, phones, Levenshtein.distance)
        self.lengths = np.array([len(track) for track in phones])

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        shorter, longer = np.sort([self.lengths[queries], self.lengths[candidates]], axis=0)
        chance_distance = np.interp(shorter / longer, list(_CHANCE_DISTANCES), list(_CHANCE_DISTANCES.values()))
        effective_length = longer * chance_distance / _CHANCE_DISTANCES[1]
        distances = super().score(queries, candidates)
        return (1 - distances / effective_length[:, None]).clip(0)


def phones_of(collection: Collection) -> list[str]:
    """Return each track's phone string: supplied, else heard in its audio, else pronounced from its lyrics."""
    heard = collection.results("phones")
    supplied = collection.text("phonemes")
    needs_g2p = [not heard[row] and not supplied[row] for row in range(len(collection))]
    pronounced = _pronounced(collection, needs_g2p)
    phones = []
    for row, may_be_sung in enumerate(may_have_singing(collection)):
        heard_arrays = heard[row]  # only a track without supplied phones is listened to
        if heard_arrays:
            phones.append(_if_sung(heard_arrays))
        elif may_be_sung:
            phones.append(from_ipa(supplied[row]) or pronounced[row])
        else:
            phones.append("")
    return phones


def ngram_bag(numbers: np.ndarray) -> np.ndarray | None:
    """Make a bag of a track's runs of three to five phones, in which those of rare phones count for more."""
    sizes = [size for size in _NGRAM_SIZES if size <= len(numbers)]
    if not sizes:
        return None
    digits = numbers.astype(np.int64) + 1  # an n-gram's key is the number that has these digits
    base = len(PHONES) + 1
    keys = [np.convolve(digits, base ** np.arange(size), "valid") for size in sizes]
    surprisals = [np.convolve(SURPRISALS[numbers], np.ones(size), "valid") for size in sizes]
    return weighted_bag(np.concatenate(keys), np.concatenate(surprisals) ** 2)


def _phone_strings(collection: Collection) -> list[str]:
    return ["" if track is None else from_numbers(track) for track in collection.array("numbers")]


def _pronounced(collection: Collection, wanted: list[bool]) -> list[str]:
    """Return the phones of the ``wanted`` tracks' lyrics, read in their given or else their detected language."""
    given_languages = collection.text("language")
    detected_languages = list(map(unpack_text, collection.parts("transcript", "language")))
    items = []
    for row, lyrics in enumerate(lyrics_of(collection)):
        language = given_languages[row] or detected_languages[row]
        items.append(f"{language}\n{lyrics}" if lyrics and wanted[row] else None)
    results = collection.resources.cached("pronunciation", _G2P_VERSION, items, _pronounce, network=False)
    return [unpack_text(result["phones"]) if result else "" for result in results]


def _pronounce(items: list[str]) -> list[Arrays]:
    """Pronounce each item: a language on its first line, which may be empty, and then lyrics."""
    from coverfuse.features.text.g2p import pronounce

    results = []
    for item in items:
        language, _, lyrics = item.partition("\n")
        results.append({"phones": pack_text(pronounce(lyrics, language or None))})
    return results


def _if_sung(heard: Arrays) -> str:
    """Return the phone string of what was heard in a recording; empty if that is too little to be singing."""
    seconds = heard["times"].max(initial=0)
    is_enough = len(heard["numbers"]) >= max(_MIN_PHONES, _MIN_PHONES_PER_SECOND * seconds)
    return from_numbers(heard["numbers"]) if is_enough else ""
