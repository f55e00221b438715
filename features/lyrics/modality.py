"""The lyrics modality: supplied or transcribed words, compared as words, letters, meaning and Whisper's states."""

import itertools
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from coverfuse.features.arrays import Representation, pack_text, unpack_text
from coverfuse.features.bags import Statistics, bag_of, keys_of, tf_idf
from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection, Request
from coverfuse.features.lyrics.cleaning import clean_lyrics, words_of
from coverfuse.features.resources import Model
from coverfuse.features.scorers import Cosine, MaxMean, Strings, TfIdf
from coverfuse.features.sentences import sentence_vectors
from coverfuse.features.speech.requests import may_have_singing, speech_models
from coverfuse.models.hub import SENTENCE_MODEL

TFIDF = Feature("tfidf", 2.0, (0.085, 0.025))
LEVENSHTEIN = Feature("levenshtein", 0.3, (0.27, 0.04))
WER = Feature("wer", 0.5, (0.06, 0.02))
SBERT = Feature("sbert", 0.3, (0.45, 0.12))
WHISPER = Feature("whisper", 0.5, (0.75, 0.06))
HEAD = Feature("head", 0.3)


class Lyrics(Modality):
    name = "lyrics"
    columns = ("audio", "lyrics")
    features = (TFIDF, LEVENSHTEIN, WER, SBERT, WHISPER, HEAD)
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
        return represent_words(texts, collection.statistics) | {
            "text": list(map(pack_text, texts)),
            "meaning": sentence_vectors(collection.resources, SENTENCE_MODEL, texts),
            "windows": collection.parts("transcript", "windows"),
        }

    def scorers(self, collection: Collection) -> list[Scorer]:
        meaning = collection.array("meaning")
        scorers = [
            *word_scorers(collection.arrays),
            Cosine(SBERT, meaning),
            MaxMean(WHISPER, collection.array("windows")),
        ]
        if scorers[0].present.any() and (folder := collection.settings.models.get("lyrics")):
            from coverfuse.models.lyric_head import apply_head

            scorers.append(Cosine(HEAD, apply_head(folder, meaning)))
        return scorers

    def as_text(self, collection: Collection) -> list[str]:
        return list(map(unpack_text, collection.array("text")))


def lyrics_of(collection: Collection) -> list[str]:
    """Each track's cleaned lyrics, transcribed or else supplied; empty if it has none."""
    found = zip(collection.parts("transcript", "text"), collection.text("lyrics"), strict=True)
    texts = [clean_lyrics(supplied) if heard is None else unpack_text(heard) for heard, supplied in found]
    return [text if sung else "" for text, sung in zip(texts, may_have_singing(collection), strict=True)]


def represent_words(texts: Sequence[str], statistics: Statistics) -> Representation:
    """Each text as a bag of words and word pairs, as letters, and as one character a word."""
    words = [words_of(text) for text in texts]
    bags = [bag_of(keys_of([*track, *map(" ".join, itertools.pairwise(track))])) for track in words]
    characters = ("".join(map(chr, 0x10000 + keys_of(track) % 0x100000)) for track in words)
    return {
        "bag": tf_idf(bags, statistics, "lyrics"),
        "letters": [pack_text(" ".join(track)) for track in words],
        "words": list(map(pack_text, characters)),
    }


def word_scorers(tracks: Representation) -> list[Scorer]:
    """The features that need no model. ``wer`` is 1 - word error rate, with the longer text as the reference."""
    letters, words = (list(map(unpack_text, tracks[name])) for name in ("letters", "words"))
    return [
        TfIdf(TFIDF, tracks["bag"]),
        Strings(LEVENSHTEIN, letters, Levenshtein.normalized_similarity),
        Strings(WER, words, Levenshtein.normalized_similarity),
    ]
