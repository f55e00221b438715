"""``finetune titles``: the sentence model that compares titles (Hachmeier and Jäschke 2024)."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from coverfuse.features.resources import find_model
from coverfuse.features.scorers import unit_rows
from coverfuse.finetuning.saving import save_model
from coverfuse.finetuning.title_data import TitleData
from coverfuse.finetuning.works import average_precisions, before_and_after, split_works
from coverfuse.io.tables import Source
from coverfuse.models.hub import SENTENCE_MODEL
from coverfuse.models.sentences import embed_texts, load_sentence_model
from coverfuse.models.training.text import train_titles
from coverfuse.runtime.config import Config
from coverfuse.runtime.store import Store


def finetune(
    data: Source,
    output: Path,
    config: Config,
    *,
    epochs: int = 3,
    base: str | Path | None = None,
    exclude: Source | Sequence[Source] | None = None,
) -> pd.DataFrame:
    """Returns the MAP of the held-out works' titles among themselves, before and after."""
    titles, cache = TitleData(data, exclude), Store(config.store)
    items = titles.items()
    training, validation = (items.iloc[rows] for rows in split_works(items["work"]))
    parent = find_model(base or SENTENCE_MODEL, cache)
    model = load_sentence_model(parent.path, config.device)

    def validate() -> float:
        vectors = unit_rows(embed_texts(model, validation["text"].tolist()))
        return float(average_precisions(vectors @ vectors.T, validation["work"].to_numpy()).mean())

    history = train_titles(model, training["text"].tolist(), training["work"].to_numpy(str), validate, epochs)
    return save_model(
        output,
        "titles",
        lambda folder: model.save(str(folder), create_model_card=False),
        about=f"Embeds song and video titles. It is {Path(parent.name).name}, trained with a triplet loss.",
        results=before_and_after(history, validation["work"].to_numpy()),
        records=[titles.record(cache), parent.card.get("trained_on", {})],
    )
