"""A recording as X-Cover sees it: 20 s chunks, every 10 s, each with its CQT and its Whisper states."""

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
from coverfuse.models.devices import pick_device
from coverfuse.models.folders import load_weights
from coverfuse.models.whisper.network import Whisper
from coverfuse.models.xcover import Design, XCover

CHUNK, HOP = 20 * RATE, 10 * RATE
_C1 = 32.703


def chunks_of(samples: np.ndarray) -> list[np.ndarray]:
    return [samples[start : start + CHUNK] for start in range(0, max(1, len(samples) - HOP), HOP)]


def chunk_inputs(model: XCover, chunk: np.ndarray) -> tuple[Tensor | None, Tensor | None]:
    """The CQT (84, frames) and the Whisper states of one chunk, whichever the model uses."""
    chunk = np.pad(chunk.astype(np.float32), (0, CHUNK - len(chunk)))
    spectrum = states = None
    if model.cqt is not None:
        # The paper's frames: a hop of 512 at 22,050 Hz, averaged in groups.
        hop = next_fast_len(round(model.design.downsample * 512 * RATE / 22050))
        magnitudes = cqt(chunk, hop=hop, lowest=_C1, octaves=7, bins_per_octave=12).T
        spectrum = torch.from_numpy(np.log1p(10 * magnitudes / (magnitudes.max() + 1e-9)))
    if model.lyrics is not None:
        states = model.lyrics.whisper.encode([chunk])[0][0].half().cpu()
    return spectrum, states


def as_batch(
    model: XCover, inputs: Sequence[tuple[Tensor | None, Tensor | None]]
) -> tuple[Tensor | None, Tensor | None]:
    spectra, states = (
        None if parts[0] is None else torch.stack(parts).to(model.reduce.weight.device, torch.float32)
        for parts in zip(*inputs, strict=True)
    )
    return spectra, states


def new_model(design: Design, whisper: Path | None, device: str) -> XCover:
    chosen = pick_device(device)
    return XCover(design, Whisper(whisper, chosen, torch.float32) if whisper else None).to(chosen)


def xcover_request(collection: Collection, folder: Path) -> Request:
    """The request for each audio track's ``chunks``, embedded by the model in ``folder``."""
    trained = collection.find_model(folder)
    whisper = collection.find_model(trained.card["whisper"]) if trained.card["whisper"] else None
    if whisper and whisper.weights_digest != trained.card["whisper_digest"]:
        raise InputError(f"{folder} was trained on {whisper.name}, whose weights have changed since")
    embed = functools.partial(_embed, trained, whisper, collection.settings.device)
    return Request("xcover", trained.digest, collection.has("audio"), embed)


def _embed(trained: Model, whisper: Model | None, device: str, recording: Recording) -> Arrays:
    chunks = chunks_of(recording.samples)
    with NETWORK, torch.no_grad():
        model = _load(trained, whisper, device)
        batches = ([chunk_inputs(model, chunk) for chunk in chunks[n : n + 16]] for n in range(0, len(chunks), 16))
        return {"chunks": torch.cat([model(*as_batch(model, batch)) for batch in batches]).half().cpu().numpy()}


@functools.lru_cache(maxsize=1)
def _load(trained: Model, whisper: Model | None, device: str) -> XCover:
    model = new_model(Design(**trained.card["design"]), whisper.local_path() if whisper else None, device)
    load_weights(model, trained.path)
    return model
