"""``finetune xcover``: X-Cover, from tracks with works and audio."""

import functools
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from coverfuse.data.provenance import training_record
from coverfuse.errors import InputError
from coverfuse.features.arrays import Arrays, digest
from coverfuse.features.audio.xcover import as_batch, chunk_inputs, chunks_of, new_model
from coverfuse.features.base import Feature
from coverfuse.features.collection import Recording, Request
from coverfuse.features.scorers import MaxMean
from coverfuse.finetuning.saving import save_model, schedule_for
from coverfuse.finetuning.works import (
    average_precisions,
    before_and_after,
    labelled_collection,
    split_works,
    with_answers,
)
from coverfuse.io.atomic import replacing
from coverfuse.io.tables import Source
from coverfuse.models.folders import WORK, save_weights
from coverfuse.models.hub import WHISPER, portable_name
from coverfuse.models.training.xcover import CHUNKS, train_xcover
from coverfuse.models.xcover import Design
from coverfuse.runtime.config import Config
from coverfuse.runtime.store import Store

_CACHED_CHUNKS = 1000  # a small set's inputs are computed once; each is up to 4 MB


def finetune(
    data: Source,
    output: Path,
    config: Config,
    *,
    steps: int = 20000,
    branches: str = "both",
    width: int = 64,
    downsample: int = 20,
    top_k: int | None = None,
) -> pd.DataFrame:
    """Returns the MAP on the held-out works, before and after."""
    if branches not in ("both", "cqt", "whisper"):
        raise InputError(f"branches must be both, cqt or whisper, not {branches!r}")
    tracks, collection = labelled_collection(data, config)
    store = collection.resources.cache
    settings, design, folder = collection.settings, Design(branches, width, downsample), output / WORK

    def file_of(row: int) -> Path:
        return folder / f"{store.content_digest(tracks['audio'][row])}.npy"

    def keep_samples(recording: Recording) -> Arrays:
        """Decoded once and kept on disk, for training to map."""
        with replacing(folder / f"{store.content_digest(recording.track['audio'])}.npy") as path:
            np.save(path, recording.samples.astype(np.float16))
        return {"chunks": np.array([len(chunks_of(recording.samples))])}

    scratch = replace(collection, resources=replace(collection.resources, cache=Store(folder)))
    kept = with_answers(scratch, [Request("samples", None, collection.has("audio"), keep_samples)])
    counts = np.array([0 if count is None else count[0] for count in kept.parts("samples", "chunks")])
    training, validation = split_works(tracks["work"], counts > 0)
    works = tracks["work"].to_numpy(str)
    whisper = None if branches == "cqt" else collection.find_model(settings.whisper or WHISPER)
    torch.manual_seed(0)
    model = new_model(design, whisper.path if whisper else None, settings.device)

    @functools.lru_cache(_CACHED_CHUNKS)
    def inputs(row: int, number: int) -> tuple[Tensor | None, Tensor | None]:
        return chunk_inputs(model, chunks_of(np.load(file_of(row), mmap_mode="r"))[number])

    def random_chunks(numbers: np.ndarray, generator: np.random.Generator) -> tuple[Tensor | None, Tensor | None]:
        chosen = [(row, n) for row in training[numbers] for n in np.resize(generator.permutation(counts[row]), CHUNKS)]
        return as_batch(model, [inputs(int(row), int(number)) for row, number in chosen])

    def validate() -> float:
        batches = (as_batch(model, [inputs(int(row), n) for n in range(min(counts[row], 32))]) for row in validation)
        scorer = MaxMean(Feature("xcover"), [model(*batch).cpu().numpy() for batch in batches])
        everyone = np.arange(len(validation))
        similarity = np.hstack([scorer.score(np.full_like(everyone, query), everyone) for query in everyone]).T
        return float(average_precisions(similarity, works[validation]).mean())

    record = training_record(tracks.iloc[[*training, *validation]], ["audio"], store)
    schedule = schedule_for(output, steps, record, digest(works), design, top_k, whisper and whisper.digest)
    history = train_xcover(model, random_chunks, works[training], validate, schedule, top_k=top_k)
    return save_model(
        output,
        "xcover",
        lambda staging: save_weights(model, staging),
        about=f"X-Cover (Du et al. 2024) with {branches} of its branches, trained for {steps} steps.",
        results=before_and_after(history, works[validation]),
        records=[record],
        design=asdict(design),
        whisper=whisper and portable_name(whisper.name),
        whisper_digest=whisper and whisper.weights_digest,
    )
