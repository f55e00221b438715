"""The stages of a search, in order. This is the place to start reading.

tracks ─extract─▶ catalogue ─shortlist─▶ pairs ─score─▶ features ─fuse─▶ run ─▶ groups, timelines, reports
"""

import functools
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from coverfuse.answers import grouping
from coverfuse.catalogue.catalogue import Catalogue, Extracted
from coverfuse.catalogue.index import Index
from coverfuse.data.direction import orient_systems
from coverfuse.data.identity import identified, with_sources
from coverfuse.data.inputs import Inputs, read_inputs
from coverfuse.data.manifest import Manifest
from coverfuse.data.outside import choose_comparisons
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import seen_by_scores
from coverfuse.data.queries import is_candidate, is_query, read_queries
from coverfuse.errors import InputError, some
from coverfuse.features.arrays import Representation
from coverfuse.features.resources import Resources
from coverfuse.indexing.building import index_in_memory
from coverfuse.indexing.columns import reads_files
from coverfuse.indexing.opening import up_to_date
from coverfuse.io.index_folder import is_index
from coverfuse.io.schema import FILES, UNREADABLE
from coverfuse.io.tables import Source, as_path
from coverfuse.io.tracks import load_tracks
from coverfuse.retrieval import cutting, extraction, fusing, rankers, runs
from coverfuse.retrieval.queries import has_other_files, indexed_rows, own_queries, refuse_unreadable, unreadable
from coverfuse.retrieval.rankers import RankerChoice
from coverfuse.retrieval.requests import report_skipped
from coverfuse.retrieval.runs import Listing, Top
from coverfuse.retrieval.scoring import Scoring, features_in
from coverfuse.retrieval.selection import Selection, model_options, select, select_indexed, with_models_of
from coverfuse.retrieval.shortlist import DEPTH, check_pair_limit, depth_for, is_large, shortlist
from coverfuse.runtime.config import Config, config_from
from coverfuse.runtime.store import Store
from coverfuse.runtime.workers import resources_for

if TYPE_CHECKING:
    from coverfuse.ranking.ranker import Ranker

_PAIRS_AT_ONCE = 500_000
_LARGEST_INDEX_READ_WHOLE = 10_000  # tracks. A larger index is read for a few queries at a time.
_QUERIES_AT_ONCE = 16
log = logging.getLogger(__name__)


class Pipeline:
    """Finds covers. Make one, ``open`` a catalogue, and ``rank`` from any number of threads.

    Its models are found once, and loaded when they are first needed. The stages are ``extract``, ``shortlist``,
    ``score`` and ``fuse``, which know tracks by their row. ``rank``, ``scan`` and ``group`` run them in order.

    Args:
        config: The options. Default: ``Config()``.
        ranker: A ``Ranker``, its folder, or "untrained" for training-free fusion. Default: the bundled one.

    Example:
        >>> pipeline = coverfuse.Pipeline(coverfuse.Config(modalities="audio,phonemes"))
        >>> catalogue = pipeline.open("demo/tracks.csv")
        >>> run = pipeline.rank(catalogue, "demo/audio/00.flac", top=3)
    """

    def __init__(self, config: Config | None = None, ranker: RankerChoice = None):
        self.config = config or Config()
        self.resources = resources_for(self.config)
        self._uses_default_ranker = ranker is None
        self._users_ranker = rankers.load_ranker(ranker)
        # Unless the user names the modalities, their ranker does.
        self._rankers_modalities = list(self._users_ranker.fusion_.weights) if self._users_ranker else None

    def open(self, tracks: Source, *, in_time: bool = False) -> Catalogue:
        """Open a catalogue for many queries: an index's folder, or any other ``tracks``, which are indexed in memory.

        With ``in_time``, only the modalities that ``scan`` uses are prepared.
        """
        folder = as_path(tracks)
        if folder and is_index(folder):
            catalogue = self._open_folder(folder, self.config)
        else:
            catalogue = self._index_in_memory(load_tracks(tracks, columns=self.config.columns), in_time)
        self._check_ranker(Selection(list(catalogue.modalities), []), catalogue.index.manifest)
        return catalogue

    def extract(self, tracks: Source | Inputs, *, depth: int | None = DEPTH, strict: bool = False) -> Catalogue:
        """Make a catalogue for one job. Unlike ``open``, this prepares nothing that the job may not need.

        Args:
            tracks: Any tracks. Their rows in the catalogue are shuffled, so that no tie follows the labels.
            depth: Of the shortlists that are to come.
            strict: Whether a file that cannot be read is an error, and not a warning.
        """
        inputs = tracks if isinstance(tracks, Inputs) else read_inputs(self.config, tracks)
        ranker = self._users_ranker
        choose_comparisons(inputs.systems, self.config.compare_by, ranker.comparisons_ if ranker else {})
        orient_systems(inputs.systems, inputs.labels, self.config, ranker.signs_ if ranker else {})
        selection, resources, indexed_arrays = self._select(inputs)

        table = inputs.tracks
        queries = np.flatnonzero(is_query(table))
        candidate_count = int(is_candidate(table).sum())
        given = inputs.pairs
        if given is None:
            check_pair_limit(len(queries), candidate_count, depth)
        if inputs.proposers:
            proposing = extraction.of_systems_alone(table, inputs.proposers, self.resources)
            given = proposing.neighbours(queries, depth or len(table))

        large = depth is not None and given is None and is_large(candidate_count)
        index = extraction.new_index(table, selection.modalities, resources, large=large)
        self._check_ranker(selection, index.manifest)  # before the long wait
        catalogue = extraction.extract(index, table, selection, resources, given=given, kept=indexed_arrays)
        report_skipped(catalogue.extracted.skipped, strict=strict)
        return catalogue

    def shortlist(self, catalogue: Catalogue, queries: np.ndarray, depth: int | None = DEPTH) -> Pairs:
        """Choose the pairs worth scoring for these rows (``queries``) of the ``catalogue``.

        In a large one, each scorer proposes ``depth`` neighbours; None lists every pair. If another system's lists
        came with the tracks, the pairs are those.
        """
        return shortlist(catalogue, queries, depth)

    def score(self, catalogue: Catalogue, pairs: Pairs, *, for_ranker: bool = True) -> Iterator[pd.DataFrame]:
        """Yield candidates tables for ``pairs`` of the ``catalogue`` that are sorted by query, some lists at a time.

        ``for_ranker`` adds the inputs that training-free fusion does not read, such as covers of covers.
        """
        return self._score(catalogue, pairs, for_ranker=for_ranker, with_parts=True)

    def fuse(
        self,
        catalogue: Catalogue,
        table: pd.DataFrame,
        *,
        top: Top = "all",
        precision: float | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Give the pairs of a candidates table their ``score``, ``rank`` and ``probability``, by the ranker.

        Args:
            catalogue: The one that the table's rows belong to.
            table: From ``score``.
            top: How many candidates to keep for each query, or "all".
            precision: Keep only the pairs that are sure enough for this precision.
            explain: Add each modality's share of the score.
        """
        return fusing.fuse(catalogue, table, self._ranker_for(catalogue), Listing.parse(top, precision, explain))

    def rank(
        self,
        catalogue: Catalogue,
        queries: Source | None = None,
        *,
        top: Top = 100,
        precision: float | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return the run of some queries in a catalogue, as ``coverfuse.rank`` does.

        Args:
            catalogue: From ``open`` or ``extract``.
            queries: Any tracks, or a table of the catalogue's ids. Default: its own tracks.
            top: How many candidates to keep for each query, or "all".
            precision: Keep only the pairs that are sure enough for this precision.
            explain: Add each modality's share of the score.
        """
        listing = Listing.parse(top, precision, explain)
        if queries is None:
            query_rows = own_queries(catalogue)
        else:
            catalogue, query_rows = self._add_queries(catalogue, read_queries(queries, self.config.columns))
        causes = unreadable(catalogue, query_rows)
        if not catalogue.systems:  # else their scores still rank a query that we cannot read
            refuse_unreadable(causes, len(query_rows))

        run = self._run(catalogue, query_rows, listing)
        if run is None:
            skipped = "".join(f"; {cause}" for cause in list(catalogue.extracted.skipped.values())[:1])
            raise InputError(f"ranking needs a query and at least one other track to compare it with{skipped}")
        if precision:
            _log_unmatched(catalogue, query_rows, run)
        run = runs.with_ids(run, catalogue, query_rows)
        run.attrs[UNREADABLE] = causes
        return run

    def scan(self, catalogue: Catalogue, recordings: Source) -> pd.DataFrame:
        """Find the works of an opened ``catalogue`` in some ``recordings``, as ``coverfuse.scan`` does."""
        if len(catalogue.extracted.tracks):
            raise InputError("only a catalogue from `open` can be scanned against")
        from coverfuse.answers.scanning import scan

        return scan(catalogue, read_queries(recordings, self.config.columns), self._window_log_ratios)

    def group(self, catalogue: Catalogue) -> pd.DataFrame:
        """Sort the tracks of a ``catalogue`` into works, as ``coverfuse.group`` does."""
        rows = own_queries(catalogue)
        causes = unreadable(catalogue, rows)
        refuse_unreadable(causes, len(rows))
        run = self._run(catalogue, rows, Listing(DEPTH, grouping.MIN_PROBABILITY))
        groups = grouping.find_groups(catalogue, run, rows)
        groups.attrs[UNREADABLE] = causes
        return groups

    def _run(self, catalogue: Catalogue, queries: np.ndarray, listing: Listing) -> pd.DataFrame | None:
        """Shortlist, score and fuse. The run has rows for ids, and is None if there is no pair."""
        queries = np.unique(queries)
        ranker = self._ranker_for(catalogue)
        if self._uses_default_ranker and not ranker and not fusing.lone_system(catalogue):
            unknown = ", ".join(rankers.unknown_to_default(catalogue))
            log.info("using training-free fusion, as the default ranker does not know %s", unknown)
        depth = depth_for(listing.top)
        if catalogue.extracted.given is None:
            check_pair_limit(len(queries), int(catalogue.is_candidate.sum()), depth)

        trained_on = ranker.trained_on_ if ranker else {}
        batches = []
        rows_trained_on = []
        step = _QUERIES_AT_ONCE if catalogue.indexed > _LARGEST_INDEX_READ_WHOLE else max(1, len(queries))
        for start in range(0, len(queries), step):
            pairs = self.shortlist(catalogue, queries[start : start + step], depth)
            for table in self.score(catalogue, pairs, for_ranker=ranker is not None):
                batches.append(self.fuse(catalogue, table, **listing.as_options()))
                rows_trained_on.append(seen_by_scores(table, catalogue.ids, trained_on))
        if not batches:
            return None
        run = pd.concat(batches, ignore_index=True)
        seen = runs.seen_queries(catalogue, queries, trained_on, np.concatenate(rows_trained_on))
        run.insert(5, "seen_in_training", seen[run["query"]])
        return run

    def _score(
        self, catalogue: Catalogue, pairs: Pairs, *, for_ranker: bool, with_parts: bool
    ) -> Iterator[pd.DataFrame]:
        if not len(pairs):
            return
        view = catalogue.view(np.append(pairs.rows(), catalogue.index.basis.cohort))
        if not view.scorers:
            raise InputError(f"no track has anything to compare by in {', '.join(catalogue.index.basis.modalities)}")
        ranker = self._ranker_for(catalogue)
        manifest = replace(catalogue.index.manifest, features=features_in(catalogue, view))
        scoring = Scoring(catalogue, view, pairs.rows(), ranker.manifest_.saved_features(manifest) if ranker else {})
        for batch in pairs.batches(_PAIRS_AT_ONCE):
            yield scoring.table(batch, for_ranker=for_ranker, with_parts=with_parts)

    def _window_log_ratios(self, catalogue: Catalogue, pairs: Pairs) -> np.ndarray:
        """Score and fuse pairs whose queries are a scan's windows. A scan looks for a candidate's part by itself."""
        ranker = self._ranker_for(catalogue)
        tables = self._score(catalogue, pairs, for_ranker=ranker is not None, with_parts=False)
        return np.concatenate([fusing.log_ratios_of(table, ranker) for table in tables])

    def _ranker_for(self, catalogue: Catalogue) -> "Ranker | None":
        """Return the ranker to use, or None for training-free fusion."""
        if not self._uses_default_ranker:
            return self._users_ranker
        return None if rankers.unknown_to_default(catalogue) else rankers.default_ranker()

    def _check_ranker(self, selection: Selection, manifest: Manifest) -> None:
        if self._users_ranker:
            is_chosen = self.config.modalities is not None
            rankers.check_fit(self._users_ranker, selection, manifest, chosen_by_user=is_chosen)

    def _add_queries(self, catalogue: Catalogue, queries: pd.DataFrame) -> tuple[Catalogue, np.ndarray]:
        """Extract the queries that are not the catalogue's tracks. Return a catalogue with them all, and their rows."""
        if len(catalogue.extracted.tracks):
            raise InputError("only a catalogue from `open` takes new queries")
        rows = indexed_rows(catalogue, queries)
        is_new = rows < 0
        if not is_new.any():
            return catalogue, rows
        new_queries = queries[is_new].assign(role="query")
        selection = Selection(list(catalogue.modalities), [])
        index = extraction.admit(catalogue.index, "the index", new_queries, catalogue.modalities, catalogue.resources)
        self._check_ranker(selection, index.manifest)
        catalogue = extraction.extract(index, new_queries, selection, catalogue.resources)
        report_skipped(catalogue.extracted.skipped)
        rows[is_new] = catalogue.indexed + np.arange(len(new_queries))
        return catalogue, rows

    def _open_folder(self, folder: Path, config: Config) -> Catalogue:
        index, source = Index.open(folder, self.resources.cache), str(folder)
        modalities = select_indexed(index, source, config, self._rankers_modalities)
        resources = with_models_of(index, source, config, self.resources)
        index = up_to_date(index, source, modalities, resources, Store(config.store))
        return Catalogue(index, Extracted.nothing(), modalities, resources)

    def _index_in_memory(self, tracks: pd.DataFrame, in_time: bool) -> Catalogue:
        if self.config.scores:
            raise InputError("outside scores cannot be indexed: use `rank` or `rerank` with them")
        modalities = select(tracks, [], self.config, self._rankers_modalities).modalities
        if in_time:
            modalities = cutting.cuttable(modalities) or modalities
        index = index_in_memory(tracks, modalities, self.resources, model_options(self.config))
        return Catalogue(index, Extracted.nothing(), modalities, self.resources)

    def _select(self, inputs: Inputs) -> tuple[Selection, Resources, dict[str, Representation]]:
        """Choose the modalities and the models, and return them with the arrays that need not be extracted.

        If the tracks are an index's, and any of their files is gone or changed, the index's models and arrays are used.
        """
        choose = functools.partial(
            select, systems=inputs.systems, config=self.config, trained_on=self._rankers_modalities
        )
        if inputs.index is None:
            return choose(inputs.tracks), self.resources, {}
        indexed_tracks = Index.open(inputs.index, self.resources.cache).segments.tracks()
        if _has_all_files(indexed_tracks, self.resources):
            return choose(inputs.tracks), self.resources, {}
        selection = choose(with_sources(indexed_tracks))
        if not selection.modalities:
            return selection, self.resources, {}
        config = config_from(vars(self.config) | {"scores": None, "modalities": selection.modalities})
        indexed = self._open_folder(inputs.index, config)
        row_by_id = pd.Series(np.flatnonzero(indexed.is_candidate), indexed.ids[indexed.is_candidate])
        from_files = [modality.name for modality in selection.modalities if reads_files(modality)]
        arrays = extraction.carry(indexed, row_by_id[inputs.tracks["id"]].to_numpy(), from_files)
        return selection, indexed.resources, arrays


def _has_all_files(indexed: pd.DataFrame, resources: Resources) -> bool:
    """Tell whether an index's tracks have files, and all of those are still what was indexed."""
    sources = indexed.filter(FILES)
    files = sources.stack().dropna()
    if files.empty or not all(Path(file).exists() for file in files):
        return False
    return not has_other_files(identified(sources, resources.cache), indexed).any()


def _log_unmatched(catalogue: Catalogue, queries: np.ndarray, run: pd.DataFrame) -> None:
    """Name the queries that were read, and have no pair in the run."""
    readable = queries[catalogue.usable()[queries]]
    unmatched = readable[~np.isin(readable, run["query"])]
    if len(unmatched):
        log.info("none found for %d of %d queries: %s", len(unmatched), len(readable), some(catalogue.ids[unmatched]))
