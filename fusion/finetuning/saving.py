"""A fine-tuned model's folder: its checkpoint while it trains, and then its weights, ``model.json`` and README."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from coverfuse.data.provenance import merge_records
from coverfuse.features.arrays import digest
from coverfuse.io.atomic import writing_model
from coverfuse.models.folders import WORK, write_card
from coverfuse.models.training.loop import Schedule


def resumable_schedule(output: Path, steps: int, *inputs: object) -> Schedule:
    """Make a training schedule whose checkpoint lies in ``output``, and is resumed only for the same ``inputs``."""
    return Schedule(steps, output / WORK / "checkpoint.pt", digest(inputs))


def save_model(
    output: Path,
    kind: str,
    write_weights: Callable[[Path], object],
    *,
    about: str,
    results: pd.DataFrame,
    records: Iterable[dict[str, Any]],
    **card_fields: Any,
) -> pd.DataFrame:
    """Write a model's folder, and return ``results``.

    Args:
        output: The folder.
        kind: The kind of model.
        write_weights: Writes the weights into the folder that it is given.
        about: The README's first sentences.
        results: The results on held-out data, for the README.
        records: What the model was trained on, and what the model that it started from was.
        card_fields: More entries for ``model.json``.
    """
    trained_on = merge_records(records)
    with writing_model(output, kind) as folder:
        write_weights(folder)
        (folder / "README.md").write_text(_readme(kind, about, results, trained_on), encoding="utf-8")
        write_card(folder, kind, **card_fields, trained_on=trained_on)
    return results


def _readme(kind: str, about: str, results: pd.DataFrame, trained_on: dict[str, Any]) -> str:
    track_count = max(map(len, trained_on["tracks"].values()), default=0)
    work_counts = "".join(f", {len(hashes)} works of {dataset}" for dataset, hashes in trained_on["works"].items())
    return (
        f"# A coverfuse `{kind}` model\n\n{about} Use it with `--model` and this folder.\n\n"
        f"## Training data\n\n{track_count} tracks{work_counts}. `model.json` lists their hashes, by which runs mark "
        f"queries as `seen_in_training`. The data's terms carry over to the model.\n\n"
        f"## Results on held-out data\n\n{results.to_markdown(index=False, floatfmt='.3f')}\n"
    )
