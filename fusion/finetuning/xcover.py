"""``finetune xcover``: train X-Cover on tracks with works and audio."""

import functools
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from coverfuse.data.provenance import training_record
from coverfuse.errors import InputError
from coverfuse.features.arrays import Arrays, digest
from coverfuse.features.audio.xcover import as_batch, chunk_inputs, chunks_of, new_model
from coverfuse.features.base import Feature
from coverfuse.features.collection import Collection, Recording, Request
from coverfuse.features.resources import Cache
from coverfuse.features.scorers import MaxMean
from coverfuse.features.spans import span_digest
from coverfuse.finetuning.saving import resumable_schedule, save_model
from coverfuse.finetuning.works import (
    before_and_after,
    labelled_collection,
    mean_average_precision,
    split_works,
    with_extracted,
)
from coverfuse.io.atomic import replacing
from coverfuse.io.tables import Source
from coverfuse.models.folders import WORK, save_weights
from coverfuse.models.hub import WHISPER, portable_name
from coverfuse.models.training.xcover import CHUNKS, train_xcover
from coverfuse.models.xcover import Design
from coverfuse.runtime.config import Config
from coverfuse.runtime.store import Store

BranchInputs = tuple[Tensor | None, Tensor | None]  # an input for each branch; None for one that the model lacks

_CACHED_CHUNKS = 1000  # so that a small set's inputs are computed once; each is up to 4 MB
_MAX_VALIDATION_CHUNKS = 32  # of each track, from its start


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
    """Train and save an X-Cover model. Return its MAP on the held-out works, before and after."""
    if branches not in ("both", "cqt", "whisper"):
        raise InputError(f"branches must be both, cqt or whisper, not {branches!r}")
    tracks, collection = labelled_collection(data, config)
    store = collection.resources.cache
    design = Design(branches, width, downsample)
    samples_folder = output / WORK
    chunk_counts = _decode_to_disk(collection, samples_folder)
    training_rows, validation_rows = split_works(tracks["work"], chunk_counts > 0)
    works = tracks["work"].to_numpy(str)

    whisper = None if branches == "cqt" else collection.find_model(collection.settings.whisper or WHISPER)
    torch.manual_seed(0)
    model = new_model(design, whisper.path if whisper else None, collection.settings.device)

    @functools.lru_cache(_CACHED_CHUNKS)
    def inputs_of_chunk(row: int, chunk: int) -> BranchInputs:
        samples = np.load(_samples_file(samples_folder, store, tracks.iloc[row].to_dict()), mmap_mode="r")
        return chunk_inputs(model, chunks_of(samples)[chunk])

    def draw_batch(positions: np.ndarray, generator: np.random.Generator) -> BranchInputs:
        """Draw ``CHUNKS`` chunks of each training track at these positions, repeating those of a short track."""
        inputs = []
        for row in training_rows[positions]:
            chunks = np.resize(generator.permutation(chunk_counts[row]), CHUNKS)
            inputs += [inputs_of_chunk(int(row), int(chunk)) for chunk in chunks]
        return as_batch(model, inputs)

    def validate() -> float:
        embeddings = []
        for row in validation_rows:
            chunks = range(min(chunk_counts[row], _MAX_VALIDATION_CHUNKS))
            batch = as_batch(model, [inputs_of_chunk(int(row), chunk) for chunk in chunks])
            embeddings.append(model(*batch).cpu().numpy())
        return mean_average_precision(_track_similarity(embeddings), works[validation_rows])

    record = training_record(tracks.iloc[[*training_rows, *validation_rows]], ["audio"], store)
    whisper_digest = whisper.digest if whisper else None
    schedule = resumable_schedule(output, steps, record, digest(works), design, top_k, whisper_digest)
    history = train_xcover(model, draw_batch, works[training_rows], validate, schedule, top_k=top_k)
    return save_model(
        output,
        "xcover",
        lambda folder: save_weights(model, folder),
        about=f"X-Cover (Du et al. 2024) with {branches} of its branches, trained for {steps} steps.",
        results=before_and_after(history, works[validation_rows]),
        records=[record],
        design=asdict(design),
        whisper=portable_name(whisper.name) if whisper else None,
        whisper_digest=whisper.weights_digest if whisper else None,
    )


def _decode_to_disk(collection: Collection, folder: Path) -> np.ndarray:
    """Decode each track once into ``folder``, for training to memory-map. Return its number of chunks, or 0."""
    store = collection.resources.cache

    def save_samples(recording: Recording) -> Arrays:
        with replacing(_samples_file(folder, store, recording.track)) as path:
            np.save(path, recording.samples.astype(np.float16))
        return {"chunks": np.array([len(chunks_of(recording.samples))])}

    # The counts are cached beside the samples, and not in the user's store, so that they are deleted together.
    scratch_resources = replace(collection.resources, cache=Store(folder))
    request = Request("samples", None, collection.has("audio"), save_samples)
    decoded = with_extracted(replace(collection, resources=scratch_resources), [request])
    return np.array([0 if count is None else count[0] for count in decoded.parts("samples", "chunks")])


def _samples_file(folder: Path, store: Cache, track: dict[str, Any]) -> Path:
    name = span_digest(store.content_digest(track["audio"]), track)
    return folder / f"{name}.npy"


def _track_similarity(embeddings: list[np.ndarray]) -> np.ndarray:
    """Return the (tracks, tracks) MaxMean scores, from each track's (chunks, dimensions) embeddings."""
    scorer = MaxMean(Feature("xcover"), embeddings)
    all_rows = np.arange(len(embeddings))
    columns = [scorer.score(np.full_like(all_rows, query), all_rows) for query in all_rows]
    return np.hstack(columns).T
