"""Find cover songs by late fusion of audio, phonemes, lyrics and metadata.

Each command is a function of the same name. Names are imported on first use, so importing this is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coverfuse.commands.ablate import ablate as ablate
    from coverfuse.commands.compare import compare as compare
    from coverfuse.commands.demo import demo as demo
    from coverfuse.commands.evaluate import evaluate as evaluate
    from coverfuse.commands.extract import extract as extract
    from coverfuse.commands.finetune import finetune as finetune
    from coverfuse.commands.index import index as index
    from coverfuse.commands.rank import rank as rank
    from coverfuse.commands.rank import rerank as rerank
    from coverfuse.commands.train import score as score
    from coverfuse.commands.train import train as train
    from coverfuse.errors import InputError as InputError
    from coverfuse.errors import SkippedFileWarning as SkippedFileWarning
    from coverfuse.features.base import Feature as Feature
    from coverfuse.features.base import Modality as Modality
    from coverfuse.features.base import Scorer as Scorer
    from coverfuse.io.tracks import load_tracks as load_tracks
    from coverfuse.ranker import Ranker as Ranker

__version__ = "0.1.0"
_HOMES = {
    **{
        name: f"commands.{name}"
        for name in ("ablate", "compare", "demo", "evaluate", "extract", "finetune", "index", "rank", "train")
    },
    **dict.fromkeys(("InputError", "SkippedFileWarning"), "errors"),
    **dict.fromkeys(("Feature", "Modality", "Scorer"), "features.base"),
    "rerank": "commands.rank",
    "score": "commands.train",
    "load_tracks": "io.tracks",
    "Ranker": "ranker",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'coverfuse' has no attribute {name!r}")
    return getattr(importlib.import_module(f"coverfuse.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
