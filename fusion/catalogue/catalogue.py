"""The tracks that a pipeline searches: an index's, and after them those that were just extracted.

Ranking a table is the case of an empty index. Querying an index is the case of a few extracted tracks.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from coverfuse.catalogue.index import Index
from coverfuse.catalogue.search import Search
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
    is_candidate: np.ndarray  # for each track
    skipped: dict[int, str]  # by position, why a file could not be read
    given: Pairs | None = None  # the pairs to score, if another system listed them
    against_cohort: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)  # by feature and row, once scored

    @classmethod
    def nothing(cls) -> "Extracted":
        return cls(pd.DataFrame(columns=["id"], dtype="str"), {}, np.zeros(0, bool), {})

    def queries(self) -> np.ndarray:
        """Return the positions of the tracks that are queries."""
        return np.flatnonzero(is_query(self.tracks)) if self.given is None else np.unique(self.given.queries)


@dataclass(frozen=True)
class View:
    """The scorers of some of a catalogue's ``rows``, which are in order. They know a track by its position in those."""

    rows: np.ndarray
    scorers: dict[str, list[Scorer]]  # by modality or outside system
    seconds: np.ndarray  # each track's length; 0 if it is not known

    def positions(self, rows: np.ndarray) -> np.ndarray:
        has_every_row = len(self.rows) and self.rows[-1] == len(self.rows) - 1
        return rows if has_every_row else self.rows.searchsorted(rows)

    def named_scorers(self) -> dict[str, Scorer]:
        """Return each scorer under the column of its first feature."""
        return {
            feature_column(modality, scorer.features[0].name): scorer
            for modality, scorers in self.scorers.items()
            for scorer in scorers
        }


class Catalogue:
    """Tracks that are ready to be compared, each known by its row. It never changes, so threads may share it.

    ``Pipeline.open`` and ``Pipeline.extract`` make one.

    Attributes:
        ids: Each row's id.
        is_candidate: For each row, whether it may be listed for a query. ``offered`` is another name for it.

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
        self.index = index
        self.extracted = extracted
        self.modalities = modalities
        self.resources = resources
        self.systems = systems  # they know only the extracted tracks
        self.indexed = index.segments.size  # the number of rows that are the index's
        self.ids = pd.concat([index.segments.ids, extracted.tracks["id"]], ignore_index=True)
        self.is_candidate = self.offered = np.append(index.segments.live, extracted.is_candidate)
        self.resident = self._new_view(np.arange(self.indexed, len(self)))  # of the extracted tracks

    def __len__(self) -> int:
        return len(self.ids)

    def tracks(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the table of these ``rows``, which are in order."""
        indexed_rows, positions = self._split(rows)
        indexed = [self.index.segments.tracks(indexed_rows)] if len(indexed_rows) else []
        return pd.concat([*indexed, self.extracted.tracks.iloc[positions]], ignore_index=True)

    def collection(self, modality: str, rows: np.ndarray, tracks: pd.DataFrame | None = None) -> Collection:
        """Return these ``rows``, which are in order, as a ``modality`` sees them: its arrays, and their ``tracks``."""
        if tracks is None:
            tracks = pd.DataFrame(index=range(len(rows)))
        indexed_rows, positions = self._split(rows)
        extracted = self.extracted.arrays.get(modality, {})
        indexed_columns = [split_column(column) for column in self.index.segments.columns() if not is_derived(column)]
        indexed_names = [name for owner, name in indexed_columns if owner == modality]
        arrays = {}
        for name in dict.fromkeys([*extracted, *indexed_names]):
            of_extracted = [extracted[name][position] if name in extracted else None for position in positions.tolist()]
            arrays[name] = self.index.segments.take(feature_column(modality, name), indexed_rows) + of_extracted
        statistics = Statistics(np.zeros(len(rows), bool), dict(self.index.statistics))
        return Collection(tracks.drop(columns=list(HIDDEN), errors="ignore"), self.resources, statistics, arrays)

    def view(self, rows: np.ndarray) -> View:
        """Return the scorers of at least these ``rows``."""
        rows = np.unique(rows)
        return self._new_view(rows) if len(rows) and rows[0] < self.indexed else self.resident

    def cohort_scores(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """Return the scores of these ``rows`` against the cohort by a feature's ``column``, where they are known."""
        indexed_rows, positions = self._split(rows)
        saved = self.index.segments.take(derived_column(column, COHORT), indexed_rows)
        by_row = self.extracted.against_cohort.get(column, {})
        return [*saved, *map(by_row.get, (self.indexed + positions).tolist())]

    def usable(self) -> np.ndarray:
        """Tell, for each row, whether its files could be read."""
        usable = np.ones(len(self), bool)
        usable[[self.indexed + position for position in self.extracted.skipped]] = False
        return usable

    def neighbours(self, queries: np.ndarray, k: int) -> Pairs | None:
        """Pair each of the ``queries`` with its ``k`` nearest candidates by every scorer; None if none can search."""
        view = self.view(np.concatenate([queries, self.resident.rows]))
        is_searched = self.is_candidate & self.usable()
        proposals = []
        for name, scorer in view.named_scorers().items():
            pairs = self._nearest(view, name, queries, round(k * scorer.reach), is_searched)
            if pairs is not None:
                proposals.append(pairs)
        return Pairs.union(proposals) if proposals else None

    def _new_view(self, rows: np.ndarray) -> View:
        if not len(rows):
            return View(rows, {}, np.zeros(0))
        tracks = self.tracks(rows)
        by_name = {}
        seconds = np.zeros(len(rows))
        for modality in self.modalities:
            collection = self.collection(modality.name, rows, tracks)
            by_name[modality.name] = modality.scorers(collection)
            seconds = np.maximum(seconds, modality.seconds(collection))
        is_silent = self._is_silent(tracks, by_name)
        if is_silent.any():
            for scorer in itertools.chain(*by_name.values()):
                scorer.present = scorer.present & ~is_silent
        by_name |= {system.name: [system] for system in self.systems}
        in_use = {name: [scorer for scorer in scorers if scorer.present.any()] for name, scorers in by_name.items()}
        return View(rows, {name: scorers for name, scorers in in_use.items() if scorers}, seconds)

    def _is_silent(self, tracks: pd.DataFrame, scorers: dict[str, list[Scorer]]) -> np.ndarray:
        """Tell which recordings have nothing to be heard. Whatever they are called, they are covers of nothing."""
        was_listened_to = np.zeros(len(tracks), bool)
        was_heard = np.zeros(len(tracks), bool)
        for modality in self.modalities:
            if modality.hears_any_sound:
                was_listened_to |= has_any(tracks, modality.columns)
            if set(modality.columns) & set(FILES):
                for scorer in scorers[modality.name]:
                    was_heard |= scorer.present
        return was_listened_to & ~was_heard

    def _split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split sorted rows into the index's rows, and positions among the extracted tracks."""
        indexed_rows, extracted_rows = np.split(rows, [rows.searchsorted(self.indexed)])
        return indexed_rows, extracted_rows - self.indexed

    def _nearest(self, view: View, name: str, queries: np.ndarray, count: int, is_searched: np.ndarray) -> Pairs | None:
        """Pair each query with its ``count`` nearest rows by one scorer; None if that cannot search."""
        scorer = view.named_scorers()[name]
        if isinstance(scorer, Lists):
            listed = scorer.listed
            return listed[np.isin(listed.queries, queries) & self.is_candidate[listed.candidates]]
        queries = queries[scorer.present[view.positions(queries)]]
        first_query = view.positions(queries[:1])
        if not count or (len(queries) and scorer.search(first_query) is None):
            return None
        if len(view.rows) < len(self) and not scorer.search_arrays(first_query):
            view = self.view(np.arange(len(self)))  # the index keeps nothing for it, so it must see every track
        jobs = self.resources.settings.jobs
        return Search(self.index, name, view.named_scorers()[name], view.rows, is_searched, jobs).nearest(
            queries, count
        )
