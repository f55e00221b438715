"""``finetune``: train one of the networks on a user's own data."""

import importlib
import inspect
from collections.abc import Sequence

import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.io.atomic import check_model_folder
from coverfuse.io.tables import Source
from coverfuse.models.folders import MODEL_KINDS, user_path
from coverfuse.runtime.config import Folder, config_from, documents_options


@documents_options
def finetune(
    kind: str,
    data: Source,
    *,
    output: Folder,
    steps: int | None = None,
    epochs: int | None = None,
    from_scratch: bool | None = None,
    base: Folder | None = None,
    learning_rate: float | None = None,
    minutes: float | None = None,
    exclude: Source | Sequence[Source] | None = None,
    folds: int | None = None,
    branches: str | None = None,
    width: int | None = None,
    downsample: int | None = None,
    top_k: int | None = None,
    whisper: Folder | None = None,
    recogniser: Folder | None = None,
    store: Folder | None = None,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Train a model, which the other functions then take in ``models``. An option left out has its kind's default.

    Args:
        kind: The model to train: "phonemes", "chroma", "melody", "xcover", "titles", "pairs" or "lyrics".
        data: Tracks with works. For phonemes, line-timed lyrics; for titles and pairs, labelled pairs also do.
        output: The folder to save the model in.
        steps: The number of training steps, for phonemes (2,000), chroma and melody (1,000) and xcover (20,000).
        epochs: The greatest number of epochs, for titles and pairs (3) and lyrics (50). The best epoch is kept.
        from_scratch: For phonemes and chroma: do not start from the bundled model.
        base: For chroma, melody, titles and pairs: the folder or the Hugging Face name of the model to start from.
        learning_rate: The peak learning rate, for chroma (0.001, or 0.005 from scratch) and melody (0.0005).
        minutes: For phonemes: the most minutes of audio to use for each language (300).
        exclude: For titles and pairs: tracks or pairs that you will report on, whose songs are not trained on.
        folds: For lyrics: the number of folds into which cross-validation splits the works (5).
        branches: For xcover: the branches to train, "cqt", "whisper" or "both".
        width: For xcover: the channels of the ResNet's first stage (64).
        downsample: For xcover: how many CQT frames are averaged into one (20).
        top_k: For xcover: keep only this many works in the softmax.
        {options}

    Returns:
        The results on held-out data.

    Example:
        >>> coverfuse.finetune("chroma", "demo/tracks.csv", output="encoder", steps=2)
    """
    arguments = dict(locals())
    config = config_from(arguments)
    if kind not in MODEL_KINDS:
        raise InputError(f"there is no model kind {kind!r}; choose from {', '.join(MODEL_KINDS)}")
    folder = user_path(output)
    saved_kind = "recogniser" if kind == "phonemes" and recogniser else kind
    check_model_folder(folder, saved_kind)
    try:
        train_model = importlib.import_module(f"coverfuse.finetuning.{kind}").finetune
    except ModuleNotFoundError as error:
        raise InputError(f"finetune {kind} needs {error.name}: install coverfuse with its `finetune` extra") from error

    common_arguments = {"kind", "data", "output", *vars(config)}
    options = {name: value for name, value in arguments.items() if value is not None and name not in common_arguments}
    unsupported = options.keys() - inspect.signature(train_model).parameters.keys()
    if unsupported:
        raise InputError(f"finetune {kind} has no option {some(sorted(unsupported))}")
    return train_model(data, folder, config, **options)
