"""From the passages that a scan believes to one line for each performance."""

import itertools
from dataclasses import dataclass

import pandas as pd

_PAUSE = 45  # seconds, within one performance


@dataclass
class _Line:
    """One performance: passages that run into each other, and are of one work."""

    passages: pd.DataFrame

    @property
    def surest(self) -> pd.Series:
        return _surest(self.passages)

    @property
    def versions(self) -> frozenset[int]:
        """Those of its surest passage, since one that runs into the next work has that work's too."""
        return self.surest["versions"]

    def takes(self, passage: pd.Series) -> bool:
        own = self.passages
        is_near = passage["start"] - _PAUSE < own["end"].max() and own["start"].min() < passage["end"] + _PAUSE
        return is_near and bool(passage["versions"] & self.versions)

    def overlap(self, passage: pd.Series) -> float:
        """The share of the passage that lies where this is sure to be played. Its other passages may run past that."""
        sure = [self.surest["start"], self.surest["end"], *self.passages["middle"]]
        shared = min(passage["end"], max(sure)) - max(passage["start"], min(sure))
        return float(max(shared, 0) / (passage["end"] - passage["start"]))

    def row(self) -> dict:
        """Each edge is that of the surest passage that reaches the outermost window, since a poor one may run on."""
        own = self.passages
        first = own[own["start"] <= max(own["middle"].min(), own["start"].min())]
        last = own[own["end"] >= min(own["middle"].max(), own["end"].max())]
        candidate = own.groupby("candidate")["log_ratio"].sum().idxmax()
        its = own[own["candidate"] == candidate]
        times = {"start": _surest(first)["start"], "end": _surest(last)["end"]}
        times |= {"candidate_start": its["candidate_start"].min(), "candidate_end": its["candidate_end"].max()}
        return {"candidate": candidate, **times, "probability": own["probability"].max()}


def join_passages(passages: pd.DataFrame) -> list[dict]:
    """One recording's lines, in order of time. A passage's ``middle`` is that of the window that proposed it."""
    lines: list[_Line] = []
    ordered = passages.sort_values("log_ratio", ascending=False, kind="stable")
    for label, passage in ordered.iterrows():
        own = [line for line in lines if line.takes(passage) and not _is_parted(line, passage, lines)]
        own.sort(key=lambda line: passage["candidate"] not in line.versions)  # it may have run into a neighbour
        own = [line for line in own if line.versions & own[0].versions]
        lines = [line for line in lines if not any(line is other for other in own)]
        if own or all(line.overlap(passage) < 0.5 for line in lines):
            lines.append(_Line(pd.concat([ordered.loc[[label]], *(line.passages for line in own)])))
    rows = sorted((line.row() for line in lines), key=lambda row: row["start"])
    for before, after in itertools.pairwise(rows):
        if after["start"] < before["end"] < after["end"]:  # one work at a time
            before["end"] = after["start"] = (before["end"] + after["start"]) / 2
    return rows


def _surest(passages: pd.DataFrame) -> pd.Series:
    return passages.iloc[passages["log_ratio"].argmax()]


def _is_parted(line: _Line, passage: pd.Series, lines: list[_Line]) -> bool:
    """Whether another work is played between them."""
    gap = min(passage["end"], line.passages["end"].max()), max(passage["start"], line.passages["start"].min())
    between = pd.Series({"start": gap[0], "end": gap[1]})
    return gap[1] > gap[0] and any(not other.takes(passage) and other.overlap(between) > 0.5 for other in lines)
