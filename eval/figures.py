"""Figures: each system's MAP, precision against recall, calibration, and the importance of features."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coverfuse.errors import InputError, printable

_COLOUR_OF_KIND = {"ranker": "#1f66b3", "system": "#c2571a", "baseline": "#7b8794", "feature": "#7b8794"}
_GRID_COLOUR = "#e3e7ec"
_MATPLOTLIB_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # a user's name with $ in it stays text
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3 fonts
    "svg.hashsalt": "coverfuse",  # the same figure gives the same bytes
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_FIGURE_WIDTH = 5.5  # inches
_CURVE_PANEL_HEIGHT = 3.2  # inches
_ROW_HEIGHT = 0.2  # inches for each row of a panel that lists systems or features
_AXIS_HEIGHT = 0.8  # inches that such a panel needs besides its rows
_MAX_LABEL_LENGTH = 44  # characters


class Panel(NamedTuple):
    """One plot of a figure."""

    draw: Callable[[Axes], None]
    height: float  # inches


@dataclass(frozen=True)
class Plots:
    """The data behind a report's figures."""

    results: pd.DataFrame  # one row for each system
    precision_recall: Mapping[str, pd.DataFrame]  # by system, from ``metrics.precision_recall``
    calibration: Mapping[str, pd.DataFrame]  # by system, from ``metrics.reliability``
    importances: pd.Series = field(default_factory=pd.Series)  # by feature

    def panels(self) -> dict[str, Panel]:
        """Return, by name, the panels for which there is data."""
        panels = {"ablation": Panel(self._draw_map, _height_for_rows(len(self.results)))}
        if self.precision_recall:
            panels["precision-recall"] = Panel(self._draw_precision_recall, _CURVE_PANEL_HEIGHT)
        if self.calibration:
            panels["calibration"] = Panel(self._draw_calibration, _CURVE_PANEL_HEIGHT)
        if len(self.importances):
            panels["importance"] = Panel(self._draw_importances, _height_for_rows(len(self.importances)))
        return panels

    def draw(self, names: Sequence[str], form: str, description: str = "") -> bytes:
        """Draw the named panels one below another, and return the file's content.

        ``form`` is "pdf" or "svg". ``description`` goes into the file's metadata, which holds no date.
        """
        available = self.panels()
        missing = [name for name in names if name not in available]
        if missing:
            raise InputError(f"there is nothing to draw as {missing[0]}, only as {', '.join(available)}")
        panels = [available[name] for name in names]
        heights = [panel.height for panel in panels]
        if form == "pdf":
            metadata = {"Subject": description, "CreationDate": None}
        else:
            metadata = {"Description": description, "Date": None}

        file = io.BytesIO()
        with matplotlib.rc_context(_MATPLOTLIB_STYLE):  # type: ignore[arg-type]
            figure = Figure((_FIGURE_WIDTH, sum(heights)), layout="constrained")
            subfigures = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)
            for panel, subfigure in zip(panels, subfigures[:, 0], strict=True):
                panel.draw(subfigure.subplots())
            figure.savefig(file, format=form, metadata=metadata)
        return file.getvalue()

    def _draw_map(self, axes: Axes) -> None:
        results = self.results
        positions = range(len(results))
        kinds = results.get("kind", ["ranker"] * len(results))
        colours = [_COLOUR_OF_KIND[kind] for kind in kinds]
        axes.hlines(positions, results["map_low"], results["map_high"], colours)
        axes.scatter(results["map"], positions, s=18, c=colours, zorder=3)
        _label_rows(axes, results["name"].tolist(), "MAP, with its 95% interval")

    def _draw_importances(self, axes: Axes) -> None:
        axes.barh(range(len(self.importances)), self.importances, color=_COLOUR_OF_KIND["ranker"])
        _label_rows(axes, self.importances.index.tolist(), "Share of the ranker's score")

    def _draw_precision_recall(self, axes: Axes) -> None:
        lines = []
        for curve in self.precision_recall.values():
            # The line starts at a recall of 0, level with the curve's first point.
            first_precision = curve["precision"].iloc[0] if len(curve) else 0
            lines += axes.step([0, *curve["recall"]], [first_precision, *curve["precision"]])
        axes.legend(lines, list(map(_as_label, self.precision_recall)), frameon=False, loc="lower left")
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))

    def _draw_calibration(self, axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], ":", color=_COLOUR_OF_KIND["baseline"])
        lines = []
        for curve in self.calibration.values():
            lines += axes.plot(curve["predicted"], curve["observed"], "o-", markersize=4)
        axes.legend(lines, list(map(_as_label, self.calibration)), frameon=False, loc="upper left")
        axes.set(xlabel="Predicted probability", ylabel="Share that are covers", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _height_for_rows(row_count: int) -> float:
    return _AXIS_HEIGHT + _ROW_HEIGHT * row_count


def _label_rows(axes: Axes, names: list[str], quantity: str) -> None:
    """Write the names down the vertical axis, the first at the top, and the quantity under the horizontal one."""
    axes.set_yticks(range(len(names)), list(map(_as_label, names)))
    axes.set(xlabel=quantity, ylim=(len(names) - 0.4, -0.6), axisbelow=True)
    axes.grid(axis="x", color=_GRID_COLOUR)


def _as_label(name: str) -> str:
    """Return a name without control characters, and cut to its end if it is long, since paths differ at the end."""
    label = printable(name)
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    return "…" + label[-(_MAX_LABEL_LENGTH - 1) :]
