"""The tracks that a pipeline searches: an index's, and after them those that were just extracted.

Ranking a table is the case of an empty index. Querying an index is the case of a few extracted tracks.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from coverfuse.catalogue.index import Index
from coverfuse.catalogue.search import nearest
from coverfuse.data.pairs import Pairs
from coverfuse.data.queries import is_query
from coverfuse.data.systems import Lists, System
from coverfuse.features.arrays import Representation
from coverfuse.features.bags import Statistics
from coverfuse.features.base import Modality, Scorer
from coverfuse.features.collection import Collection, has_any
from coverfuse.features.resources import Resources
from coverfuse.io.schema import COHORT, FILES, HIDDEN, derived_column, feature_column, is_derived, split_column


@dataclass(frozen=True)
class Extracted:
    """Tracks as they come from extraction."""

    tracks: pd.DataFrame
    arrays: dict[str, Representation]  # by modality
    offered: np.ndarray  # for each track, whether it is a candidate
    skipped: dict[int, str]  # by position, why a file could not be read
    given: Pairs | None = None  # the pairs to score, if another system listed them
    against_cohort: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)  # by feature and row, once scored

    @classmethod
    def nothing(cls) -> "Extracted":
        return cls(pd.DataFrame(columns=["id"], dtype="str"), {}, np.zeros(0, bool), {})

    def queries(self) -> np.ndarray:
        return np.flatnonzero(is_query(self.tracks)) if self.given is None else np.unique(self.given.queries)


@dataclass(frozen=True)
class View:
    """The scorers of some of a catalogue's ``rows``. They know a track by its position among those."""

    rows: np.ndarray
    scorers: dict[str, list[Scorer]]  # by modality or outside system
    seconds: np.ndarray  # each track's length; 0 if it is not known

    def positions(self, rows: np.ndarray) -> np.ndarray:
        return rows if len(self.rows) and self.rows[-1] == len(self.rows) - 1 else self.rows.searchsorted(rows)

    def named_scorers(self) -> dict[str, Scorer]:
        """Each by the column of its first feature."""
        return {feature_column(name, s.features[0].name): s for name, own in self.scorers.items() for s in own}


class Catalogue:
    """Tracks that are ready to be compared, each known by its row. It never changes, so threads may share it.

    ``Pipeline.open`` and ``Pipeline.extract`` make one.

    Attributes:
        ids: Each row's id.
        offered: For each row, whether it is a candidate.

    Example:
        >>> catalogue = coverfuse.Pipeline().open("demo/tracks.csv")
        >>> catalogue.neighbours(np.array([0]), 5)
    """

    def __init__(
        self,
        index: Index,
        extracted: Extracted,
        modalities: Sequence[Modality],
        resources: Resources,
        systems: Sequence[System] = (),
    ):
        self.index, self.extracted, self.modalities, self.resources = index, extracted, modalities, resources
        self.systems = systems  # they know the extracted tracks only
        self.indexed = index.segments.size
        self.ids = pd.concat([index.segments.ids, extracted.tracks["id"]], ignore_index=True)
        self.offered = np.append(index.segments.live, extracted.offered)
        self.resident = self._gather(np.arange(self.indexed, len(self)))

    def __len__(self) -> int:
        return len(self.ids)

    def tracks(self, rows: np.ndarray) -> pd.DataFrame:
        """The table of these ``rows``, which are in order."""
        saved, new = self._split(rows)
        parts = [self.index.segments.tracks(saved)] if len(saved) else []
        return pd.concat([*parts, self.extracted.tracks.iloc[new]], ignore_index=True)

    def collection(self, modality: str, rows: np.ndarray, tracks: pd.DataFrame | None = None) -> Collection:
        """These ``rows``, which are in order, as a ``modality`` sees them: its arrays, and the table ``tracks``."""
        if tracks is None:
            tracks = pd.DataFrame(index=range(len(rows)))
        saved, new = self._split(rows)
        fresh = self.extracted.arrays.get(modality, {})
        stored = [split_column(column) for column in self.index.segments.columns() if not is_derived(column)]
        arrays = {}
        for name in dict.fromkeys([*fresh, *(name for owner, name in stored if owner == modality)]):
            added = [fresh[name][row] if name in fresh else None for row in new.tolist()]
            arrays[name] = self.index.segments.take(feature_column(modality, name), saved) + added
        statistics = Statistics(np.zeros(len(rows), bool), dict(self.index.statistics))
        return Collection(tracks.drop(columns=list(HIDDEN), errors="ignore"), self.resources, statistics, arrays)

    def view(self, rows: np.ndarray) -> View:
        """The scorers of at least these ``rows``."""
        rows = np.unique(rows)
        return self._gather(rows) if len(rows) and rows[0] < self.indexed else self.resident

    def cohort_scores(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """What is known of the scores of these ``rows`` against the cohort, by a feature's ``column``."""
        saved, known = self._split(rows)[0], self.extracted.against_cohort.get(column, {})
        fresh = map(known.get, rows[len(saved) :].tolist())
        return [*self.index.segments.take(derived_column(column, COHORT), saved), *fresh]

    def usable(self) -> np.ndarray:
        """For each row, whether its files could be read."""
        usable = np.ones(len(self), bool)
        usable[[self.indexed + position for position in self.extracted.skipped]] = False
        return usable

    def neighbours(self, queries: np.ndarray, k: int) -> Pairs | None:
        """Each of the ``queries`` with its ``k`` nearest candidates by every scorer; None if none can search."""
        view = self.view(np.concatenate([queries, self.resident.rows]))
        scorers, offered = view.named_scorers(), self.offered & self.usable()
        found = [
            self._nearest(view, name, queries, round(k * scorer.reach), offered) for name, scorer in scorers.items()
        ]
        proposals = [pairs for pairs in found if pairs is not None]
        return Pairs.union(proposals) if proposals else None

    def _gather(self, rows: np.ndarray) -> View:
        if not len(rows):
            return View(rows, {}, np.zeros(0))
        tracks = self.tracks(rows)
        collections = [(modality, self.collection(modality.name, rows, tracks)) for modality in self.modalities]
        found = {modality.name: modality.scorers(own) for modality, own in collections}
        seconds = np.max([np.zeros(len(rows)), *(modality.seconds(own) for modality, own in collections)], axis=0)
        silent = self._silent(tracks, found)
        for scorer in itertools.chain(*found.values()) if silent.any() else ():
            scorer.present = scorer.present & ~silent
        found |= {system.name: [system] for system in self.systems}
        present = {name: [scorer for scorer in scorers if scorer.present.any()] for name, scorers in found.items()}
        return View(rows, {name: scorers for name, scorers in present.items() if scorers}, seconds)

    def _silent(self, tracks: pd.DataFrame, scorers: dict[str, list[Scorer]]) -> np.ndarray:
        """The recordings in which nothing is to be heard. Whatever they are called, they are covers of nothing."""
        listened = tuple(
            column for modality in self.modalities if modality.hears_any_sound for column in modality.columns
        )
        hearing = [modality.name for modality in self.modalities if set(modality.columns) & set(FILES)]
        heard = [scorer.present for name in hearing for scorer in scorers[name]]
        return has_any(tracks, listened) & ~np.any([np.zeros(len(tracks), bool), *heard], axis=0)

    def _split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index's rows, and the positions among the extracted tracks."""
        saved, new = np.split(rows, [rows.searchsorted(self.indexed)])
        return saved, new - self.indexed

    def _nearest(self, view: View, name: str, queries: np.ndarray, count: int, offered: np.ndarray) -> Pairs | None:
        scorer = view.named_scorers()[name]
        if isinstance(scorer, Lists):
            return scorer.listed[np.isin(scorer.listed.queries, queries) & self.offered[scorer.listed.candidates]]
        queries = queries[scorer.present[view.positions(queries)]]
        if not count or (len(queries) and scorer.search(view.positions(queries[:1])) is None):
            return None
        if len(view.rows) < len(self) and not scorer.search_arrays(view.positions(queries[:1])):
            view = self.view(np.arange(len(self)))  # the index keeps nothing for it, so it must see every track
        return nearest(self, view, name, queries, count, offered)
