"""Turning a model's name into files on this machine."""

import functools
from pathlib import Path

from coverfuse.errors import InputError, first_line

BUNDLED = Path(__file__).parent / "bundled"
_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def locate(name: str) -> Path:
    """The file or folder called ``name``, or else the Hugging Face model, downloaded on first use."""
    path = Path(name).expanduser()
    return path if path.exists() else _download(name)


def portable_name(name: str | Path) -> str:
    """A name that finds the same model from any folder."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else str(name)


def weight_files(path: Path) -> list[Path]:
    """The files that hold a model's weights: safetensors where there are any."""
    if path.is_file():
        return [path]
    return next((files for pattern in _WEIGHTS if (files := sorted(path.glob(pattern)))), [])


@functools.cache
def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        for weights in ("model.safetensors", "pytorch_model.bin"):
            if isinstance(cached := try_to_load_from_cache(name, weights), str):
                return Path(cached).parent
        # Weights come last, so that finding them above means that the download was finished.
        folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES))
        for pattern in _WEIGHTS:
            snapshot_download(name, allow_patterns=[pattern, f"*/{pattern}"])
            if weight_files(folder):
                return folder
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise InputError(
            f"model {name!r} is not a local path and cannot be downloaded ({first_line(error)}). Fetch it "
            f"elsewhere with `hf download {name} --local-dir DIR` and give DIR in place of the name"
        ) from error
    raise InputError(f"model {name!r} has no PyTorch weights")
