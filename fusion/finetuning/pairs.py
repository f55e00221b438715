"""``finetune pairs``: the cross-encoder over two tracks' metadata."""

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


def finetune(
    data: Source,
    output: Path,
    config: Config,
    *,
    epochs: int = 3,
    base: str | Path | None = None,
    exclude: Source | Sequence[Source] | None = None,
) -> pd.DataFrame:
    """Returns the average precision over the held-out works' pairs, before and after, and the F1 after."""
    titles, cache = TitleData(data, exclude), Store(config.store)
    queries, candidates, labels, candidate_works = titles.labelled_pairs()
    with_covers = pd.concat([queries["work"][labels]] * 2)  # a pair with a cover stands for two tracks
    held_works = with_covers.iloc[split_works(with_covers)[1]].to_numpy()
    held = queries["work"].isin(held_works).to_numpy()
    taught = ~held & ~candidate_works.isin(held_works).to_numpy()
    # Tracks that are to be ranked often have a title and nothing else, so a third are shown that way.
    bare = np.random.default_rng(0).random(len(labels)) < 1 / 3
    first, second = (
        np.where(
            bare,
            records(side[["title", "video_title"][: 1 + is_candidate]], candidate=is_candidate),
            records(side, candidate=is_candidate),
        )
        for side, is_candidate in ((queries.fillna({"title": queries["video_title"]}), False), (candidates, True))
    )
    torch.manual_seed(0)
    # A cross-encoder already matches words across two texts. A plain encoder needs many thousands of pairs for that.
    parent = find_model(base or CROSS_ENCODER, cache)
    model = load_cross_encoder(parent.path, config.device)

    def validate() -> float:
        return float(average_precision_score(labels[held], pair_logits(model, first[held], second[held])))

    history = train_pairs(model, first[taught].tolist(), second[taught].tolist(), labels[taught], validate, epochs)
    f1 = f1_score(labels[held], pair_logits(model, first[held], second[held]) > 0, zero_division=0)
    return save_model(
        output,
        "pairs",
        lambda folder: model.save(str(folder), create_model_card=False),
        about=f"Reads two tracks' metadata together. It is {Path(parent.name).name}, trained as a cross-encoder.",
        results=before_and_after(history, held_works, "average_precision").assign(f1=[np.nan, f1]),
        records=[titles.record(cache), parent.card.get("trained_on", {})],
    )
