"""The metadata modality: titles, by spelling and by meaning. Sharing a performer makes no cover."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import regex
from rapidfuzz import fuzz

from coverfuse.features.arrays import Representation, lengths, pack_text, unpack_text
from coverfuse.features.bags import bag_of, keys_of, tf_idf
from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection
from coverfuse.features.metadata.cross_encoder import CrossEncoded, represent_records
from coverfuse.features.metadata.file_names import is_working_name, named_by_file
from coverfuse.features.metadata.name_match import NameMatch, represent_parts
from coverfuse.features.metadata.performers import settle_performers
from coverfuse.features.metadata.titles import Part, fold, is_placeholder, parts_of, performer_names
from coverfuse.features.resources import Model
from coverfuse.features.scorers import Cosine, Strings, TfIdf, judged_by
from coverfuse.features.sentences import sentence_vectors
from coverfuse.models.hub import SENTENCE_MODEL

NAME, TOKEN_RATIO, TFIDF = Feature("name", 4.0), Feature("token_ratio", 0.3), Feature("tfidf", 3.0)
SBERT, TUNED_SBERT = Feature("sbert", 0.5), Feature("sbert", 2.0)
PAIRS = Feature("pairs", 2.0, (-3.0, 0.7), "costly")
_MOST_NOTES = 20  # sentences of a description, and keywords
_OTHER_SCRIPT = regex.compile(r"[^\p{Latin}\P{L}]")


class Metadata(Modality):
    name = "metadata"
    columns = ("title", "video_title")
    features = (NAME, TOKEN_RATIO, TFIDF, SBERT, PAIRS)
    version, oldest_version = 2, 1
    add_ons = ("pairs",)

    def models(self, collection: Collection) -> dict[str, Model]:
        own, models = collection.settings.models, {}
        if collection.has(*self.columns).any():
            models["sbert"] = collection.find_model(own.get("titles", SENTENCE_MODEL))
        if "pairs" in own:
            models["pairs"] = collection.find_model(own["pairs"])
        return models

    def represent(self, collection: Collection) -> Representation:
        text, models, statistics = collection.text, collection.settings.models, collection.statistics
        songs = [
            "" if no_title else title for title, no_title in zip(text("title"), _untitled(collection), strict=True)
        ]
        titles = [song or video for song, video in zip(songs, text("video_title"), strict=True)]
        performers = list(map(performer_names, text("artist"), text("channel")))
        parts = settle_performers(list(map(parts_of, titles, performers)), performers, statistics)
        videos = [video if song else "" for song, video in zip(songs, text("video_title"), strict=True)]
        others = zip(map(parts_of, videos, performers), map(_notes, text("description"), text("keywords")), strict=True)
        everything = [[*own, *video, *notes] for own, (video, notes) in zip(parts, others, strict=True)]
        names = [_song_name(own) for own in parts]
        # A fine-tuned model has learnt to read titles as they come. Ours knows other scripts better than romanised.
        texts = [t if "titles" in models or _OTHER_SCRIPT.search(t) else n for t, n in zip(titles, names, strict=True)]
        return {
            **represent_parts(everything, statistics),
            **(represent_records(collection) if "pairs" in models else {}),
            "name": list(map(pack_text, names)),
            "bag": tf_idf(list(map(_letter_counts, parts)), statistics, self.name),
            "meaning": sentence_vectors(collection.resources, models.get("titles", SENTENCE_MODEL), texts),
        }

    def upgrade(self, collection: Collection, version: int) -> Representation:
        untitled = np.array(_untitled(collection), bool) & ~collection.has("video_title")
        return {
            name: [None if gone else array for array, gone in zip(arrays, untitled, strict=True)]
            for name, arrays in collection.arrays.items()
        }

    def scorers(self, collection: Collection) -> list[Scorer]:
        tracks, models = collection.arrays, collection.settings.models
        scorers: list[Scorer] = [
            NameMatch(NAME, tracks),
            Strings(TOKEN_RATIO, list(map(unpack_text, tracks["name"])), fuzz.token_ratio, scale=0.01),
            TfIdf(TFIDF, tracks["bag"]),
        ]
        meaning = Cosine(TUNED_SBERT if "titles" in models else SBERT, tracks["meaning"])
        judged_by(scorers if "titles" in models else [*scorers, meaning], lengths(tracks["name"]))
        scorers.append(meaning)
        if "pairs" in models:
            model = collection.find_model(models["pairs"])
            scorers.append(CrossEncoded(PAIRS, tracks, model, collection.settings.device))
        return scorers


def _untitled(collection: Collection) -> list[bool]:
    """For each track, whether its title is no song's."""
    found = zip(collection.text("title"), named_by_file(collection.tracks), strict=True)
    return [is_placeholder(title) or (by_file and is_working_name(title)) for title, by_file in found]


def _song_name(parts: Sequence[Part]) -> str:
    """The part or parts that are likeliest to name the song."""
    least = min((part.performer for part in parts), default=0)
    return " ".join(part.text for part in parts if part.performer == least and part.weight == 1)


def _notes(description: str, keywords: str) -> list[Part]:
    pieces = regex.split(r"[,;|\n]", keywords)[:_MOST_NOTES] + regex.split(r"[\n.!?\"|·]", description)[:_MOST_NOTES]
    return [Part(text[:300], 0.3, 0.7) for text in map(fold, filter(None, pieces)) if text]


def _letter_counts(parts: Sequence[Part]) -> np.ndarray:
    """Runs of three and four letters, counting less in a part that may be a performer or an aside."""
    weights: dict[str, float] = defaultdict(float)
    for part in parts:
        text = f" {part.text} "
        for run in (text[start : start + n] for n in (3, 4) for start in range(len(text) - n + 1)):
            weights[run] = max(weights[run], part.weight * (1 - 0.9 * part.performer))
    return bag_of(keys_of(weights), list(weights.values()))
