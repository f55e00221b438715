"""The metadata modality: titles, by spelling and by meaning. Sharing a performer makes no cover."""

import itertools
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
from coverfuse.features.scorers import Cosine, Strings, TfIdf, with_null_covariates
from coverfuse.features.sentences import sentence_vectors
from coverfuse.models.hub import SENTENCE_MODEL

NAME = Feature("name", 4.0)
TOKEN_RATIO = Feature("token_ratio", 0.3)
TFIDF = Feature("tfidf", 3.0)
SBERT = Feature("sbert", 0.5)
TUNED_SBERT = Feature("sbert", 2.0)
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
        tuned = collection.settings.models
        models = {}
        if collection.has(*self.columns).any():
            models["sbert"] = collection.find_model(tuned.get("titles", SENTENCE_MODEL))
        if "pairs" in tuned:
            models["pairs"] = collection.find_model(tuned["pairs"])
        return models

    def represent(self, collection: Collection) -> Representation:
        tuned = collection.settings.models
        statistics = collection.statistics
        titles, second_titles = _titles(collection)
        performers = list(map(performer_names, collection.text("artist"), collection.text("channel")))
        title_parts = settle_performers(list(map(parts_of, titles, performers)), performers, statistics)
        second_parts = map(parts_of, second_titles, performers)
        notes = map(_notes, collection.text("description"), collection.text("keywords"))
        all_parts = [list(itertools.chain(*groups)) for groups in zip(title_parts, second_parts, notes, strict=True)]
        song_names = list(map(_song_name, title_parts))
        # A fine-tuned model has learnt to read titles as they come. Ours knows other scripts better than romanised.
        sentences = [
            title if "titles" in tuned or _OTHER_SCRIPT.search(title) else song_name
            for title, song_name in zip(titles, song_names, strict=True)
        ]
        return {
            **represent_parts(all_parts, statistics),
            **(represent_records(collection) if "pairs" in tuned else {}),
            "name": list(map(pack_text, song_names)),
            "bag": tf_idf(list(map(_letter_counts, title_parts)), statistics, self.name),
            "meaning": sentence_vectors(collection.resources, tuned.get("titles", SENTENCE_MODEL), sentences),
        }

    def scorers(self, collection: Collection) -> list[Scorer]:
        tracks = collection.arrays
        tuned = collection.settings.models
        scorers: list[Scorer] = [
            NameMatch(NAME, tracks),
            Strings(TOKEN_RATIO, list(map(unpack_text, tracks["name"])), fuzz.token_ratio, scale=0.01),
            TfIdf(TFIDF, tracks["bag"]),
        ]
        meaning = Cosine(TUNED_SBERT if "titles" in tuned else SBERT, tracks["meaning"])
        with_null_covariates(scorers if "titles" in tuned else [*scorers, meaning], lengths(tracks["name"]))
        scorers.append(meaning)
        if "pairs" in tuned:
            model = collection.find_model(tuned["pairs"])
            scorers.append(CrossEncoded(PAIRS, tracks, model, collection.settings.device))
        return scorers


def _titles(collection: Collection) -> tuple[list[str], list[str]]:
    """Return each track's main title, which is its song's or else its video's; and its video's, if it has both."""
    titles = []
    second_titles = []
    cells = zip(collection.text("title"), collection.text("video_title"), untitled_tracks(collection), strict=True)
    for title, video_title, is_untitled in cells:
        has_song_title = bool(title) and not is_untitled
        titles.append(title if has_song_title else video_title)
        second_titles.append(video_title if has_song_title else "")
    return titles, second_titles


def untitled_tracks(collection: Collection) -> list[bool]:
    """Return, for each track, whether its title is a placeholder, or a file's name that names no song."""
    titles = zip(collection.text("title"), named_by_file(collection.tracks), strict=True)
    return [is_placeholder(title) or (is_file_name and is_working_name(title)) for title, is_file_name in titles]


def _song_name(parts: Sequence[Part]) -> str:
    """Join the part or parts that are likeliest to name the song."""
    lowest_chance = min((part.performer for part in parts), default=0)
    return " ".join(part.text for part in parts if part.performer == lowest_chance and part.weight == 1)


def _notes(description: str, keywords: str) -> list[Part]:
    """Make a part of each keyword and each sentence of a description. They weigh less than a title's."""
    phrases = regex.split(r"[,;|\n]", keywords)[:_MOST_NOTES]
    sentences = regex.split(r"[\n.!?\"|·]", description)[:_MOST_NOTES]
    return [Part(text[:300], performer=0.3, weight=0.7) for text in map(fold, phrases + sentences) if text]


def _letter_counts(parts: Sequence[Part]) -> np.ndarray:
    """Make a bag of character 3-grams and 4-grams, which weigh less in a part that may be a performer or an aside."""
    weights: dict[str, float] = defaultdict(float)
    for part in parts:
        text = f" {part.text} "
        part_weight = part.weight * (1 - 0.9 * part.performer)
        for size in (3, 4):
            for start in range(len(text) - size + 1):
                ngram = text[start : start + size]
                weights[ngram] = max(weights[ngram], part_weight)
    return bag_of(keys_of(weights), list(weights.values()))
