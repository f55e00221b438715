"""The pipeline from inputs to candidates tables: extract, represent, shortlist and score."""

import functools
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.context import SAMPLE_SIZE
from coverfuse.errors import InputError, some
from coverfuse.extraction import run_requests
from coverfuse.features.base import Modality, Scorer
from coverfuse.features.collection import Collection
from coverfuse.inputs import Inputs
from coverfuse.io.pairs import MOST_PAIRS
from coverfuse.labels import is_candidate, is_query
from coverfuse.options import BUILT_IN, Options, asked_modalities, built_in, read_settings
from coverfuse.provenance import seen_in_training
from coverfuse.scoring import Plan, Scoring
from coverfuse.shortlist import DEPTH, is_large, nearest, shortlist
from coverfuse.store import Store
from coverfuse.workers import workers_for

# The columns that each of our modalities can work from.
_SOURCES = {
    "audio": ["audio", "chroma"],
    "phonemes": ["audio", "lyrics", "phonemes"],
    "lyrics": ["audio", "lyrics"],
    "metadata": ["title", "video_title"],
}
_BATCH_PAIRS = 500_000
_ANCHORS = 2  # a query's best matches, whose own matches are evidence too
Pairs = tuple[np.ndarray, np.ndarray]
log = logging.getLogger(__name__)


def has_modality(tracks: pd.DataFrame, modality: str) -> np.ndarray:
    """For each track, whether it has anything that the modality works from."""
    return tracks[tracks.columns.intersection(_SOURCES.get(modality, ["id"]))].notna().any(axis=1).to_numpy()


def check_pair_limit(queries: int, candidates: int, depth: int | None) -> None:
    if depth is None and queries * candidates > MOST_PAIRS:
        raise InputError(f"every pair would be more than the limit of {MOST_PAIRS:,}: choose a number with --top")


class Job:
    """One command's work on one set of inputs.

    ``depth`` is how many neighbours each modality proposes, or None for every pair. ``usual`` names the
    modalities to use if the user names none.
    """

    def __init__(
        self, inputs: Inputs, options: Options, *, depth: int | None = DEPTH, usual: Sequence[str] | None = None
    ):
        self.inputs, self.options, self.depth = inputs, options, depth
        self.settings, self.store = read_settings(options), Store(options.get("store"))
        self.workers, self.asked = workers_for(self.settings), asked_modalities(options)
        self.modalities, self.systems = self._choose(usual)
        self.given = self._given_pairs()
        catalogue = is_candidate(inputs.tracks)
        self.catalogue_size = int(catalogue.sum())
        self.thrifty = depth is not None and self.given is None and is_large(self.catalogue_size)
        samples = [np.flatnonzero(catalogue & self._has(m.name))[:SAMPLE_SIZE] for m in self.modalities]
        self.sample = np.unique(np.concatenate([np.flatnonzero(catalogue)[:SAMPLE_SIZE], *samples]))
        # Only the tracks that will be scored keep their content, so only those are extracted.
        used = np.arange(len(catalogue)) if self.given is None else np.concatenate([*self.given, self.sample])
        used = np.isin(np.arange(len(catalogue)), used)
        content = inputs.tracks.reset_index(drop=True)
        self.collection = Collection(
            content[used].reindex(content.index), catalogue & used, self.settings, self.store, self.workers
        )
        self.requests = [request for modality in self.modalities for request in modality.requests(self.collection)]

    def _has(self, modality: str) -> np.ndarray:
        return has_modality(self.inputs.tracks, modality)

    def _choose(self, usual: Sequence[str] | None) -> tuple[list[Modality], dict[str, Scorer]]:
        systems = {system.name: system for system in self.inputs.systems}
        chosen = self.asked
        if chosen is None:
            offered = [*(name for name in BUILT_IN if self._has(name).any()), *systems]
            chosen = [
                name for name in offered if usual is None or name in (*usual, *(self.options.get("scores") or ()))
            ]
            if unused := [name for name in systems if name not in chosen]:
                log.info("the ranker was not trained on %s, so only the list's pairs are used", some(unused))
        names = [name for name in chosen if isinstance(name, str)]
        if unknown := [name for name in names if name not in (*BUILT_IN, *systems)]:
            raise InputError(f"there is no modality {some(unknown)}; choose from {', '.join([*BUILT_IN, *systems])}")
        for name in names:
            if name not in systems and not self._has(name).any():
                raise InputError(
                    f"the {name} modality needs tracks with one of the columns {', '.join(_SOURCES[name])}"
                )
        modalities = [built_in(name) for name in BUILT_IN if name in names and name not in systems]
        modalities += [own for own in chosen if not isinstance(own, str)]
        every = [*(modality.name for modality in modalities), *(name for name in systems if name in names)]
        if len(set(every)) < len(every) or not all(re.fullmatch(r"[\w-]+", name) for name in every):
            raise InputError(f"modalities need different names of letters, digits, - and _, not {some(every, 12)}")
        if not every:
            needed = dict.fromkeys(column for name in usual or BUILT_IN for column in _SOURCES.get(name, []))
            raise InputError(f"there is nothing to compare the tracks by: they need one of {', '.join(needed)}")
        return modalities, {name: system for name, system in systems.items() if name in names}

    def _given_pairs(self) -> Pairs | None:
        inputs = self.inputs
        if inputs.pairs is not None:
            return inputs.pairs["query"].to_numpy(), inputs.pairs["candidate"].to_numpy()
        queries, catalogue = np.flatnonzero(is_query(inputs.tracks)), is_candidate(inputs.tracks)
        check_pair_limit(len(queries), int(catalogue.sum()), self.depth)
        if inputs.proposer is None:
            return None
        keys = nearest(inputs.proposer, queries, catalogue, self.depth or len(catalogue))
        return np.divmod(np.sort(keys), len(catalogue))  # type: ignore[arg-type]

    @functools.cached_property
    def skipped(self) -> dict[int, str]:
        """Runs the extraction. By row, why a file could not be read."""
        return run_requests(self.collection, self.requests, self.store)

    @functools.cached_property
    def scorers(self) -> dict[str, list[Scorer]]:
        self.skipped  # noqa: B018 - extraction comes first
        found = {modality.name: modality.scorers(self.collection) for modality in self.modalities}
        found |= {name: [system] for name, system in self.systems.items()}
        found = {name: [scorer for scorer in scorers if scorer.present.any()] for name, scorers in found.items()}
        return {name: scorers for name, scorers in found.items() if scorers}

    def tables(self, *, neighbours: bool) -> Iterator[pd.DataFrame]:
        """Candidates tables, each with the whole lists of some queries and with rows for ids."""
        if not self.scorers:
            raise InputError(f"no track has anything to compare by in {', '.join(m.name for m in self.modalities)}")
        batches = (pairs for pairs in self._batches() if len(pairs[0]))
        first = list(itertools.islice(batches, 2))
        # A few queries need the context of their own candidates only.
        scoring = self.scoring(np.concatenate(first[0]) if len(first) == 1 else np.arange(len(self.collection)))
        for queries, candidates in itertools.chain(first, batches):
            yield scoring.table(queries, candidates, anchors=_ANCHORS if neighbours and self.given is None else 0)

    def scoring(self, rows: np.ndarray) -> Scoring:
        """The scorers, with the context of these rows."""
        plan = Plan(self.sample, rows, self.known_context, self.thrifty, self.workers, self.settings.jobs)
        return Scoring(self.scorers, plan)

    def known_context(self, feature: str) -> list[np.ndarray | None]:
        """The first tracks' scores against the sample, where an index has them."""
        return []

    def usable(self) -> np.ndarray:
        """For each track, whether any scorer can compare it."""
        present = [scorer.present for scorers in self.scorers.values() for scorer in scorers]
        return np.any([np.zeros(len(self.collection), bool), *present], axis=0)

    def _batches(self) -> Iterator[Pairs]:
        if self.given is not None:
            queries, candidates = self.given
            cuts = np.unique(np.searchsorted(queries, queries[_BATCH_PAIRS::_BATCH_PAIRS]))
            yield from zip(np.split(queries, cuts), np.split(candidates, cuts), strict=True)
            return
        scorers = [scorer for own in self.scorers.values() for scorer in own]
        usable = self.usable() | ~np.isin(np.arange(len(self.collection)), list(self.skipped))
        queries, catalogue = (
            np.flatnonzero(is_query(self.inputs.tracks) & usable),
            is_candidate(self.inputs.tracks) & usable,
        )
        if not len(queries) or not catalogue.any() or np.count_nonzero(usable) < 2:
            raise InputError("ranking needs a query and at least one other track to compare it with")
        step = max(1, _BATCH_PAIRS // min(len(catalogue), (self.depth or len(catalogue)) * 5))
        for start in range(0, len(queries), step):
            yield shortlist(scorers, queries[start : start + step], catalogue, self.depth)

    def models(self) -> dict[str, dict[str, str]]:
        """The models behind the features, by role. Some are known only once there are ``scorers``."""
        return {role: {"name": model.name, "digest": model.digest} for role, model in self.collection.models.items()}

    def training_records(self) -> list[dict[str, Any]]:
        self.scorers  # noqa: B018 - some models are known only now
        return [model.card.get("trained_on", {}) for model in self.collection.models.values()]

    def seen(self, *records: dict[str, Any]) -> np.ndarray:
        """For each track, whether its work was in the training of a model in use, or in these records."""
        tracks = self.inputs.tracks.reset_index(drop=True)
        known = self.collection.tracks.assign(**{c: tracks[c] for c in ("work", "dataset") if c in tracks})
        return seen_in_training(known, [*self.training_records(), *records], self.store)
