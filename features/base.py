"""The protocol of a modality. Built-in modalities and a user's plug in alike.

A modality turns tracks into arrays, and arrays into scorers. A scorer compares pairs of tracks, given by their row
numbers, and may also propose neighbours. More is always more alike, and NaN means "cannot tell".
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from coverfuse.features.arrays import Arrays, Representation
from coverfuse.features.collection import Collection, Request
from coverfuse.features.passages import Passage
from coverfuse.features.resources import Model


@dataclass(frozen=True)
class Feature:
    """One column of scores.

    Attributes:
        name: The column is called ``modality.name``.
        weight: Its weight in the modality's summary, which is a weighted mean of z-scores.
        typical: The mean and standard deviation of non-covers' scores. Without them, a score means something only
            beside those of other tracks.
        cost: A "slow" feature is computed, in a large catalogue, only for the pairs that the others rank highest.
            A "costly" one is limited to those pairs in any catalogue, and it must have ``typical`` values.

    Example:
        >>> coverfuse.Feature("cosine", weight=2, typical=(0.1, 0.05))
    """

    name: str
    weight: float = 1.0
    typical: tuple[float, float] | None = None
    cost: Literal["quick", "slow", "costly"] = "quick"


class Scorer(ABC):
    """Scores pairs of tracks on one or more features. ``coverfuse.features.scorers`` has ready ones.

    Attributes:
        features: The columns of its scores.
        present: For each track, whether it can be compared. ``score`` is never given any other track.
        symmetric: Whether swapping query and candidate leaves the scores as they are.
        reach: How many neighbours it proposes, relative to other scorers.
        amounts: For each track, how much there is to compare, such as its number of words.

    Example:
        >>> class SameYear(coverfuse.Scorer):
        ...     features = (coverfuse.Feature("same"),)
        ...     def __init__(self, years):
        ...         self.years, self.present = years, ~np.isnan(years)
        ...     def score(self, queries, candidates):
        ...         return (self.years[queries] == self.years[candidates])[:, None]
    """

    features: tuple[Feature, ...]
    present: np.ndarray
    symmetric = True
    reach = 1.0
    amounts: np.ndarray | None = None

    @abstractmethod
    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Score each of the ``queries`` against the track at the same position in ``candidates``.

        The result has the shape (pairs, features). Several threads may call this at once.
        """

    def search(self, queries: np.ndarray) -> np.ndarray | None:
        """Return a quick similarity to propose neighbours by, as (``queries``, all tracks); None if there is none."""
        return None

    def search_arrays(self, rows: np.ndarray) -> Arrays:
        """Return what an index should keep of these ``rows``, so that ``search_saved`` need not read their tracks."""
        return {}

    def search_saved(self, queries: np.ndarray, saved: Arrays, size: int, count: int) -> np.ndarray:
        """Do the ``search`` for ``queries`` among ``size`` tracks, by the arrays ``saved`` from ``search_arrays``.

        All but the nearest ``count`` tracks of each query may be NaN.
        """
        raise NotImplementedError

    def chance(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray | None:
        """Return, for each pair of ``queries`` and ``candidates``, a figure that grows with what non-covers score.

        It may tell, for example, how alike their languages are. The built-in features' nulls are fitted on it and
        on ``amounts``.
        """
        return None

    def path_extents(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray | None:
        """Tell how far each pair's path runs, if the score is that of a path. The ranker's ``@coverage`` uses this.

        The shape is (pairs, 2, 2): the start and the end, as shares of each of ``queries`` and ``candidates``.
        """
        return None

    def align(self, query: int, candidate: int, most: int) -> list[Passage]:
        """Find where a ``query`` and a ``candidate`` match: at ``most`` so many passages, the best first.

        ``compare``, ``scan``, ``match_seconds``, the pages and the best part of a long recording all go by this.
        """
        return []

    def tempo(self, query: int, candidate: int, passage: Passage) -> float:
        """Return the tempo of the ``candidate`` over that of the ``query``, in a ``passage`` from ``align``; or NaN."""
        return np.nan

    def duplicates(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray | None:
        """Tell whether each pair of ``queries`` and ``candidates`` is one recording; None if the scorer cannot."""
        return None


class Modality(ABC):
    """A kind of evidence. Only ``name`` and ``scorers`` are required; docs/own-modality.md has whole examples.

    Attributes:
        name: Its features' columns are called ``name.feature``.
        columns: The tracks' columns that it works from. A track needs one of them; by default, none.
        features: Every feature that its scorers may have. Rankers and indexes record them.
        version: Raise it when its arrays or scores change their meaning. Older rankers and indexes are then refused.
        oldest_version: The oldest version that is accepted all the same. Rankers of that version or a later one still
            work, and ``upgrade`` converts the arrays of such indexes.
        add_ons: The roles in ``models`` that bring features of their own.
        hears_any_sound: Whether a track in which it finds nothing is silent, and so a cover of nothing.

    Example:
        >>> class Year(coverfuse.Modality):
        ...     name, columns = "year", ("year",)
        ...     def scorers(self, collection):
        ...         return [SameYear(collection.tracks["year"].to_numpy(float))]
    """

    name: str
    columns: tuple[str, ...] = ()
    features: tuple[Feature, ...] = ()
    version = 1
    oldest_version: int | None = None
    add_ons: tuple[str, ...] = ()
    hears_any_sound = False

    def models(self, collection: Collection) -> dict[str, Model]:
        """Return, by role, the models that this ``collection`` needs. A ranker or index made with others is refused."""
        return {}

    def requests(self, collection: Collection) -> list[Request]:
        """List what to extract from the files of the ``collection``."""
        return []

    def represent(self, collection: Collection) -> Representation:
        """Make each track's arrays, which an index keeps. By default, they are what the requests gave.

        They may depend on the other tracks of the ``collection`` only through its ``statistics``.
        """
        return collection.arrays

    @abstractmethod
    def scorers(self, collection: Collection) -> list[Scorer]:
        """Make the scorers that compare the tracks of the ``collection``, by their arrays or by their table."""

    def upgrade(self, collection: Collection, version: int) -> Representation:
        """Convert the arrays of a ``collection`` that an index saved at this ``version``. No file is read."""
        return collection.arrays

    def seconds(self, collection: Collection) -> np.ndarray:
        """Return the length of each track of the ``collection`` whose arrays it can ``cut``, and 0 for the others."""
        return np.zeros(len(collection))

    def cut(self, collection: Collection, spans: Sequence[tuple[int, float, float]]) -> Representation:
        """Return the arrays of some ``spans`` of the ``collection``. A span is a row, a start and an end in seconds.

        ``scan`` uses the modalities that have this.
        """
        raise NotImplementedError

    def as_text(self, collection: Collection) -> list[str] | None:
        """Return the arrays of the ``collection`` as text, if they are something that a person can read."""
        return None
