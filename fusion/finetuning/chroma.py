"""``finetune chroma``: the chroma encoder, from tracks with works."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from coverfuse.data.provenance import training_record
from coverfuse.features.arrays import digest
from coverfuse.features.audio.modality import chroma_of, chroma_requests
from coverfuse.finetuning.saving import save_model, schedule_for
from coverfuse.finetuning.works import (
    average_precisions,
    before_and_after,
    labelled_collection,
    split_works,
    with_answers,
)
from coverfuse.io.schema import FILES
from coverfuse.io.tables import Source
from coverfuse.models.chroma_encoder import ChromaEncoder, Design, embed, load_encoder, rotated_cosines
from coverfuse.models.devices import pick_device
from coverfuse.models.folders import read_card, save_weights
from coverfuse.models.training.chroma import train_chroma_encoder
from coverfuse.runtime.config import Config


def finetune(
    data: Source,
    output: Path,
    config: Config,
    *,
    steps: int = 1000,
    from_scratch: bool = False,
    base: str | Path | None = None,
    learning_rate: float | None = None,
) -> pd.DataFrame:
    """Returns the track embedding's MAP on the held-out works, before and after."""
    tracks, collection = labelled_collection(data, config)
    store = collection.resources.cache
    found = chroma_of(with_answers(collection, chroma_requests(collection)))
    chroma = {row: track for row, track in enumerate(found) if track is not None}
    training, validation = split_works(tracks["work"], np.array([track is not None for track in found]))
    works = tracks["work"].to_numpy(str)
    torch.manual_seed(0)
    records = [training_record(tracks.iloc[[*training, *validation]], FILES, store)]
    parent = None if from_scratch else collection.find_model(base or "bundled:chroma")
    if parent:
        records.append(read_card(parent.path, "chroma").get("trained_on", {}))
    encoder = (
        load_encoder(parent.path, config.device) if parent else ChromaEncoder(Design()).to(pick_device(config.device))
    )

    def validate() -> float:
        embedded = embed(encoder, [chroma[row] for row in validation])
        whole = torch.tensor(np.stack([track["whole"] for track in embedded])).float()
        similarity = torch.cat([rotated_cosines(whole, part).amax(2) for part in whole.split(512)], 1)
        return float(average_precisions(similarity.numpy(), works[validation]).mean())

    schedule = schedule_for(output, steps, list(map(digest, chroma.values())), digest(works), parent and parent.digest)
    runs = parent.card.get("runs", 0) if parent else 0  # each draws other batches than those before it
    history = train_chroma_encoder(
        encoder,
        [chroma[row] for row in training],
        works[training],
        validate,
        replace(schedule, checks=10, seed=runs),
        rate=learning_rate or (5e-3 if from_scratch else 1e-3),
    )
    return save_model(
        output,
        "chroma",
        lambda folder: save_weights(encoder, folder),
        about=f"Embeds chroma in any key. It was trained for {steps} steps.",
        results=before_and_after(history, works[validation]),
        records=records,
        design=asdict(encoder.design),
        runs=runs + 1,
    )
