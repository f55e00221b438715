"""The protocol of a modality. Ours and a user's own plug in alike.

A modality turns a collection into scorers. A scorer compares pairs of tracks, given by their row numbers,
and may also propose neighbours. More is always more alike, and NaN means "cannot tell".
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverfuse.features.collection import Collection, Representation, Request

CLIP_SECONDS = 75  # a shorter query is told where it matched


@dataclass(frozen=True)
class Feature:
    """One column of scores."""

    name: str
    weight: float = 1.0  # its say in the modality's training-free summary
    typical: tuple[float, float] | None = None  # mean and deviation of non-covers in a collection of a few tracks


class Scorer(ABC):
    """Scores pairs of tracks on one or more features."""

    features: tuple[Feature, ...]
    present: np.ndarray  # for each track, whether it can be compared; others are never asked about
    symmetric = True  # whether swapping query and candidate leaves the scores as they are
    clips: np.ndarray | None = None  # if it can ``locate``: for each track, whether it is a short clip
    slow = False  # whether, in a large catalogue, to score only the pairs that the other features rank highest
    costly = False  # whether to do so always, and to take its context from its typical values
    reach = 1.0  # how many neighbours it proposes, relative to other scorers

    @abstractmethod
    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Scores of shape (pairs, features). May be called from several threads at once."""

    def search(self, queries: np.ndarray) -> np.ndarray | None:
        """A quick (queries, all tracks) similarity to propose neighbours by, if there is one."""
        return None

    def locate(self, query: int, candidate: int) -> float:
        """The second of the candidate at which the query's start lines up, or NaN."""
        return np.nan

    def illustrate(self, query: int, candidate: int) -> dict[str, Any]:
        """For the report: an ``alignment`` matrix of cosines, or two passages of ``phones``."""
        return {}


class Modality(ABC):
    """A kind of evidence. Its features' columns are named ``name.feature``."""

    name: str

    def requests(self, collection: Collection) -> list[Request]:
        """What to extract from the tracks' files. The results arrive in ``collection.extracted``."""
        return []

    def as_text(self, collection: Collection) -> list[str] | None:
        """Each track's representation, if it is something that a person can read."""
        return None

    @abstractmethod
    def scorers(self, collection: Collection) -> list[Scorer]:
        """Represent every track, and return what compares them."""


class Indexable(Modality):
    """A modality that compares tracks by their arrays alone, which an index can therefore keep."""

    @abstractmethod
    def represent(self, collection: Collection) -> Representation:
        """Each track's arrays, which may depend on other tracks only through ``collection.statistics``."""

    @abstractmethod
    def compare(self, tracks: Representation, collection: Collection) -> list[Scorer]:
        """The scorers of these arrays. The collection is there for its models."""

    def represented(self, collection: Collection) -> Representation:
        """``represent``, unless the collection has the result already."""
        if self.name not in collection.representations:
            collection.representations[self.name] = self.represent(collection)
        return collection.representations[self.name]

    def scorers(self, collection: Collection) -> list[Scorer]:
        return self.compare(self.represented(collection), collection)
