"""Other systems' embeddings: a folder with a .npy or .pt file for each track or chunk, or arrays by id."""

import pickle
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverfuse.errors import InputError, first_line, some
from coverfuse.io.folders import files_below

_CHUNK = re.compile(r"(.*)-▁start-([\d.]+)")  # CoverHunter's name for a track's chunk
_SIDES = ("query_embed", "ref_embed")  # and its folders
_FISH_WIDTH = 1024


@dataclass(frozen=True)
class EmbeddingFiles:
    """Each track's (segments, dim) array, by its name."""

    candidates: dict[str, np.ndarray]
    queries: dict[str, np.ndarray] | None = None  # if they are others
    layout: str | None = None  # the system that writes such files


def read_embedding_folder(folder: Path) -> EmbeddingFiles:
    """A track's name is its file's path in the folder, without the ending."""
    is_sided = all((folder / side).is_dir() for side in _SIDES)
    homes = [folder / side for side in reversed(_SIDES)] if is_sided else [folder]
    files = [files_below(home, (".npy", ".pt")) for home in homes]
    if not all(files):
        raise InputError(f"{folder}: no .npy or .pt embeddings in it")
    sides = list(map(_read_tracks, homes, files))
    _check_widths([segments for side in sides for segments in side.values()], str(folder))
    return EmbeddingFiles(sides[0], sides[1] if is_sided else None, _layout(files[0], list(sides[0].values())))


def checked_embeddings(embeddings: Mapping[str, object], source: str) -> EmbeddingFiles:
    """From arrays by id."""
    checked = {str(name): _as_segments(np.asarray(own), f"{source}, {name!r}") for name, own in embeddings.items()}
    _check_widths(list(checked.values()), source)
    return EmbeddingFiles(checked)


def _read_tracks(home: Path, files: list[Path]) -> dict[str, np.ndarray]:
    chunks: dict[str, list[tuple[float, np.ndarray]]] = defaultdict(list)
    width = None
    for file in files:
        name, segments = file.relative_to(home).with_suffix("").as_posix(), _read_segments(file)
        if segments.shape[1] != (width := width or segments.shape[1]):
            raise InputError(f"{file}: {segments.shape[1]} dimensions, where the files before it have {width}")
        chunk = _CHUNK.fullmatch(name)
        chunks[chunk[1] if chunk else name].append((float(chunk[2]) if chunk else 0, segments))
    return {name: np.concatenate([s for _, s in sorted(found, key=lambda c: c[0])]) for name, found in chunks.items()}


def _layout(files: list[Path], tracks: list[np.ndarray]) -> str | None:
    if any(_CHUNK.fullmatch(file.stem) for file in files):
        return "CoverHunter"
    if all(len(segments) == 1 for segments in tracks):
        return None
    if all(file.suffix.lower() == ".pt" for file in files):
        return "CLEWS"
    has_unit_rows = all(np.allclose(np.linalg.norm(segments, axis=1), 1, atol=0.01) for segments in tracks[:100])
    return "Fish" if has_unit_rows and tracks[0].shape[1] == _FISH_WIDTH else None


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


def _check_widths(tracks: list[np.ndarray], source: str) -> None:
    if len(widths := {segments.shape[1] for segments in tracks}) > 1:
        raise InputError(f"{source}: the embeddings have different dimensions: {some(sorted(widths))}")


def _as_segments(array: np.ndarray, source: str) -> np.ndarray:
    array = np.atleast_2d(array.squeeze())
    if array.dtype.kind not in "fiu" or array.ndim != 2 or not array.size or not np.isfinite(array).all():
        raise InputError(f"{source}: an embedding is finite numbers of shape (dim) or (segments, dim)")
    return array
