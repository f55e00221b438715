"""``finetune``: train one of the networks on a user's own data."""

import importlib
from pathlib import Path
from typing import Any

import pandas as pd

from coverfuse.errors import InputError
from coverfuse.io.atomic import check_model_folder
from coverfuse.io.tables import Source
from coverfuse.options import MODEL_KINDS


def finetune(kind: str, data: Source, *, output: str | Path, **options: Any) -> pd.DataFrame:
    """Train a model of this ``kind`` into the folder ``output``, which other commands take in ``models``.

    The kinds are phonemes, chroma, xcover, titles, pairs and lyrics, and the ``options`` are those of the
    command. Returns the results on held-out data.

    >>> coverfuse.finetune("chroma", "tracks.csv", output="encoder", steps=500)
    """
    if kind not in MODEL_KINDS:
        raise InputError(f"there is no model kind {kind!r}; choose from {', '.join(MODEL_KINDS)}")
    check_model_folder(Path(output), "recogniser" if kind == "phonemes" and options.get("recogniser") else kind)
    return importlib.import_module(f"coverfuse.finetuning.{kind}").finetune(data, Path(output), **options)
