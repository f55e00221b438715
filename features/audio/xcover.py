"""Embeds a recording with X-Cover: 20 s chunks, every 10 s, each from its CQT and its Whisper states."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from coverfuse.errors import InputError
from coverfuse.features.arrays import Arrays
from coverfuse.features.collection import Collection, Recording, Request
from coverfuse.features.cqt import cqt
from coverfuse.features.decoding import RATE
from coverfuse.features.resources import NETWORK, Model
from coverfuse.models.devices import exclusive, pick_device
from coverfuse.models.folders import load_weights
from coverfuse.models.whisper.network import Whisper
from coverfuse.models.xcover import Design, XCover

CHUNK = 20 * RATE  # samples
HOP = 10 * RATE
_C1 = 32.703  # Hz: the CQT's lowest note
_BATCH = 16  # chunks
Inputs = tuple[Tensor | None, Tensor | None]  # the CQT and the Whisper states; None for a branch that is not used


def chunks_of(samples: np.ndarray) -> list[np.ndarray]:
    """Cut a recording into overlapping chunks. The last may be shorter."""
    return [samples[start : start + CHUNK] for start in range(0, max(1, len(samples) - HOP), HOP)]


def chunk_inputs(model: XCover, chunk: np.ndarray) -> Inputs:
    """Compute the CQT (84, frames) and the Whisper states of one chunk, whichever the model uses, as CPU tensors."""
    chunk = np.pad(chunk.astype(np.float32), (0, CHUNK - len(chunk)))
    spectrum = states = None
    if model.cqt is not None:
        # The paper's frames: a hop of 512 at 22,050 Hz, averaged in groups.
        hop = next_fast_len(round(model.design.downsample * 512 * RATE / 22050))
        magnitudes = cqt(chunk, hop=hop, lowest=_C1, octaves=7, bins_per_octave=12).T
        spectrum = torch.from_numpy(np.log1p(10 * magnitudes / (magnitudes.max() + 1e-9)))
    if model.lyrics is not None:
        whisper = model.lyrics.whisper
        with exclusive(whisper.device):
            encoded, _ = whisper.encode([chunk])
            states = encoded[0].half().cpu()
    return spectrum, states


def as_batch(model: XCover, inputs: Sequence[Inputs]) -> Inputs:
    """Stack the inputs of several chunks on the model's device."""
    device = model.reduce.weight.device
    spectra, states = (
        None if tensors[0] is None else torch.stack(tensors).to(device, torch.float32)
        for tensors in zip(*inputs, strict=True)
    )
    return spectra, states


def new_model(design: Design, whisper: Path | None, device: str) -> XCover:
    """Return an untrained X-Cover. It has a Whisper branch if ``whisper`` is given."""
    chosen_device = pick_device(device)
    with exclusive(chosen_device):
        frozen_whisper = Whisper(whisper, chosen_device, torch.float32) if whisper else None
        return XCover(design, frozen_whisper).to(chosen_device)


def xcover_request(collection: Collection, folder: Path) -> Request:
    """Return the request for each audio track's ``chunks``, embedded by the model in ``folder``."""
    trained = collection.find_model(folder)
    whisper = collection.find_model(trained.card["whisper"]) if trained.card["whisper"] else None
    if whisper and whisper.weights_digest != trained.card["whisper_digest"]:
        raise InputError(f"{folder} was trained on {whisper.name}, whose weights have changed since")
    embed = functools.partial(_embed, trained, whisper, collection.settings.device)
    return Request("xcover", trained.digest, collection.has("audio"), embed)


def _embed(trained: Model, whisper: Model | None, device: str, recording: Recording) -> Arrays:
    chunks = chunks_of(recording.samples)
    with NETWORK:
        model = _load(trained, whisper, device)
        embeddings = [_embed_batch(model, chunks[start : start + _BATCH]) for start in range(0, len(chunks), _BATCH)]
    return {"chunks": np.concatenate(embeddings)}


@torch.no_grad()
def _embed_batch(model: XCover, chunks: list[np.ndarray]) -> np.ndarray:
    inputs = [chunk_inputs(model, chunk) for chunk in chunks]
    with exclusive(model.reduce.weight.device):
        return model(*as_batch(model, inputs)).half().cpu().numpy()


@functools.lru_cache(maxsize=1)
def _load(trained: Model, whisper: Model | None, device: str) -> XCover:
    model = new_model(Design(**trained.card["design"]), whisper.local_path() if whisper else None, device)
    with exclusive(model.reduce.weight.device):
        load_weights(model, trained.local_path())
    return model
