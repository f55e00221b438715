"""Computes a scorer's scores of pairs on the workers, and remembers them, so that no pair is scored twice."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import Lists, System
from coverfuse.features.arrays import digest, join_ragged
from coverfuse.features.base import Scorer
from coverfuse.features.registry import BUILT_IN
from coverfuse.features.resources import Resources
from coverfuse.io.schema import modality_of
from coverfuse.ranking.nulls import Null, covariates
from coverfuse.retrieval.shortlist import is_large
from coverfuse.runtime.workers import Threads

# All of these count pairs.
_SMALLEST_CHUNK = 64
_LARGEST_CHUNK = 2048
_WORTH_KEEPING = 10_000  # in the store
_WORTH_THREADS = 20_000


class PairScores:
    """Gives pairs their raw scores, and their z-scores against the features' ``nulls``.

    With a ``content_key``, which identifies the tracks' arrays, the scores outlast the job in the store.
    """

    def __init__(
        self, name: str, scorer: Scorer, nulls: list[Null | None], resources: Resources, content_key: str | None
    ):
        self.name = name
        self.scorer = scorer
        self.jobs = resources.settings.jobs
        # An outside system's scores are only looked up, which is not worth sending to a cluster.
        self._workers = Threads(self.jobs) if isinstance(scorer, System) else resources.workers
        self._score = functools.partial(_score_pairs, scorer, nulls)
        self._store = resources.cache
        self._store_key = content_key and digest((content_key, scorer.features, name))
        stored = (self._store.get("pairs", self._store_key) if self._store_key else None) or {}
        # The pairs that have been scored, by ``Pairs.keys`` in rising order.
        self._keys = stored.get("keys", np.zeros(0, np.int64))
        self._scores = stored.get("scores", np.zeros((0, 2, len(scorer.features)), np.float32))
        self._stored_count = len(self._keys)

    def __call__(self, pairs: Pairs, wanted: np.ndarray | bool = True) -> np.ndarray:
        """Return (pairs, 2, features), with NaN where a pair is not ``wanted`` or cannot be compared."""
        wanted = wanted & self.scorer.present[pairs.queries] & self.scorer.present[pairs.candidates]
        scores = np.full((len(pairs), *self._scores.shape[1:]), np.nan, np.float32)
        if isinstance(self.scorer, Lists):
            scores[wanted] = self._score(pairs[wanted])
            return scores
        needed = pairs[wanted].unordered() if self.scorer.symmetric else pairs[wanted]
        keys, places = np.unique(needed.keys(), return_inverse=True)
        self._compute(np.setdiff1d(keys, self._keys, assume_unique=True))
        scores[wanted] = self._scores[np.searchsorted(self._keys, keys)][places]
        return scores

    def keep(self) -> None:
        """Write the scores to the store, if enough of them are new."""
        if self._store_key and len(self._keys) >= self._stored_count + _WORTH_KEEPING:
            self._store.put("pairs", self._store_key, {"keys": self._keys, "scores": self._scores})
            self._stored_count = len(self._keys)

    def _compute(self, keys: np.ndarray) -> None:
        if not len(keys):
            return
        size = min(_LARGEST_CHUNK, max(_SMALLEST_CHUNK, math.ceil(len(keys) / self.jobs)))
        chunks = [Pairs.from_keys(keys[start : start + size]) for start in range(0, len(keys), size)]
        runs_network = self.scorer.features[0].cost == "costly"
        scores = np.concatenate(list(self._workers.map(self._score, chunks, self.name, network=runs_network)))
        places = np.searchsorted(self._keys, keys)
        self._keys = np.insert(self._keys, places, keys)
        self._scores = np.insert(self._scores, places, scores, axis=0)


def map_on_threads(work: Callable[[Any], Any], items: Sequence[Any], pairs: int, jobs: int) -> list[Any]:
    """Apply ``work`` to each item: on threads, if the job has enough ``pairs`` to pay for starting them."""
    return list(Threads(jobs).map(work, items, "") if pairs > _WORTH_THREADS else map(work, items))


def content_keys(catalogue: Catalogue) -> dict[str, str]:
    """Return, for each built-in modality, a hash of all that its scores depend on.

    There are none unless the catalogue is a table that is searched in full, and has enough pairs to be worth storing.
    """
    if catalogue.indexed or is_large(len(catalogue)) or len(catalogue) ** 2 < 2 * _WORTH_KEEPING:
        return {}
    manifest = catalogue.index.manifest
    keys = {}
    for name, arrays in catalogue.extracted.arrays.items():
        if name in BUILT_IN:
            models = [(role, model.digest) for role, model in manifest.models.items() if modality_of(role) == name]
            array_digests = [digest(part) for by_track in arrays.values() for part in join_ragged(by_track)]
            keys[name] = digest((manifest.versions[name], models, array_digests))
    return keys


def _score_pairs(scorer: Scorer, nulls: list[Null | None], pairs: Pairs) -> np.ndarray:
    """Return (pairs, 2, features): the raw scores, and their z-scores, or the raw ones again where there is no null."""
    raw = np.reshape(scorer.score(pairs.queries, pairs.candidates), (len(pairs), len(scorer.features)))
    if not any(nulls):
        return np.stack([raw, raw], 1)
    conditions = covariates(scorer, pairs.queries, pairs.candidates)
    z_scores = [
        null.z_scores(scores, conditions) if null else scores for null, scores in zip(nulls, raw.T, strict=True)
    ]
    return np.stack([raw, np.transpose(z_scores)], 1)
