"""What every fine-tuned model's folder holds besides its weights: ``model.json`` and a model card."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from coverfuse.data.provenance import merge_records
from coverfuse.features.arrays import digest
from coverfuse.io.atomic import writing_model
from coverfuse.models.folders import WORK, write_card
from coverfuse.models.training.loop import Schedule


def schedule_for(output: Path, steps: int, *data: object) -> Schedule:
    """A schedule whose checkpoint lies in the output folder, and is resumed only for the same ``data``."""
    return Schedule(steps, output / WORK / "checkpoint.pt", digest(data))


def save_model(
    output: Path,
    kind: str,
    write_weights: Callable[[Path], object],
    *,
    about: str,
    results: pd.DataFrame,
    records: Iterable[dict[str, Any]],
    **facts: Any,
) -> pd.DataFrame:
    """Write the folder, and return ``results``. ``records`` are of its own training and its parent's."""
    trained_on = merge_records(records)
    tracks = max(map(len, trained_on["tracks"].values()), default=0)
    works = "".join(f", {len(hashes)} works of {name}" for name, hashes in trained_on["works"].items())
    with writing_model(output, kind) as folder:
        write_weights(folder)
        (folder / "README.md").write_text(
            f"# A coverfuse `{kind}` model\n\n{about} Use it with `--model` and this folder.\n\n"
            f"## Training data\n\n{tracks} tracks{works}. `model.json` lists their hashes, by which runs mark "
            f"queries as `seen_in_training`. The data's terms carry over to the model.\n\n"
            f"## Results on held-out data\n\n{results.to_markdown(index=False, floatfmt='.3f')}\n",
            encoding="utf-8",
        )
        write_card(folder, kind, **facts, trained_on=trained_on)
    return results
