"""The pipeline: tracks ─extract─▶ catalogue ─shortlist─▶ pairs ─score─▶ features ─ranker─▶ run."""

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
from coverfuse.data.queries import find_queries, is_candidate, is_query, read_queries
from coverfuse.errors import InputError, some
from coverfuse.features.arrays import Representation
from coverfuse.features.resources import Resources
from coverfuse.indexing.building import index_in_memory
from coverfuse.indexing.columns import reads_files
from coverfuse.indexing.opening import up_to_date
from coverfuse.io.index_folder import is_index
from coverfuse.io.schema import FILES, FINGERPRINT
from coverfuse.io.tables import Source, as_path
from coverfuse.io.tracks import load_tracks
from coverfuse.retrieval import cutting, extraction, rankers, runs
from coverfuse.retrieval.parts import Parts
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

_BATCH_PAIRS = 500_000
_MOST_READ, _QUERIES_AT_ONCE = 10_000, 16  # a larger index is read for a few queries at a time
log = logging.getLogger(__name__)


class Pipeline:
    """Finds covers. Make one, ``open`` a catalogue, and ``rank`` from any number of threads.

    Its models are found once, and loaded when they are first needed. ``extract``, ``shortlist`` and ``score`` are
    the stages, which know tracks by their row.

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
        self._own_ranker, self._by_default = rankers.load_ranker(ranker), ranker is None
        self._usual = list(self._own_ranker.fusion_.weights) if self._own_ranker else None

    def open(self, tracks: Source, *, in_time: bool = False) -> Catalogue:
        """A catalogue for many queries: an index's folder, or any other ``tracks``, which are indexed in memory.

        With ``in_time``, only the modalities that ``scan`` uses are prepared.
        """
        if not (folder := as_path(tracks)) or not is_index(folder):
            table = load_tracks(tracks, columns=self.config.columns)
            if self.config.scores:
                raise InputError("outside scores cannot be indexed: use `rank` or `rerank` with them")
            modalities, resources = select(table, [], self.config, self._usual).modalities, self.resources
            if in_time:
                modalities = cutting.in_time(modalities) or modalities
            index = index_in_memory(table, modalities, resources, model_options(self.config))
        else:
            index, source = Index.open(folder, self.resources.cache), str(folder)
            modalities = select_indexed(index, source, self.config, self._usual)
            resources = with_models_of(index, source, self.config, self.resources)
            index = up_to_date(index, source, modalities, resources, Store(self.config.store))
        self._check_ranker(Selection(modalities, []), index.manifest)
        return Catalogue(index, Extracted.nothing(), modalities, resources)

    def extract(self, tracks: Source | Inputs, *, depth: int | None = DEPTH, strict: bool = False) -> Catalogue:
        """A catalogue for one job. Unlike ``open``, it prepares nothing that the job may not need.

        Args:
            tracks: Any tracks. Their rows in the catalogue are shuffled, so that no tie follows the labels.
            depth: Of the shortlists that are to come.
            strict: Whether a file that cannot be read is an error, and not a warning.
        """
        inputs = tracks if isinstance(tracks, Inputs) else read_inputs(self.config, tracks)
        table, given = inputs.tracks, inputs.pairs
        ranker = self._own_ranker
        choose_comparisons(inputs.systems, self.config.compare_by, ranker.comparisons_ if ranker else {})
        orient_systems(inputs.systems, inputs.labels, self.config, ranker.signs_ if ranker else {})
        selection, resources, kept = self._selected(inputs)
        candidates = int(is_candidate(table).sum())
        if given is None:
            check_pair_limit(int(is_query(table).sum()), candidates, depth)
        if inputs.proposers:
            proposing = extraction.of_systems_alone(table, inputs.proposers, self.resources)
            given = proposing.neighbours(np.flatnonzero(is_query(table)), depth or len(table))
        large = depth is not None and given is None and is_large(candidates)
        index = extraction.new_index(table, selection.modalities, resources, large=large)
        self._check_ranker(selection, index.manifest)  # before the long wait
        catalogue = extraction.extract(index, table, selection, resources, given=given, kept=kept)
        report_skipped(catalogue.extracted.skipped, strict=strict)
        return catalogue

    def shortlist(self, catalogue: Catalogue, queries: np.ndarray, depth: int | None = DEPTH) -> Pairs:
        """The pairs worth scoring for these rows (``queries``) of the ``catalogue``.

        In a large one, each scorer proposes ``depth`` neighbours; None lists every pair. If another system's lists
        came with the tracks, the pairs are those.
        """
        return shortlist(catalogue, queries, depth)

    def score(self, catalogue: Catalogue, pairs: Pairs, *, for_ranker: bool = True) -> Iterator[pd.DataFrame]:
        """Candidates tables of ``pairs`` of the ``catalogue`` that are sorted by query, a batch of lists at a time.

        ``for_ranker`` adds the inputs that training-free fusion does not read, such as covers of covers.
        """
        if not len(pairs):
            return
        view = catalogue.view(np.append(pairs.rows(), catalogue.index.basis.cohort))
        if not view.scorers:
            raise InputError(f"no track has anything to compare by in {', '.join(catalogue.index.basis.modalities)}")
        ranker = self._ranker_for(catalogue)
        now = replace(catalogue.index.manifest, features=features_in(catalogue, view))
        scoring = Scoring(catalogue, view, pairs.rows(), ranker.manifest_.applied_to(now) if ranker else {})
        for batch in pairs.batches(_BATCH_PAIRS):
            yield scoring.table(batch, for_ranker=for_ranker)

    def rank(
        self,
        catalogue: Catalogue,
        queries: Source | None = None,
        *,
        top: Top = 100,
        precision: float | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """The run of some queries in a catalogue, as ``coverfuse.rank`` returns it.

        Args:
            catalogue: From ``open`` or ``extract``.
            queries: Any tracks, or a table of the catalogue's ids. Default: its own tracks.
            top: How many candidates to keep for each query, or "all".
            precision: Keep only the pairs that are sure enough for this precision.
            explain: Add each modality's share of the score.
        """
        listing = Listing.parse(top, precision, explain)
        catalogue, asked = self._with_queries(catalogue, queries)
        run = self._run(catalogue, asked, listing)
        if run is None:
            raise InputError("ranking needs a query and at least one other track to compare it with")
        if precision and len(unanswered := asked[~np.isin(asked, run["query"])]):
            log.info(
                "none found for %d of %d queries: %s", len(unanswered), len(asked), some(catalogue.ids[unanswered])
            )
        return runs.with_ids(run, catalogue, asked)

    def scan(self, catalogue: Catalogue, recordings: Source) -> pd.DataFrame:
        """The works of an opened ``catalogue`` that some ``recordings`` hold, as ``coverfuse.scan`` returns them."""
        if len(catalogue.extracted.tracks):
            raise InputError("only a catalogue from `open` can be scanned against")
        from coverfuse.answers.scanning import scan

        return scan(catalogue, read_queries(recordings, self.config.columns), self._judge)

    def group(self, catalogue: Catalogue) -> pd.DataFrame:
        """The works among the tracks of a ``catalogue``, as ``coverfuse.group`` returns them."""
        catalogue, rows = self._with_queries(catalogue, None)
        return grouping.find_groups(catalogue, self._run(catalogue, rows, Listing(DEPTH, grouping.WEAKEST)), rows)

    def _selected(self, inputs: Inputs) -> tuple[Selection, Resources, dict[str, Representation]]:
        """If the tracks are an index's, and their files are not all there, its models and the arrays that it has."""
        files = inputs.tracks.filter(FILES).stack().dropna() if inputs.index else []
        if inputs.index is None or (len(files) and all(Path(file).exists() for file in files)):
            return select(inputs.tracks, inputs.systems, self.config, self._usual), self.resources, {}
        index = Index.open(inputs.index, self.resources.cache)
        tracks = with_sources(index.segments.tracks())
        selection = select(tracks, inputs.systems, self.config, self._usual)
        if not selection.modalities:
            return selection, self.resources, {}
        config = config_from(vars(self.config) | {"scores": None, "modalities": selection.modalities})
        indexed = Pipeline(config, rankers.UNTRAINED).open(inputs.index)
        rows = pd.Series(np.flatnonzero(indexed.offered), indexed.ids[indexed.offered])[inputs.tracks["id"]].to_numpy()
        heard = [modality.name for modality in selection.modalities if reads_files(modality)]
        return selection, indexed.resources, extraction.carry(indexed, rows, heard)

    def _run(self, catalogue: Catalogue, queries: np.ndarray, listing: Listing) -> pd.DataFrame | None:
        """With rows for ids; None if there is no pair."""
        ranker, ordered = self._ranker_for(catalogue), np.unique(queries)
        if self._by_default and not ranker and not runs.lone_system(catalogue):
            unknown = ", ".join(rankers.unknown_to_default(catalogue))
            log.info("using training-free fusion, as the default ranker does not know %s", unknown)
        parts, record = Parts(catalogue, ordered, self._judge), ranker.trained_on_ if ranker else {}
        lists, known = [], []
        for pairs in self._shortlists(catalogue, ordered, depth_for(listing.top)):
            if catalogue.extracted.given is None and len(proposed := parts.proposed(pairs.queries)):
                pairs = Pairs.union([pairs, proposed])
            for table in self.score(catalogue, pairs, for_ranker=ranker is not None):
                lists.append(runs.make_run(catalogue, table, ranker, listing, parts))
                known.append(seen_by_scores(table, catalogue.ids, record))
        if not lists:
            return None
        run = pd.concat(lists, ignore_index=True)
        seen = runs.seen_queries(catalogue, ordered, record, np.concatenate(known))
        run.insert(5, "seen_in_training", seen[run["query"]])
        return run

    def _judge(self, catalogue: Catalogue, pairs: Pairs) -> np.ndarray:
        ranker = self._ranker_for(catalogue)
        tables = self.score(catalogue, pairs, for_ranker=ranker is not None)
        return np.concatenate([runs.log_ratios_of(table, ranker) for table in tables])

    def _shortlists(self, catalogue: Catalogue, queries: np.ndarray, depth: int | None) -> Iterator[Pairs]:
        if catalogue.extracted.given is None:
            check_pair_limit(len(queries), int(catalogue.offered.sum()), depth)
        step = _QUERIES_AT_ONCE if catalogue.indexed > _MOST_READ else max(1, len(queries))
        for start in range(0, len(queries), step):
            if len(pairs := self.shortlist(catalogue, queries[start : start + step], depth)):
                yield pairs

    def _with_queries(self, catalogue: Catalogue, queries: Source | None) -> tuple[Catalogue, np.ndarray]:
        """The catalogue with the queries in it, and their rows in the user's order."""
        segments, extracted = catalogue.index.segments, catalogue.extracted.tracks
        if queries is None and len(extracted):
            rows = catalogue.extracted.queries()
            return catalogue, rows[np.argsort(extracted.index[rows])]
        if queries is None:
            return catalogue, np.flatnonzero(segments.live)
        if len(extracted):
            raise InputError("only a catalogue from `open` takes new queries")
        table = read_queries(queries, self.config.columns)
        namesakes = segments.rows_with("id", table["id"])
        indexed = segments.tracks(namesakes)
        same = pd.Index(indexed[FINGERPRINT]).get_indexer(identified(table, self.resources.cache)[FINGERPRINT])
        members = np.append(namesakes, -1)[np.maximum(same, find_queries(indexed, table))]
        new = table[members < 0].assign(role="query")
        if len(new):
            selection = Selection(list(catalogue.modalities), [])
            index = extraction.admit(catalogue.index, "the index", new, catalogue.modalities, catalogue.resources)
            self._check_ranker(selection, index.manifest)
            catalogue = extraction.extract(index, new, selection, catalogue.resources)
            report_skipped(catalogue.extracted.skipped)
        return catalogue, np.where(members >= 0, members, catalogue.indexed + np.cumsum(members < 0) - 1)

    def _ranker_for(self, catalogue: Catalogue) -> "Ranker | None":
        if not self._by_default:
            return self._own_ranker
        return None if rankers.unknown_to_default(catalogue) else rankers.default_ranker()

    def _check_ranker(self, selection: Selection, manifest: Manifest) -> None:
        if self._own_ranker:
            rankers.check_fit(self._own_ranker, selection, manifest, chosen_by_user=self.config.modalities is not None)
