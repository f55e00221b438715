"""Joins the passages that a scan accepted into one line for each performance."""

import itertools
from dataclasses import dataclass

import pandas as pd

_MAX_PAUSE_SECONDS = 45  # the longest gap between two passages of one performance
_OCCUPIED_SHARE = 0.5  # a stretch of time belongs to a performance that is played in about this much of it


@dataclass(eq=False)
class _Performance:
    """Passages that are of one work, and that overlap or follow each other closely."""

    passages: pd.DataFrame

    @property
    def start(self) -> float:
        return self.passages["start"].min()

    @property
    def end(self) -> float:
        return self.passages["end"].max()

    @property
    def versions(self) -> frozenset[int]:
        """The versions of its strongest passage only, since one that runs into the next work has that work's too."""
        return _strongest(self.passages)["versions"]

    def is_continued_by(self, passage: pd.Series) -> bool:
        """Tell whether a passage is of the same work, and at most a pause away."""
        is_near = passage["start"] - _MAX_PAUSE_SECONDS < self.end and self.start < passage["end"] + _MAX_PAUSE_SECONDS
        return is_near and bool(passage["versions"] & self.versions)

    def overlap(self, start: float, end: float) -> float:
        """Return the share of a stretch of time in which this performance is sure to be played.

        That is in its strongest passage, and out to the middles of its windows. Its other passages may run too far.
        """
        strongest = _strongest(self.passages)
        certain_times = [strongest["start"], strongest["end"], *self.passages["middle"]]
        shared_seconds = min(end, max(certain_times)) - max(start, min(certain_times))
        return float(max(shared_seconds, 0) / (end - start))

    def as_line(self) -> dict:
        """Sum up the performance: its best candidate, its times in both recordings, and its probability.

        Each edge is that of the strongest passage that reaches the outermost window, since a weak one may run on.
        """
        passages = self.passages
        opening = passages[passages["start"] <= max(passages["middle"].min(), self.start)]
        closing = passages[passages["end"] >= min(passages["middle"].max(), self.end)]
        candidate = passages.groupby("candidate")["log_ratio"].sum().idxmax()
        of_candidate = passages[passages["candidate"] == candidate]
        return {
            "candidate": candidate,
            "start": _strongest(opening)["start"],
            "end": _strongest(closing)["end"],
            "candidate_start": of_candidate["candidate_start"].min(),
            "candidate_end": of_candidate["candidate_end"].max(),
            "probability": passages["probability"].max(),
        }


def join_passages(passages: pd.DataFrame) -> list[dict]:
    """Join one recording's passages into lines, in order of time.

    A passage's ``middle`` is that of the window that proposed it. The strongest passages are placed first. One that
    continues no performance starts a new one, unless another already occupies its time.
    """
    performances: list[_Performance] = []
    strongest_first = passages.sort_values("log_ratio", ascending=False, kind="stable")
    for label, passage in strongest_first.iterrows():
        continued = _continued_by(passage, performances)
        performances = [performance for performance in performances if performance not in continued]
        overlaps = (performance.overlap(passage["start"], passage["end"]) for performance in performances)
        if continued or all(overlap < _OCCUPIED_SHARE for overlap in overlaps):
            joined = [strongest_first.loc[[label]], *(performance.passages for performance in continued)]
            performances.append(_Performance(pd.concat(joined)))

    lines = [performance.as_line() for performance in performances]
    lines.sort(key=lambda line: line["start"])
    for earlier, later in itertools.pairwise(lines):
        if later["start"] < earlier["end"] < later["end"]:  # one work is played at a time, so they meet halfway
            earlier["end"] = later["start"] = (earlier["end"] + later["start"]) / 2
    return lines


def _continued_by(passage: pd.Series, performances: list[_Performance]) -> list[_Performance]:
    """Return the performances that a passage joins together. They are all of one work."""
    continued = [
        performance
        for performance in performances
        if performance.is_continued_by(passage) and not _is_interrupted(performance, passage, performances)
    ]
    # The passage may have run into a neighbouring work, so a performance of its own candidate comes first.
    continued.sort(key=lambda performance: passage["candidate"] not in performance.versions)
    return [performance for performance in continued if performance.versions & continued[0].versions]


def _is_interrupted(performance: _Performance, passage: pd.Series, performances: list[_Performance]) -> bool:
    """Tell whether another work is played between a performance and a passage."""
    gap_start = min(passage["end"], performance.end)
    gap_end = max(passage["start"], performance.start)
    return gap_end > gap_start and any(
        not other.is_continued_by(passage) and other.overlap(gap_start, gap_end) > _OCCUPIED_SHARE
        for other in performances
    )


def _strongest(passages: pd.DataFrame) -> pd.Series:
    return passages.iloc[passages["log_ratio"].argmax()]
