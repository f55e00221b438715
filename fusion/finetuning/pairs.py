"""``finetune pairs``: train the cross-encoder that reads two tracks' metadata together."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score, f1_score

from coverfuse.features.metadata.cross_encoder import records
from coverfuse.features.resources import find_model
from coverfuse.finetuning.saving import save_model
from coverfuse.finetuning.title_data import TitleData
from coverfuse.finetuning.works import before_and_after, split_works
from coverfuse.io.tables import Source
from coverfuse.models.hub import CROSS_ENCODER
from coverfuse.models.sentences import load_cross_encoder, pair_logits
from coverfuse.models.training.text import train_pairs
from coverfuse.runtime.config import Config
from coverfuse.runtime.store import Store

# Tracks that are to be ranked often have a title and nothing else, so this share of the pairs is shown that way.
_TITLE_ONLY_SHARE = 1 / 3


def finetune(
    data: Source,
    output: Path,
    config: Config,
    *,
    epochs: int = 3,
    base: str | Path | None = None,
    exclude: Source | Sequence[Source] | None = None,
) -> pd.DataFrame:
    """Train and save a cross-encoder. Return its average precision on held-out pairs, before and after, and its F1."""
    title_data = TitleData(data, exclude)
    store = Store(config.store)
    queries, candidates, labels, candidate_works = title_data.labelled_pairs()
    validation_works = _validation_works(queries["work"][labels])
    is_validation = queries["work"].isin(validation_works).to_numpy()
    is_training = ~is_validation & ~candidate_works.isin(validation_works).to_numpy()
    query_texts, candidate_texts = _model_inputs(queries, candidates)

    torch.manual_seed(0)
    # A cross-encoder already matches words across two texts. A plain encoder needs many thousands of pairs for that.
    parent = find_model(base or CROSS_ENCODER, store)
    model = load_cross_encoder(parent.path, config.device)

    def validation_logits() -> np.ndarray:
        return pair_logits(model, query_texts[is_validation], candidate_texts[is_validation])

    def validate() -> float:
        return float(average_precision_score(labels[is_validation], validation_logits()))

    history = train_pairs(
        model,
        query_texts[is_training].tolist(),
        candidate_texts[is_training].tolist(),
        labels[is_training],
        validate,
        epochs,
    )
    f1 = f1_score(labels[is_validation], validation_logits() > 0, zero_division=0)
    return save_model(
        output,
        "pairs",
        lambda folder: model.save(str(folder), create_model_card=False),
        about=f"Reads two tracks' metadata together. It is {Path(parent.name).name}, trained as a cross-encoder.",
        results=before_and_after(history, validation_works, "average_precision").assign(f1=[np.nan, f1]),
        records=[title_data.training_record(store), parent.card.get("trained_on", {})],
    )


def _validation_works(cover_pair_works: pd.Series) -> np.ndarray:
    """Choose the works to hold out, given the work of each pair that is labelled as a cover."""
    track_works = pd.concat([cover_pair_works] * 2)  # such a pair stands for two tracks of its work
    _, validation_rows = split_works(track_works)
    return track_works.iloc[validation_rows].to_numpy()


def _model_inputs(queries: pd.DataFrame, candidates: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Write each pair's query and candidate as the two texts that the cross-encoder reads."""
    is_title_only = np.random.default_rng(0).random(len(queries)) < _TITLE_ONLY_SHARE
    queries = queries.fillna({"title": queries["video_title"]})
    query_titles = records(queries[["title"]], candidate=False)
    candidate_titles = records(candidates[["title", "video_title"]], candidate=True)
    query_texts = np.where(is_title_only, query_titles, records(queries, candidate=False))
    candidate_texts = np.where(is_title_only, candidate_titles, records(candidates, candidate=True))
    return query_texts, candidate_texts
