"""Pages: each is one HTML file, with no scripts and nothing to fetch."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import markupsafe
import numpy as np
from PIL import Image

from coverfuse.eval.presentation import MARKS, Markup, notes, readable
from coverfuse.eval.wording import clock, in_words, span, what_matches

if TYPE_CHECKING:
    import pandas as pd

    from coverfuse.eval.figures import Plots

_MARKUP = Markup(lambda text: str(markupsafe.escape(text)), "<b>{}</b>", "<sup>{}</sup>")


@dataclass(frozen=True)
class Pair:
    """One candidate of a query that went badly, and the evidence on it."""

    role: str
    name: str
    rank: int | None  # None if the system did not list it
    summaries: dict[str, float]  # each modality's z-score; NaN if it cannot tell
    alignment: np.ndarray | None = None  # cosines of the query's frames (rows) and the candidate's
    phones: tuple[str, str] | None = None  # the best matching passage, in the query and in the candidate


@dataclass(frozen=True)
class Case:
    name: str
    average_precision: float
    pairs: list[Pair]


def render(template: str, **values: Any) -> str:
    """One of the templates in ``pages/``. All text is escaped."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("pages"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"picture": _picture, "embedded": embedded}
    environment.globals |= {own.__name__: own for own in (clock, span, in_words, what_matches)}
    return environment.get_template(f"{template}.html").render(values)


def report(
    results: "pd.DataFrame",
    metrics: Sequence[str],
    plots: "Plots",
    cases: Mapping[str, list[Case]],
    record: Mapping[str, str],
) -> str:
    """``cases`` are the worst queries, by system."""
    slices = results.drop(index=plots.results.index, columns=["shapley", "importance"], errors="ignore")
    return render(
        "report",
        results=plots.results,
        table=readable(plots.results.drop(columns="slice", errors="ignore"), metrics, _MARKUP),
        slices=readable(slices, metrics, _MARKUP) if len(slices) else None,
        notes=[*notes(results), *([MARKS] if "map_beats" in results else [])],
        figures={name: plots.draw([name], "svg") for name in plots.panels()},
        cases=cases,
        record=record,
    )


def embedded(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _picture(cosines: np.ndarray) -> str:
    shade = np.uint8(255 * (1 - (cosines / 0.7).clip(0, 1) ** 2))
    image, file = Image.fromarray(np.asarray(shade)), io.BytesIO()
    image.thumbnail((600, 600))
    image.save(file, "PNG")
    return embedded(file.getvalue(), "image/png")
