"""``finetune lyrics``: train a head on the frozen sentence model, and measure it beside untrained baselines."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from coverfuse.data.provenance import training_record
from coverfuse.errors import InputError
from coverfuse.eval.metrics import score_queries
from coverfuse.eval.splits import assign_folds
from coverfuse.features.lyrics.modality import Lyrics, lyrics_of, represent_words, word_scorers
from coverfuse.features.scorers import unit_rows
from coverfuse.features.sentences import sentence_vectors
from coverfuse.finetuning.saving import save_model
from coverfuse.finetuning.works import labelled_collection, mean_average_precision, split_works, with_extracted
from coverfuse.io.tables import Source
from coverfuse.models.folders import save_weights
from coverfuse.models.hub import SENTENCE_MODEL
from coverfuse.models.lyric_head import new_head
from coverfuse.models.training.text import train_head
from coverfuse.runtime.config import Config

_BASELINES = ("bag of words", "Levenshtein", "word error rate")  # the names of ``word_scorers``, in its order
_MAX_QUERIES = 1000  # more would only make the baselines slow


def finetune(data: Source, output: Path, config: Config, *, epochs: int = 50, folds: int = 5) -> pd.DataFrame:
    """Train and save a head. Return each method's MAP and MR1 on the tracks with lyrics, cross-validated by work."""
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")
    tracks, collection = labelled_collection(data, config)
    collection = with_extracted(collection, Lyrics().requests(collection))
    lyrics = np.array(lyrics_of(collection), object)
    has_lyrics = lyrics != ""
    tracks = tracks[has_lyrics]
    texts = lyrics[has_lyrics].tolist()
    split_works(tracks["work"])  # fails now, before any model is loaded, if there are too few works

    vectors = np.array(sentence_vectors(collection.resources, SENTENCE_MODEL, texts), np.float32)
    works = pd.factorize(tracks["work"])[0]
    fold_of_track = assign_folds(tracks["work"], folds)
    query_rows = np.sort(np.random.default_rng(0).permutation(len(works))[:_MAX_QUERIES])

    scores = _baseline_scores(texts, query_rows)
    scores["sentence model, untrained"] = unit_rows(vectors[query_rows]) @ unit_rows(vectors).T
    scores["sentence model with the head"] = _held_out_scores(vectors, works, fold_of_track, query_rows, epochs)
    results = _measure(scores, works, query_rows)

    head = _train(vectors, works, epochs)
    return save_model(
        output,
        "lyrics",
        lambda folder: save_weights(head, folder),
        about=f"Embeds lyrics, on top of the frozen {SENTENCE_MODEL}.",
        results=results,
        records=[training_record(tracks, ["audio", "lyrics"], collection.resources.cache)],
    )


def _baseline_scores(texts: list[str], query_rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the (queries, tracks) scores of each method that compares words."""
    all_rows = np.arange(len(texts))
    scores = {}
    for name, scorer in zip(_BASELINES, word_scorers(represent_words(texts)), strict=True):
        by_query = [scorer.score(np.full(len(texts), query), all_rows) for query in query_rows]
        scores[name] = np.concatenate(by_query).reshape(len(query_rows), len(texts))
    return scores


def _held_out_scores(
    vectors: np.ndarray, works: np.ndarray, fold_of_track: np.ndarray, query_rows: np.ndarray, epochs: int
) -> np.ndarray:
    """Return (queries, tracks) cosines. Each query's come from a head that was trained without its fold."""
    fold_of_query = fold_of_track[query_rows]
    scores = np.empty((len(query_rows), len(works)))
    for fold in np.unique(fold_of_query):
        is_training = fold_of_track != fold
        head = _train(vectors[is_training], works[is_training], epochs)
        embeddings = _embed(head, vectors)
        in_fold = fold_of_query == fold
        scores[in_fold] = embeddings[query_rows[in_fold]] @ embeddings.T
    return scores


def _measure(scores: dict[str, np.ndarray], works: np.ndarray, query_rows: np.ndarray) -> pd.DataFrame:
    """Return a row of MAP and MR1 for each method, from its (queries, tracks) scores."""
    queries = np.repeat(query_rows, len(works))
    candidates = np.tile(np.arange(len(works)), len(query_rows))
    is_other_track = queries != candidates
    queries, candidates = queries[is_other_track], candidates[is_other_track]
    relevant = works[queries] == works[candidates]
    covers = np.bincount(works)[works] - 1

    means = {}
    for method, matrix in scores.items():
        means[method] = score_queries(queries, matrix.ravel()[is_other_track], relevant, covers).mean()
    return pd.DataFrame(means).T[["map", "mr1"]].rename_axis("method").reset_index()


def _train(vectors: np.ndarray, works: np.ndarray, epochs: int) -> torch.nn.Module:
    """Train a new head on sentence vectors, holding out some works to choose the best epoch."""
    training_rows, validation_rows = split_works(pd.Series(works))
    torch.manual_seed(0)
    head = new_head(vectors.shape[1])

    def validate() -> float:
        embeddings = _embed(head, vectors[validation_rows])
        return mean_average_precision(embeddings @ embeddings.T, works[validation_rows])

    train_head(head, vectors[training_rows], works[training_rows], validate, epochs)
    return head


@torch.no_grad()
def _embed(head: torch.nn.Module, vectors: np.ndarray) -> np.ndarray:
    return unit_rows(head(torch.from_numpy(vectors)).float().numpy())
