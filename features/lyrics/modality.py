"""The lyrics modality: supplied or transcribed words, compared as words, letters, meaning and Whisper's states."""

import itertools
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from coverfuse.features.arrays import Representation, last_times, lengths, pack_text, unpack_text
from coverfuse.features.bags import as_matrix, keys_of, weighted_bag
from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection, Request
from coverfuse.features.lyrics.romanising import SKELETON_BASE, consonant_ngrams, skeleton
from coverfuse.features.lyrics.whitening import whitened_meanings, whitened_states
from coverfuse.features.resources import Model
from coverfuse.features.scorers import Composition, Cosine, MaxMean, Strings, TfIdf, with_null_covariates
from coverfuse.features.sentences import sentence_vectors
from coverfuse.features.speech.requests import may_have_singing, speech_models
from coverfuse.features.text.cleaning import clean_lyrics, clean_transcript, words_of
from coverfuse.models.hub import SENTENCE_MODEL

TFIDF = Feature("tfidf", 2.0)
ROMANISED = Feature("romanised", 1.0)
LEVENSHTEIN = Feature("levenshtein", 0.3)
WER = Feature("wer", 0.5)
SBERT = Feature("sbert", 0.3)
WHISPER = Feature("whisper", 1.0)
HEAD = Feature("head", 0.3)
_MAX_RARITY_BYTES = 12  # a term counts as rarer the longer it is, up to this length


class Lyrics(Modality):
    name = "lyrics"
    columns = ("audio", "lyrics")
    features = (TFIDF, LEVENSHTEIN, WER, ROMANISED, SBERT, WHISPER, HEAD)
    version = 2
    oldest_version = 1
    add_ons = ("head",)

    def models(self, collection: Collection) -> dict[str, Model]:
        models = {}
        if self.requests(collection):
            models["whisper"] = speech_models(collection.resources).whisper
        if collection.has(*self.columns).any():
            models["sbert"] = collection.find_model(SENTENCE_MODEL)
        head_folder = collection.settings.models.get("lyrics")
        if head_folder:
            models["head"] = collection.find_model(head_folder)
        return models

    def requests(self, collection: Collection) -> list[Request]:
        rows = collection.has("audio") & ~collection.has("lyrics") & may_have_singing(collection)
        return [speech_models(collection.resources).transcript_request(rows)] if rows.any() else []

    def represent(self, collection: Collection) -> Representation:
        texts = lyrics_of(collection)
        return represent_words(texts) | {
            "text": list(map(pack_text, texts)),
            "meaning": sentence_vectors(collection.resources, SENTENCE_MODEL, texts),
            "windows": whitened_states(collection, collection.parts("transcript", "states")),
            "word_times": collection.parts("transcript", "word_times"),
            "state_times": collection.parts("transcript", "state_times"),
        }

    def seconds(self, collection: Collection) -> np.ndarray:
        return last_times(collection.array("word_times"))

    def cut(self, collection: Collection, spans: Sequence[tuple[int, float, float]]) -> Representation:
        """Cut transcribed lyrics, which alone have times. A few lines tell too little of a song to have a meaning."""
        track_words = [unpack_text(text).split() for text in collection.array("text")]
        word_times = collection.array("word_times")
        states = collection.array("windows")
        state_times = collection.array("state_times")
        texts = []
        windows = []
        for row, start, end in spans:
            text = _cut_text(track_words[row], word_times[row], start, end)
            texts.append(text)
            windows.append(_cut_states(states[row], state_times[row], start, end) if text else None)
        return represent_words(texts) | {"windows": windows, "meaning": [None] * len(spans)}

    def scorers(self, collection: Collection) -> list[Scorer]:
        meanings = collection.array("meaning")
        windows = collection.array("windows")
        skeletons = collection.array("skeleton")
        consonant_counts = lengths(skeletons)  # a lyric has as many in any script, unlike words or letters
        on_words = [*word_scorers(collection.arrays), Cosine(SBERT, whitened_meanings(meanings))]
        romanised = TfIdf(ROMANISED, collection.array("runs"))
        scorers = [
            *with_null_covariates(on_words, consonant_counts),
            *with_null_covariates([romanised], consonant_counts, Composition(skeletons, SKELETON_BASE)),
            *with_null_covariates([MaxMean(WHISPER, windows)], lengths(windows)),
        ]
        head_folder = collection.settings.models.get("lyrics")
        if head_folder and on_words[0].present.any():
            from coverfuse.models.lyric_head import apply_head

            scorers.append(Cosine(HEAD, apply_head(head_folder, meanings)))
        return scorers

    def as_text(self, collection: Collection) -> list[str]:
        return list(map(unpack_text, collection.array("text")))


class WordPairs(TfIdf):
    """The cosine of two bags of words and word pairs."""

    def __init__(self, bags: Sequence[np.ndarray | None], reversed_bags: Sequence[np.ndarray | None]):
        super().__init__(TFIDF, bags)
        self.reversed_bags = as_matrix(reversed_bags)

    def chance(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Score against the candidate read backwards, which keeps its vocabulary and loses its lines."""
        return np.asarray(self.bags[queries].multiply(self.reversed_bags[candidates]).sum(1))[:, 0]


def lyrics_of(collection: Collection) -> list[str]:
    """Return each track's cleaned lyrics, transcribed or else supplied; empty if it has none."""
    sources = zip(collection.parts("transcript", "text"), collection.text("lyrics"), strict=True)
    texts = [
        clean_lyrics(supplied) if transcript is None else unpack_text(transcript) for transcript, supplied in sources
    ]
    return [text if may_be_sung else "" for text, may_be_sung in zip(texts, may_have_singing(collection), strict=True)]


def represent_words(texts: Sequence[str]) -> Representation:
    """Represent each text as a bag of words and word pairs, as letters, as one character a word, and romanised."""
    word_lists = [words_of(text) for text in texts]
    skeletons = [skeleton(text) for text in texts]
    return {
        "bag": [_word_bag(words) for words in word_lists],
        "reversed": [_word_bag(words[::-1]) for words in word_lists],
        "letters": [pack_text(" ".join(words)) for words in word_lists],
        "words": [pack_text(_one_character_each(words)) for words in word_lists],
        "skeleton": list(skeletons),
        "runs": [weighted_bag(consonant_ngrams(consonants)) for consonants in skeletons],
    }


def word_scorers(arrays: Representation) -> list[Scorer]:
    """Make the scorers that need no model. ``wer`` is 1 - word error rate, with the longer text as the reference."""
    letters = list(map(unpack_text, arrays["letters"]))
    words = list(map(unpack_text, arrays["words"]))
    return [
        WordPairs(arrays["bag"], arrays["reversed"]),
        Strings(LEVENSHTEIN, letters, Levenshtein.normalized_similarity),
        Strings(WER, words, Levenshtein.normalized_similarity),
    ]


def _word_bag(words: list[str]) -> np.ndarray | None:
    """Make a bag of words and word pairs. Each weighs by its length, since in any language a longer term is rarer."""
    terms = [*words, *map(" ".join, itertools.pairwise(words))]
    rarities = np.minimum([len(term.encode()) for term in terms], _MAX_RARITY_BYTES)
    return weighted_bag(keys_of(terms), rarities)


def _one_character_each(words: list[str]) -> str:
    """Hash each word to a character of Unicode's supplementary planes, so that an edit distance counts words."""
    code_points = 0x10000 + keys_of(words) % 0x100000
    return "".join(map(chr, code_points))


def _cut_text(words: list[str], times: np.ndarray | None, start: float, end: float) -> str:
    """Return the cleaned text that is sung from ``start`` to ``end`` seconds; empty unless every word has a time."""
    if times is None or len(times) != len(words):
        return ""
    is_within = (start <= times) & (times < end)
    return clean_transcript(" ".join(itertools.compress(words, is_within)))


def _cut_states(states: np.ndarray | None, times: np.ndarray | None, start: float, end: float) -> np.ndarray | None:
    """Return Whisper's states from ``start`` to ``end`` seconds; None if there are none."""
    if states is None or times is None:
        return None
    within = states[(start <= times) & (times < end)]
    return within if len(within) else None
