"""Titles, compared by spelling and by meaning. Performers are left out: sharing one makes no cover."""

from collections import defaultdict
from collections.abc import Sequence

import regex
from rapidfuzz import fuzz
from scipy import sparse

from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection
from coverfuse.features.metadata.cross_encoder import CrossEncoded
from coverfuse.features.metadata.name_match import NameMatch
from coverfuse.features.metadata.performers import settle_performers
from coverfuse.features.metadata.titles import Part, fold, parts_of, performer_names
from coverfuse.features.scorers import Cosine, Strings, TfIdf, count_terms
from coverfuse.features.sentences import SENTENCE_MODEL, sentence_vectors

_MOST_NOTES = 20  # sentences of a description, and keywords
_OTHER_SCRIPT = regex.compile(r"[^\p{Latin}\P{L}]")


class Metadata(Modality):
    name = "metadata"

    def scorers(self, collection: Collection) -> list[Scorer]:
        text, models = collection.text, collection.settings.models
        titles = [song or video for song, video in zip(text("title"), text("video_title"), strict=True)]
        if not any(titles):
            return []
        performers = list(map(performer_names, text("artist"), text("channel")))
        parts = settle_performers(list(map(parts_of, titles, performers)), performers, collection.catalogue)
        videos = [video if song else "" for song, video in zip(text("title"), text("video_title"), strict=True)]
        others = zip(map(parts_of, videos, performers), map(_notes, text("description"), text("keywords")), strict=True)
        everything = [[*own, *video, *notes] for own, (video, notes) in zip(parts, others, strict=True)]
        names = [_song_name(own) for own in parts]
        if "titles" in models:  # it has learnt to read titles as they come
            meaning = Feature("sbert", 2.0), sentence_vectors(collection, "metadata.sbert", models["titles"], titles)
        else:  # it knows other scripts better than their romanisation
            texts = [title if _OTHER_SCRIPT.search(title) else name for title, name in zip(titles, names, strict=True)]
            vectors = sentence_vectors(collection, "metadata.sbert", SENTENCE_MODEL, texts)
            meaning = Feature("sbert", 0.5, (0.22, 0.11)), vectors
        scorers = [
            NameMatch(everything, collection.catalogue),
            Strings(Feature("token_ratio", 0.3, (0.3, 0.09)), names, fuzz.token_ratio, scale=0.01),
            TfIdf(Feature("tfidf", 3.0, (0.01, 0.02)), _letter_counts(parts), collection.catalogue),
            Cosine(*meaning),
        ]
        if "pairs" in models:
            scorers.append(CrossEncoded(collection, collection.use_model("metadata.pairs", models["pairs"])))
        return scorers


def _song_name(parts: Sequence[Part]) -> str:
    """The part or parts that are likeliest to name the song."""
    least = min((part.performer for part in parts), default=0)
    return " ".join(part.text for part in parts if part.performer == least and part.weight == 1)


def _notes(description: str, keywords: str) -> list[Part]:
    pieces = regex.split(r"[,;|\n]", keywords)[:_MOST_NOTES] + regex.split(r"[\n.!?\"|·]", description)[:_MOST_NOTES]
    return [Part(text[:300], 0.3, 0.7) for text in map(fold, filter(None, pieces)) if text]


def _letter_counts(tracks: Sequence[Sequence[Part]]) -> sparse.csr_matrix:
    """Runs of three and four letters, counting less in a part that may be a performer or an aside."""
    weights: list[dict[str, float]] = [defaultdict(float) for _ in tracks]
    for parts, track in zip(tracks, weights, strict=True):
        for part in parts:
            text = f" {part.text} "
            for run in (text[start : start + n] for n in (3, 4) for start in range(len(text) - n + 1)):
                track[run] = max(track[run], part.weight * (1 - 0.9 * part.performer))
    return count_terms([list(track) for track in weights], [w for track in weights for w in track.values()])
