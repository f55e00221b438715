"""Supplied or transcribed lyrics, compared as words, letters, meaning and Whisper's hidden states."""

import itertools
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection, Request, unpack_text
from coverfuse.features.hearing import Hearing, may_have_singing
from coverfuse.features.lyrics.cleaning import clean_lyrics, words_of
from coverfuse.features.scorers import Cosine, MaxMean, Strings, TfIdf, count_terms
from coverfuse.features.sentences import SENTENCE_MODEL, sentence_vectors


class Lyrics(Modality):
    name = "lyrics"

    def requests(self, collection: Collection) -> list[Request]:
        rows = collection.has("audio") & ~collection.has("lyrics") & may_have_singing(collection)
        return Hearing.of(collection).transcripts(self.name, rows)

    def as_text(self, collection: Collection) -> list[str]:
        return lyrics_of(collection)

    def scorers(self, collection: Collection) -> list[Scorer]:
        texts = lyrics_of(collection)
        if not any(texts):
            return []
        vectors = sentence_vectors(collection, "lyrics.sbert", SENTENCE_MODEL, texts)
        windows = [result["windows"] if result else None for result in collection.results("transcript")]
        scorers = [
            *word_scorers(texts, collection.catalogue),
            Cosine(Feature("sbert", 0.3, (0.45, 0.12)), vectors),
            MaxMean(Feature("whisper", 0.5, (0.75, 0.06)), windows),
        ]
        if folder := collection.settings.models.get("lyrics"):
            from coverfuse.models.lyric_head import apply_head

            head = collection.use_model("lyrics.head", folder)
            scorers.append(Cosine(Feature("head", 0.3), apply_head(head.path, vectors)))
        return scorers


def lyrics_of(collection: Collection) -> list[str]:
    """Each track's cleaned lyrics, supplied or else transcribed; empty if it has none."""
    if "lyrics" not in collection.shared:
        found = zip(
            collection.text("lyrics"), collection.results("transcript"), may_have_singing(collection), strict=True
        )
        collection.shared["lyrics"] = [
            unpack_text(heard["text"]) if heard else clean_lyrics(supplied) if sung else ""
            for supplied, heard, sung in found
        ]
    return list(collection.shared["lyrics"])


def word_scorers(texts: Sequence[str], catalogue: np.ndarray) -> list[Scorer]:
    """The features that need no model: bag of words (and word pairs), Levenshtein and word error rate."""
    words = [words_of(text) for text in texts]
    terms = [[*track, *map(" ".join, itertools.pairwise(track))] for track in words]
    letters = [" ".join(track) for track in words]
    return [
        TfIdf(Feature("tfidf", 2.0, (0.085, 0.025)), count_terms(terms), catalogue),
        Strings(Feature("levenshtein", 0.3, (0.27, 0.04)), letters, Levenshtein.normalized_similarity),
        WordAccuracy(words),
    ]


class WordAccuracy(Strings):
    """1 - word error rate, with the longer text as the reference so that it stays between 0 and 1."""

    def __init__(self, words: Sequence[Sequence[str]]):
        codes: dict[str, str] = {}  # one character a word; a catalogue has fewer words than Unicode has room
        strings = ["".join(codes.setdefault(w, chr(1 + len(codes) % 0x10FFFF)) for w in track) for track in words]
        super().__init__(Feature("wer", 0.5, (0.06, 0.02)), strings, Levenshtein.normalized_similarity)
