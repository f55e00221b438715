"""Other systems' embeddings, as a folder with a .npy or .pt file for each track or chunk."""

import pickle
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from coverfuse.errors import InputError, first_line, some

_CHUNK = re.compile(r"(.*)-▁start-([\d.]+)")  # CoverHunter's name for a track's chunk


def read_embedding_folder(folder: Path) -> dict[str, np.ndarray]:
    """Each track's (segments, dim) array, by its file's path in the folder without the ending."""
    chunks: dict[str, list[tuple[float, np.ndarray]]] = defaultdict(list)
    width = None
    for file in sorted(folder.rglob("[!.]*")):
        if file.suffix.lower() in (".npy", ".pt"):
            name, segments = file.relative_to(folder).with_suffix("").as_posix(), _read_segments(file)
            if segments.shape[1] != (width := width or segments.shape[1]):
                raise InputError(f"{file}: {segments.shape[1]} dimensions, where the files before it have {width}")
            chunk = _CHUNK.fullmatch(name)
            chunks[chunk[1] if chunk else name].append((float(chunk[2]) if chunk else 0, segments))
    if not chunks:
        raise InputError(f"{folder}: no .npy or .pt embeddings in it")
    return {name: np.concatenate([s for _, s in sorted(found, key=lambda c: c[0])]) for name, found in chunks.items()}


def _read_segments(file: Path) -> np.ndarray:
    try:
        if file.suffix.lower() == ".npy":
            array = np.load(file, allow_pickle=False).astype(np.float32)
        else:
            import torch

            array = torch.load(file, map_location="cpu", weights_only=True).detach().float().numpy()
    except (OSError, ValueError, EOFError, RuntimeError, AttributeError, pickle.UnpicklingError) as error:
        raise InputError(f"{file}: not one plain array of numbers ({first_line(error)})") from error
    return _as_segments(array, str(file))


def checked_embeddings(embeddings: Mapping[object, object]) -> dict[str, np.ndarray]:
    """The same, from a dict of arrays by id."""
    checked = {str(name): _as_segments(np.asarray(array), f"track {name!r}") for name, array in embeddings.items()}
    if len(widths := {segments.shape[1] for segments in checked.values()}) > 1:
        raise InputError(f"the embeddings have different dimensions: {some(sorted(widths))}")
    return checked


def _as_segments(array: np.ndarray, source: str) -> np.ndarray:
    array = np.atleast_2d(array.squeeze())
    if array.dtype.kind not in "fiu" or array.ndim != 2 or not array.size or not np.isfinite(array).all():
        raise InputError(f"{source}: an embedding is finite numbers of shape (dim) or (segments, dim)")
    return array
