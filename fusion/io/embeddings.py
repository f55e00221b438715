"""Readers of other systems' embeddings: a folder with a .npy or .pt file for each track or chunk, or arrays by id."""

import pickle
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverfuse.errors import InputError, first_line, some
from coverfuse.io.folders import files_below

_CHUNK_NAME = re.compile(r"(?P<track>.*)-▁start-(?P<seconds>[\d.]+)")  # CoverHunter's name for a chunk of a track
_QUERY_FOLDER = "query_embed"  # CoverHunter's subfolder for queries
_CANDIDATE_FOLDER = "ref_embed"  # CoverHunter's subfolder for candidates
_FISH_DIMENSIONS = 1024  # of each embedding that Fish writes


@dataclass(frozen=True)
class EmbeddingFiles:
    """Each track's embeddings, of shape (segments, dim), by the track's name."""

    candidates: dict[str, np.ndarray]
    queries: dict[str, np.ndarray] | None = None  # None if the candidates are also the queries
    layout: str | None = None  # the system that writes such files, if it is recognised


def read_embedding_folder(folder: Path) -> EmbeddingFiles:
    """Read a folder of embeddings. A track's name is its file's path in the folder, without the ending."""
    has_separate_queries = (folder / _QUERY_FOLDER).is_dir() and (folder / _CANDIDATE_FOLDER).is_dir()
    candidate_folder = folder / _CANDIDATE_FOLDER if has_separate_queries else folder
    candidate_files = files_below(candidate_folder, (".npy", ".pt"))
    query_files = files_below(folder / _QUERY_FOLDER, (".npy", ".pt")) if has_separate_queries else []
    if not candidate_files or (has_separate_queries and not query_files):
        raise InputError(f"{folder}: no .npy or .pt embeddings in it")

    candidates = _read_tracks(candidate_folder, candidate_files)
    queries = _read_tracks(folder / _QUERY_FOLDER, query_files)
    _check_dimensions([*candidates.values(), *queries.values()], str(folder))
    layout = _recognise_layout(candidate_files, list(candidates.values()))
    return EmbeddingFiles(candidates, queries or None, layout)


def checked_embeddings(embeddings: Mapping[str, object], source: str) -> EmbeddingFiles:
    """Check arrays that are given by track id, and bring each to the shape (segments, dim)."""
    tracks = {str(name): _as_segments(np.asarray(array), f"{source}, {name!r}") for name, array in embeddings.items()}
    _check_dimensions(list(tracks.values()), source)
    return EmbeddingFiles(tracks)


def _read_tracks(folder: Path, files: list[Path]) -> dict[str, np.ndarray]:
    """Read each track's (segments, dim) array. The chunks of one track are joined in order of time."""
    chunks_by_track: dict[str, list[tuple[float, np.ndarray]]] = defaultdict(list)
    dimensions = None
    for file in files:
        name = file.relative_to(folder).with_suffix("").as_posix()
        segments = _read_segments(file)
        if dimensions is None:
            dimensions = segments.shape[1]
        if segments.shape[1] != dimensions:
            raise InputError(f"{file}: {segments.shape[1]} dimensions, where the files before it have {dimensions}")
        if match := _CHUNK_NAME.fullmatch(name):
            chunks_by_track[match["track"]].append((float(match["seconds"]), segments))
        else:
            chunks_by_track[name].append((0, segments))

    tracks = {}
    for name, chunks in chunks_by_track.items():
        chunks.sort(key=lambda chunk: chunk[0])
        tracks[name] = np.concatenate([segments for _, segments in chunks])
    return tracks


def _recognise_layout(files: list[Path], tracks: list[np.ndarray]) -> str | None:
    """Name the system that writes files like these, so that they can be compared as its authors do."""
    if any(_CHUNK_NAME.fullmatch(file.stem) for file in files):
        return "CoverHunter"
    if all(len(segments) == 1 for segments in tracks):
        return None
    if all(file.suffix.lower() == ".pt" for file in files):
        return "CLEWS"
    has_unit_rows = all(np.allclose(np.linalg.norm(segments, axis=1), 1, atol=0.01) for segments in tracks[:100])
    return "Fish" if has_unit_rows and tracks[0].shape[1] == _FISH_DIMENSIONS else None


def _read_segments(file: Path) -> np.ndarray:
    """Read one .npy or .pt file as float32 of shape (segments, dim), without running any code that it holds."""
    try:
        if file.suffix.lower() == ".npy":
            array = np.load(file, allow_pickle=False).astype(np.float32)
        else:
            import torch

            array = torch.load(file, map_location="cpu", weights_only=True).detach().float().numpy()
    except (OSError, ValueError, EOFError, RuntimeError, AttributeError, pickle.UnpicklingError) as error:
        raise InputError(f"{file}: not one plain array of numbers ({first_line(error)})") from error
    return _as_segments(array, str(file))


def _check_dimensions(tracks: list[np.ndarray], source: str) -> None:
    dimensions = {segments.shape[1] for segments in tracks}
    if len(dimensions) > 1:
        raise InputError(f"{source}: the embeddings have different dimensions: {some(sorted(dimensions))}")


def _as_segments(array: np.ndarray, source: str) -> np.ndarray:
    """Bring one track's embeddings to the shape (segments, dim), or raise an error if they are not valid."""
    array = np.atleast_2d(array.squeeze())
    if array.dtype.kind not in "fiu" or array.ndim != 2 or not array.size or not np.isfinite(array).all():
        raise InputError(f"{source}: an embedding is finite numbers of shape (dim) or (segments, dim)")
    return array
