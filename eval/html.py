"""HTML pages. Each is one file, with no scripts and nothing to fetch."""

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

from coverfuse.errors import printable
from coverfuse.eval.presentation import SUPERSCRIPTS_NOTE, Markup, notes, readable
from coverfuse.eval.wording import clock, in_words, span, what_matches

if TYPE_CHECKING:
    import pandas as pd

    from coverfuse.eval.figures import Plots  # it loads matplotlib, which only the report needs

_BLACK_COSINE = 0.7  # in the picture of an alignment, a cosine of this or more is black
_MAX_PICTURE_SIDE = 600  # pixels


@dataclass(frozen=True)
class Pair:
    """One candidate of a query that was ranked badly, and the evidence on it."""

    role: str  # why it is shown, such as "Its lowest cover"
    name: str
    rank: int | None  # None if the system did not list it
    summaries: dict[str, float]  # each modality's z-score; NaN if it cannot tell
    alignment: np.ndarray | None = None  # cosines of the query's frames (rows) and the candidate's (columns)
    phones: tuple[str, str] | None = None  # the best matching passage, in the query and in the candidate


@dataclass(frozen=True)
class Case:
    """A query that was ranked badly, with the candidates that show why."""

    name: str
    average_precision: float
    pairs: list[Pair]


def render(template: str, **values: Any) -> str:
    """Fill one of the templates in ``pages/``. Every value is escaped, and loses its control characters."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("pages")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_controls,
    )
    environment.filters |= {"picture": _alignment_picture, "embedded": _data_url}
    environment.globals |= {function.__name__: function for function in (clock, span, in_words, what_matches)}
    return environment.get_template(f"{template}.html").render(values)


def report(
    results: "pd.DataFrame",
    metrics: Sequence[str],
    plots: "Plots",
    cases: Mapping[str, list[Case]],
    record: Mapping[str, str],
) -> str:
    """Return the HTML report of an evaluation or an ablation.

    ``results`` has the rows of every slice, and ``plots.results`` those on all queries. ``cases`` has each system's
    worst queries, and ``record`` says how the report was made.
    """
    markup = Markup(escape=_escape, best_format="<b>{}</b>", beats_format="<sup>{}</sup>")
    overall_results = plots.results.drop(columns="slice", errors="ignore")
    slice_results = results.drop(index=plots.results.index, columns=["shapley", "importance"], errors="ignore")
    all_notes = notes(results)
    if "map_beats" in results:
        all_notes.append(SUPERSCRIPTS_NOTE)
    return render(
        "report",
        results=plots.results,
        table=readable(overall_results, metrics, markup),
        slices=readable(slice_results, metrics, markup) if len(slice_results) else None,
        notes=all_notes,
        figures={name: plots.draw([name], "svg") for name in plots.panels()},
        cases=cases,
        record=record,
    )


def _without_controls(value: object) -> str:
    """Return what a template prints for a value. Finished HTML, such as a macro's output, was cleaned when made."""
    if isinstance(value, markupsafe.Markup):
        return value
    return printable(str(value))


def _escape(text: str) -> str:
    return str(markupsafe.escape(printable(str(text))))


def _data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _alignment_picture(cosines: np.ndarray) -> str:
    """Draw a matrix of cosines in grey, with the high ones dark, and return the PNG as a data URL."""
    darkness = (cosines / _BLACK_COSINE).clip(0, 1) ** 2
    pixels = (255 * (1 - darkness)).astype(np.uint8)
    image = Image.fromarray(pixels)
    image.thumbnail((_MAX_PICTURE_SIDE, _MAX_PICTURE_SIDE))
    file = io.BytesIO()
    image.save(file, "PNG")
    return _data_url(file.getvalue(), "image/png")
