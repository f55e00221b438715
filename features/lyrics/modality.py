"""Supplied or transcribed lyrics, compared as words, letters, meaning and Whisper's hidden states."""

import itertools
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from coverfuse.features.bags import Statistics, bag_of, keys_of, tf_idf
from coverfuse.features.base import Feature, Indexable, Scorer
from coverfuse.features.collection import Collection, Representation, Request, pack_text, unpack_text
from coverfuse.features.hearing import Hearing, may_have_singing
from coverfuse.features.lyrics.cleaning import clean_lyrics, words_of
from coverfuse.features.scorers import Cosine, MaxMean, Strings, TfIdf
from coverfuse.features.sentences import SENTENCE_MODEL, sentence_vectors


class Lyrics(Indexable):
    name = "lyrics"

    def requests(self, collection: Collection) -> list[Request]:
        rows = collection.has("audio") & ~collection.has("lyrics") & may_have_singing(collection)
        return Hearing.of(collection).transcripts(self.name, rows)

    def as_text(self, collection: Collection) -> list[str]:
        return lyrics_of(collection)

    def represent(self, collection: Collection) -> Representation:
        texts = lyrics_of(collection)
        return represent_words(texts, collection.statistics) | {
            "meaning": sentence_vectors(collection, "lyrics.sbert", SENTENCE_MODEL, texts),
            "windows": collection.parts("transcript", "windows"),
        }

    def compare(self, tracks: Representation, collection: Collection) -> list[Scorer]:
        scorers = [
            *word_scorers(tracks),
            Cosine(Feature("sbert", 0.3, (0.45, 0.12)), tracks["meaning"]),
            MaxMean(Feature("whisper", 0.5, (0.75, 0.06)), tracks["windows"]),
        ]
        if scorers[0].present.any() and (folder := collection.settings.models.get("lyrics")):
            from coverfuse.models.lyric_head import apply_head

            head = collection.use_model("lyrics.head", folder)
            scorers.append(Cosine(Feature("head", 0.3), apply_head(head.path, tracks["meaning"])))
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
        TfIdf(Feature("tfidf", 2.0, (0.085, 0.025)), tracks["bag"]),
        Strings(Feature("levenshtein", 0.3, (0.27, 0.04)), letters, Levenshtein.normalized_similarity),
        Strings(Feature("wer", 0.5, (0.06, 0.02)), words, Levenshtein.normalized_similarity),
    ]
