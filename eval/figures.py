"""Figures: each system's MAP, precision against recall, calibration, and the importance of features."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coverfuse.errors import InputError

_COLOURS = {"ranker": "#1f66b3", "system": "#c2571a", "baseline": "#7b8794", "feature": "#7b8794"}
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # users' names stay text
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "coverfuse",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_LONGEST_LABEL = 44


@dataclass(frozen=True)
class Plots:
    """What there is to draw. The curves are by system."""

    results: pd.DataFrame
    precision_recall: Mapping[str, pd.DataFrame]
    calibration: Mapping[str, pd.DataFrame]
    importances: pd.Series = field(default_factory=pd.Series)

    def panels(self) -> dict[str, tuple[Callable[[Axes], None], float]]:
        """By name, what draws each, and its height in inches."""
        panels = {
            "ablation": (self._map, 0.8 + 0.2 * len(self.results)),
            "precision-recall": (self._precision_recall, 3.2 * bool(self.precision_recall)),
            "calibration": (self._calibration, 3.2 * bool(self.calibration)),
            "importance": (self._importances, (0.8 + 0.2 * len(self.importances)) * bool(len(self.importances))),
        }
        return {name: panel for name, panel in panels.items() if panel[1]}

    def draw(self, names: Sequence[str], form: str, description: str = "") -> bytes:
        """These panels, one below another, as a "pdf" or an "svg"."""
        if absent := [name for name in names if name not in self.panels()]:
            raise InputError(f"there is nothing to draw as {absent[0]}, only as {', '.join(self.panels())}")
        drawings, heights = zip(*(self.panels()[name] for name in names), strict=True)
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            figure, file = Figure((5.5, sum(heights)), layout="constrained"), io.BytesIO()
            parts = figure.subfigures(len(names), squeeze=False, height_ratios=heights)
            for drawing, part in zip(drawings, parts[:, 0], strict=True):
                drawing(part.subplots())
            facts = (
                {"Subject": description, "CreationDate": None}
                if form == "pdf"
                else {"Description": description, "Date": None}
            )
            figure.savefig(file, format=form, metadata=facts)
        return file.getvalue()

    def _map(self, axes: Axes) -> None:
        rows, places = self.results, range(len(self.results))
        colours = [_COLOURS[kind] for kind in rows.get("kind", ["ranker"] * len(rows))]
        axes.hlines(places, rows["map_low"], rows["map_high"], colours)
        axes.scatter(rows["map"], places, 18, colours, zorder=3)
        _label_rows(axes, rows["name"].tolist(), "MAP, with its 95% interval")

    def _importances(self, axes: Axes) -> None:
        axes.barh(range(len(self.importances)), self.importances, color=_COLOURS["ranker"])
        _label_rows(axes, self.importances.index.tolist(), "Share of the ranker's score")

    def _precision_recall(self, axes: Axes) -> None:
        lines = [
            axes.step([0, *own["recall"]], [*own["precision"][:1], *own["precision"]] or [0])[0]
            for own in self.precision_recall.values()
        ]
        axes.legend(lines, list(map(_shortened, self.precision_recall)), frameon=False, loc="lower left")
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))

    def _calibration(self, axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], ":", color=_COLOURS["baseline"])
        lines = [
            axes.plot(own["predicted"], own["observed"], "o-", markersize=4)[0] for own in self.calibration.values()
        ]
        axes.legend(lines, list(map(_shortened, self.calibration)), frameon=False, loc="upper left")
        axes.set(xlabel="Predicted probability", ylabel="Share that are covers", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _label_rows(axes: Axes, names: list[str], quantity: str) -> None:
    axes.set_yticks(range(len(names)), list(map(_shortened, names)))
    axes.set(xlabel=quantity, ylim=(len(names) - 0.4, -0.6), axisbelow=True)
    axes.grid(axis="x", color="#e3e7ec")


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]
