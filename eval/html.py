"""The ablation as one HTML file, with no scripts and nothing to fetch."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from coverfuse.eval.presentation import notes, readable


@dataclass(frozen=True)
class Pair:
    """One candidate of a query that went badly, and the evidence on it."""

    role: str
    name: str
    rank: int
    summaries: dict[str, float]  # each modality's z-score; NaN if it cannot tell
    alignment: np.ndarray | None  # cosines of the query's frames (rows) and the candidate's
    phones: tuple[str, str] | None  # the best matching passage, in the query and in the candidate


@dataclass(frozen=True)
class Case:
    name: str
    average_precision: float
    pairs: list[Pair]


def reliability(probabilities: np.ndarray, relevant: np.ndarray) -> pd.DataFrame:
    """For bands of predicted probability: its mean, the share of pairs that are covers, and their number."""
    bands = np.digitize(probabilities, [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
    pairs = pd.DataFrame({"predicted": probabilities, "observed": relevant}).groupby(bands)
    return pairs.mean().assign(pairs=pairs.size())


def render(results: pd.DataFrame, calibration: pd.DataFrame, cases: list[Case]) -> str:
    whole = results["slice"] == "all" if "slice" in results else np.ones(len(results), bool)
    overall = results[whole].drop(columns="slice", errors="ignore")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["picture"] = _picture
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.render(
        rows=overall.to_dict("records"),
        lowest=min(0.9, np.floor(overall["map_low"].min() * 10) / 10),
        table=readable(overall),
        slices=readable(results[~whole].drop(columns="shapley", errors="ignore")) if not whole.all() else None,
        shares=overall.dropna(subset="shapley").to_dict("records") if "shapley" in overall else [],
        notes=notes(overall),
        calibration=calibration.to_dict("records"),
        cases=cases,
    )


def _picture(cosines: np.ndarray) -> str:
    shade = np.uint8(255 * (1 - (cosines / 0.7).clip(0, 1) ** 2))
    image, file = Image.fromarray(np.asarray(shade)), io.BytesIO()
    image.thumbnail((400, 400))
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
