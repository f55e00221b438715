"""``finetune lyrics``: a head on the frozen sentence model, measured beside the features that need no training."""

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
from coverfuse.finetuning.works import average_precisions, labelled_collection, split_works, with_answers
from coverfuse.io.tables import Source
from coverfuse.models.folders import save_weights
from coverfuse.models.hub import SENTENCE_MODEL
from coverfuse.models.lyric_head import new_head
from coverfuse.models.training.text import train_head
from coverfuse.runtime.config import Config

_BASELINES = ("bag of words", "Levenshtein", "word error rate")
_MOST_QUERIES = 1000  # more would only make the baselines slow


def finetune(data: Source, output: Path, config: Config, *, epochs: int = 50, folds: int = 5) -> pd.DataFrame:
    """Returns MAP and MR1 by cross-validation over works, among the tracks that have lyrics."""
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")
    tracks, collection = labelled_collection(data, config)
    store = collection.resources.cache
    collection = with_answers(collection, Lyrics().requests(collection))
    lyrics = np.array(lyrics_of(collection), object)
    tracks, texts = tracks[lyrics != ""], lyrics[lyrics != ""].tolist()
    split_works(tracks["work"])  # fails now, before any model is loaded, if there are too few
    vectors = np.array(sentence_vectors(collection.resources, SENTENCE_MODEL, texts), np.float32)
    works, fold_of = pd.factorize(tracks["work"])[0], assign_folds(tracks["work"], folds)

    asked = np.sort(np.random.default_rng(0).permutation(len(works))[:_MOST_QUERIES])
    queries, candidates = np.repeat(asked, len(works)), np.tile(np.arange(len(works)), len(asked))
    scores = {
        name: np.concatenate([scorer.score(np.full(len(works), query), np.arange(len(works))) for query in asked])
        for name, scorer in zip(_BASELINES, word_scorers(represent_words(texts)), strict=True)
    }
    scores["sentence model, untrained"] = unit_rows(vectors[asked]) @ unit_rows(vectors).T
    scores["sentence model with the head"] = crossed = np.empty((len(asked), len(works)))
    for fold in np.unique(fold_of[asked]):
        embedded = _embed(_train(vectors[fold_of != fold], works[fold_of != fold], epochs), vectors)
        crossed[fold_of[asked] == fold] = embedded[asked[fold_of[asked] == fold]] @ embedded.T
    others, relevant, covers = queries != candidates, works[queries] == works[candidates], np.bincount(works)[works] - 1
    means = {
        name: score_queries(queries[others], s.ravel()[others], relevant[others], covers).mean()
        for name, s in scores.items()
    }
    head = _train(vectors, works, epochs)
    return save_model(
        output,
        "lyrics",
        lambda folder: save_weights(head, folder),
        about=f"Embeds lyrics, on top of the frozen {SENTENCE_MODEL}.",
        results=pd.DataFrame(means).T[["map", "mr1"]].rename_axis("method").reset_index(),
        records=[training_record(tracks, ["audio", "lyrics"], store)],
    )


def _train(vectors: np.ndarray, works: np.ndarray, epochs: int) -> torch.nn.Module:
    training, validation = split_works(pd.Series(works))
    torch.manual_seed(0)
    head = new_head(vectors.shape[1])

    def validate() -> float:
        embedded = _embed(head, vectors[validation])
        return float(average_precisions(embedded @ embedded.T, works[validation]).mean())

    train_head(head, vectors[training], works[training], validate, epochs)
    return head


@torch.no_grad()
def _embed(head: torch.nn.Module, vectors: np.ndarray) -> np.ndarray:
    return unit_rows(head(torch.from_numpy(vectors)).float().numpy())
