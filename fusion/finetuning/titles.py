"""``finetune titles``: train the sentence model that compares titles (Hachmeier and Jäschke 2024)."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from coverfuse.features.resources import find_model
from coverfuse.features.scorers import unit_rows
from coverfuse.finetuning.saving import save_model
from coverfuse.finetuning.title_data import TitleData
from coverfuse.finetuning.works import before_and_after, mean_average_precision, split_works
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
    """Train and save a title model. Return the MAP of the held-out works' titles among themselves, before and after."""
    title_data = TitleData(data, exclude)
    store = Store(config.store)
    titles = title_data.items()
    training_rows, validation_rows = split_works(titles["work"])
    training = titles.iloc[training_rows]
    validation = titles.iloc[validation_rows]
    parent = find_model(base or SENTENCE_MODEL, store)
    model = load_sentence_model(parent.path, config.device)

    def validate() -> float:
        vectors = unit_rows(embed_texts(model, validation["text"].tolist()))
        return mean_average_precision(vectors @ vectors.T, validation["work"].to_numpy())

    history = train_titles(model, training["text"].tolist(), training["work"].to_numpy(str), validate, epochs)
    return save_model(
        output,
        "titles",
        lambda folder: model.save(str(folder), create_model_card=False),
        about=f"Embeds song and video titles. It is {Path(parent.name).name}, trained with a triplet loss.",
        results=before_and_after(history, validation["work"].to_numpy()),
        records=[title_data.training_record(store), parent.card.get("trained_on", {})],
    )
