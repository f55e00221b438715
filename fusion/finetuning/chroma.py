"""``finetune chroma``: the chroma encoder, from tracks with works."""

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
from coverfuse.io.tables import Source
from coverfuse.models.chroma_encoder import ChromaEncoder, embed, rotated_cosines
from coverfuse.models.devices import pick_device
from coverfuse.models.folders import load_weights, read_card, save_weights
from coverfuse.models.hub import BUNDLED
from coverfuse.models.training.chroma import train_chroma_encoder
from coverfuse.runtime.config import Config


def finetune(
    data: Source, output: Path, config: Config, *, steps: int = 1000, from_scratch: bool = False
) -> pd.DataFrame:
    """Returns the track embedding's MAP on the held-out works, before and after."""
    tracks, collection = labelled_collection(data, config)
    store = collection.resources.cache
    found = chroma_of(with_answers(collection, chroma_requests(collection)))
    chroma = {row: track for row, track in enumerate(found) if track is not None}
    training, validation = split_works(tracks["work"], np.array([track is not None for track in found]))
    works = tracks["work"].to_numpy(str)
    torch.manual_seed(0)
    encoder, records = (
        ChromaEncoder(),
        [training_record(tracks.iloc[[*training, *validation]], ["audio", "chroma"], store)],
    )
    if not from_scratch:
        load_weights(encoder, BUNDLED / "chroma")
        records.append(read_card(BUNDLED / "chroma")["trained_on"])
    encoder.to(pick_device(collection.settings.device))

    def validate() -> float:
        whole = torch.tensor(
            np.stack([e["whole"] for e in embed(encoder, [chroma[row] for row in validation])])
        ).float()
        similarity = torch.cat([rotated_cosines(whole, part).amax(2) for part in whole.split(512)], 1)
        return float(average_precisions(similarity.numpy(), works[validation]).mean())

    schedule = schedule_for(output, steps, [digest(track) for track in chroma.values()], digest(works), from_scratch)
    history = train_chroma_encoder(
        encoder,
        [chroma[row] for row in training],
        works[training],
        validate,
        schedule,
        rate=4e-3 if from_scratch else 1e-3,
    )
    return save_model(
        output,
        "chroma",
        lambda folder: save_weights(encoder, folder),
        about=f"Embeds chroma in any key. It was trained for {steps} steps.",
        results=before_and_after(history, works[validation]),
        records=records,
    )
