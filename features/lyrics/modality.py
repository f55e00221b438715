"""The lyrics modality: supplied or transcribed words, compared as words, letters, meaning and Whisper's states."""

import itertools
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from coverfuse.features.arrays import Representation, last_times, lengths, pack_text, unpack_text
from coverfuse.features.bags import as_matrix, keys_of, weighted_bag
from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection, Request
from coverfuse.features.lyrics.romanising import runs_of, skeleton
from coverfuse.features.lyrics.whitening import whitened_meanings, whitened_states
from coverfuse.features.resources import Model
from coverfuse.features.scorers import Composition, Cosine, MaxMean, Strings, TfIdf, judged_by
from coverfuse.features.sentences import sentence_vectors
from coverfuse.features.speech.requests import may_have_singing, speech_models
from coverfuse.features.text.cleaning import clean_lyrics, clean_transcript, words_of
from coverfuse.models.hub import SENTENCE_MODEL

TFIDF, ROMANISED = Feature("tfidf", 2.0), Feature("romanised", 1.0)
LEVENSHTEIN, WER = Feature("levenshtein", 0.3), Feature("wer", 0.5)
SBERT, WHISPER = Feature("sbert", 0.3), Feature("whisper", 1.0)
HEAD = Feature("head", 0.3)


class Lyrics(Modality):
    name = "lyrics"
    columns = ("audio", "lyrics")
    features = (TFIDF, LEVENSHTEIN, WER, ROMANISED, SBERT, WHISPER, HEAD)
    version, oldest_version = 2, 1
    add_ons = ("head",)

    def models(self, collection: Collection) -> dict[str, Model]:
        models = {}
        if self.requests(collection):
            models["whisper"] = speech_models(collection.resources).whisper
        if collection.has(*self.columns).any():
            models["sbert"] = collection.find_model(SENTENCE_MODEL)
        if folder := collection.settings.models.get("lyrics"):
            models["head"] = collection.find_model(folder)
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
            **{name: collection.parts("transcript", name) for name in ("word_times", "state_times")},
        }

    def seconds(self, collection: Collection) -> np.ndarray:
        return last_times(collection.array("word_times"))

    def cut(self, collection: Collection, spans: Sequence[tuple[int, float, float]]) -> Representation:
        """Only heard words have times. A few lines say too little of a song's meaning, so that is left out."""
        texts = [""] * len(spans)
        windows: list[np.ndarray | None] = [None] * len(spans)
        tracks = [unpack_text(text).split() for text in collection.array("text")]
        for place, (row, start, end) in enumerate(spans):
            words, phrases, states = (collection.array(name)[row] for name in ("word_times", "state_times", "windows"))
            if words is not None and len(words) == len(tracks[row]):
                texts[place] = clean_transcript(
                    " ".join(itertools.compress(tracks[row], (start <= words) & (words < end)))
                )
            if texts[place] and phrases is not None and states is not None:
                windows[place] = states[(start <= phrases) & (phrases < end)]
        windows = [own if own is not None and len(own) else None for own in windows]
        return represent_words(texts) | {"windows": windows, "meaning": [None] * len(spans)}

    def upgrade(self, collection: Collection, version: int) -> Representation:
        if version == self.version:
            return collection.arrays
        letters, windows = collection.array("letters"), collection.array("windows")
        words = represent_words(list(map(unpack_text, letters)))
        return collection.arrays | words | {"text": letters, "windows": whitened_states(collection, windows)}

    def scorers(self, collection: Collection) -> list[Scorer]:
        meaning, windows = collection.array("meaning"), collection.array("windows")
        consonants = collection.array("skeleton")  # as many in any script, unlike words or letters
        amounts = lengths(consonants)
        scorers = [
            *judged_by([*word_scorers(collection.arrays), Cosine(SBERT, whitened_meanings(meaning))], amounts),
            *judged_by([TfIdf(ROMANISED, collection.array("runs"))], amounts, Composition(consonants, 9)),
            *judged_by([MaxMean(WHISPER, windows)], lengths(windows)),
        ]
        if scorers[0].present.any() and (folder := collection.settings.models.get("lyrics")):
            from coverfuse.models.lyric_head import apply_head

            scorers.append(Cosine(HEAD, apply_head(folder, meaning)))
        return scorers

    def as_text(self, collection: Collection) -> list[str]:
        return list(map(unpack_text, collection.array("text")))


class WordPairs(TfIdf):
    """Words and word pairs. Read backwards, a text keeps its vocabulary and loses its lines, which tells chance."""

    def __init__(self, bags: Sequence[np.ndarray | None], reversed_bags: Sequence[np.ndarray | None]):
        super().__init__(TFIDF, bags)
        self.reversed_bags = as_matrix(reversed_bags)

    def chance(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return np.asarray(self.bags[queries].multiply(self.reversed_bags[candidates]).sum(1))[:, 0]


def lyrics_of(collection: Collection) -> list[str]:
    """Each track's cleaned lyrics, transcribed or else supplied; empty if it has none."""
    found = zip(collection.parts("transcript", "text"), collection.text("lyrics"), strict=True)
    texts = [clean_lyrics(supplied) if heard is None else unpack_text(heard) for heard, supplied in found]
    return [text if sung else "" for text, sung in zip(texts, may_have_singing(collection), strict=True)]


def represent_words(texts: Sequence[str]) -> Representation:
    """Each text as a bag of words and word pairs, as letters, as one character a word, and romanised."""
    words, skeletons = [words_of(text) for text in texts], list(map(skeleton, texts))
    characters = ("".join(map(chr, 0x10000 + keys_of(track) % 0x100000)) for track in words)
    return {
        "bag": list(map(_word_bag, words)),
        "reversed": [_word_bag(track[::-1]) for track in words],
        "letters": [pack_text(" ".join(track)) for track in words],
        "words": list(map(pack_text, characters)),
        "skeleton": list(skeletons),
        "runs": [weighted_bag(runs_of(track)) for track in skeletons],
    }


def _word_bag(words: list[str]) -> np.ndarray | None:
    """In any language, a longer term is a rarer one."""
    terms = [*words, *map(" ".join, itertools.pairwise(words))]
    return weighted_bag(keys_of(terms), np.minimum([len(term.encode()) for term in terms], 12))


def word_scorers(tracks: Representation) -> list[Scorer]:
    """The features that need no model. ``wer`` is 1 - word error rate, with the longer text as the reference."""
    letters, words = (list(map(unpack_text, tracks[name])) for name in ("letters", "words"))
    return [
        WordPairs(tracks["bag"], tracks["reversed"]),
        Strings(LEVENSHTEIN, letters, Levenshtein.normalized_similarity),
        Strings(WER, words, Levenshtein.normalized_similarity),
    ]
