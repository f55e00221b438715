"""Find cover songs by late fusion of audio, melody, phonemes, lyrics and metadata.

Each command is a function of the same name. Names are imported on first use, so importing this is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coverfuse.catalogue.catalogue import Catalogue
    from coverfuse.commands.ablate import ablate
    from coverfuse.commands.compare import compare
    from coverfuse.commands.demo import demo
    from coverfuse.commands.evaluate import evaluate
    from coverfuse.commands.extract import extract
    from coverfuse.commands.finetune import finetune
    from coverfuse.commands.group import group
    from coverfuse.commands.index import index
    from coverfuse.commands.rank import rank
    from coverfuse.commands.rerank import rerank
    from coverfuse.commands.scan import scan
    from coverfuse.commands.score import score
    from coverfuse.commands.train import train
    from coverfuse.data.pairs import Pairs
    from coverfuse.errors import InputError, SkippedFileWarning
    from coverfuse.features.base import Feature, Modality, Scorer
    from coverfuse.features.collection import Collection, Recording, Request
    from coverfuse.features.passages import Passage
    from coverfuse.io.tracks import load_tracks
    from coverfuse.pipeline import Pipeline
    from coverfuse.ranking.ranker import Ranker
    from coverfuse.runtime.config import Config

__version__ = "0.3.0"
__all__ = [
    "Catalogue",
    "Collection",
    "Config",
    "Feature",
    "InputError",
    "Modality",
    "Pairs",
    "Passage",
    "Pipeline",
    "Ranker",
    "Recording",
    "Request",
    "Scorer",
    "SkippedFileWarning",
    "ablate",
    "compare",
    "demo",
    "evaluate",
    "extract",
    "finetune",
    "group",
    "index",
    "load_tracks",
    "rank",
    "rerank",
    "scan",
    "score",
    "train",
]
_HOMES = {  # of the names that are not commands
    "load_tracks": "io.tracks",
    "Pipeline": "pipeline",
    "Config": "runtime.config",
    "Catalogue": "catalogue.catalogue",
    "Pairs": "data.pairs",
    "Passage": "features.passages",
    "Ranker": "ranking.ranker",
    "Modality": "features.base",
    "Feature": "features.base",
    "Scorer": "features.base",
    "Collection": "features.collection",
    "Request": "features.collection",
    "Recording": "features.collection",
    "InputError": "errors",
    "SkippedFileWarning": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'coverfuse' has no attribute {name!r}")
    home = _HOMES.get(name, f"commands.{name}")
    return getattr(importlib.import_module(f"coverfuse.{home}"), name)


def __dir__() -> list[str]:
    return list(__all__)
