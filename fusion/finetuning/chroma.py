"""``finetune chroma``: train the chroma encoder on tracks with works."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from coverfuse.data.provenance import training_record
from coverfuse.features.arrays import digest
from coverfuse.features.audio.modality import chroma_of, chroma_requests
from coverfuse.finetuning.saving import resumable_schedule, save_model
from coverfuse.finetuning.works import (
    before_and_after,
    labelled_collection,
    mean_average_precision,
    split_works,
    with_extracted,
)
from coverfuse.io.schema import FILES
from coverfuse.io.tables import Source
from coverfuse.models.chroma_encoder import ChromaEncoder, Design, embed, load_encoder, rotated_cosines
from coverfuse.models.devices import pick_device
from coverfuse.models.folders import read_card, save_weights
from coverfuse.models.training.chroma import train_chroma_encoder
from coverfuse.runtime.config import Config

_FINETUNING_RATE = 1e-3  # the default peak learning rate
_FROM_SCRATCH_RATE = 5e-3  # the same, without a model to start from
_VALIDATIONS = 10  # times in a run that the held-out works are measured
_SIMILARITY_BATCH = 512  # tracks that are compared with all the others at once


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
    """Train and save an encoder. Return the MAP of its track embeddings on held-out works, before and after."""
    tracks, collection = labelled_collection(data, config)
    all_chroma = chroma_of(with_extracted(collection, chroma_requests(collection)))
    chroma_by_row = {row: chroma for row, chroma in enumerate(all_chroma) if chroma is not None}
    has_chroma = np.array([chroma is not None for chroma in all_chroma])
    training_rows, validation_rows = split_works(tracks["work"], has_chroma)
    works = tracks["work"].to_numpy(str)

    torch.manual_seed(0)
    used_tracks = tracks.iloc[[*training_rows, *validation_rows]]
    records = [training_record(used_tracks, FILES, collection.resources.cache)]
    parent = None if from_scratch else collection.find_model(base or "bundled:chroma")
    if parent:
        records.append(read_card(parent.path, "chroma").get("trained_on", {}))
        encoder = load_encoder(parent.path, config.device)
        earlier_runs = parent.card.get("runs", 0)
    else:
        encoder = ChromaEncoder(Design()).to(pick_device(config.device))
        earlier_runs = 0

    def validate() -> float:
        similarity = _track_similarity(encoder, [chroma_by_row[row] for row in validation_rows])
        return mean_average_precision(similarity, works[validation_rows])

    chroma_digests = [digest(chroma) for chroma in chroma_by_row.values()]
    schedule = resumable_schedule(output, steps, chroma_digests, digest(works), parent.digest if parent else None)
    # With the number of earlier runs as its seed, each run draws other batches than those before it.
    schedule = replace(schedule, checks=_VALIDATIONS, seed=earlier_runs)
    default_rate = _FROM_SCRATCH_RATE if from_scratch else _FINETUNING_RATE
    history = train_chroma_encoder(
        encoder,
        [chroma_by_row[row] for row in training_rows],
        works[training_rows],
        validate,
        schedule,
        rate=learning_rate or default_rate,
    )
    return save_model(
        output,
        "chroma",
        lambda folder: save_weights(encoder, folder),
        about=f"Embeds chroma in any key. It was trained for {steps} steps.",
        results=before_and_after(history, works[validation_rows]),
        records=records,
        design=asdict(encoder.design),
        runs=earlier_runs + 1,
    )


def _track_similarity(encoder: ChromaEncoder, chromas: list[np.ndarray]) -> np.ndarray:
    """Return the (tracks, tracks) cosines of whole-track embeddings, each pair in its best key."""
    embeddings = np.stack([track["whole"] for track in embed(encoder, chromas)])
    vectors = torch.tensor(embeddings).float()
    blocks = [rotated_cosines(vectors, batch).amax(2) for batch in vectors.split(_SIMILARITY_BATCH)]
    return torch.cat(blocks, 1).numpy()
