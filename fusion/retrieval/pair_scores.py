"""A scorer's scores of pairs, computed on the workers and for no pair twice."""

import functools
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

_CHUNK = 2048  # pairs
_WORTH_KEEPING = 10_000  # pairs
_WORTH_THREADS = 20_000  # pairs


class PairScores:
    """Raw, and against their ``nulls``. With the ``key`` of its tracks' content, they outlast the job in the store."""

    def __init__(self, name: str, scorer: Scorer, nulls: list[Null | None], resources: Resources, key: str | None):
        self.name, self.scorer, self.jobs = name, scorer, resources.settings.jobs
        self.workers = Threads(self.jobs) if isinstance(scorer, System) else resources.workers  # looking up stays here
        self.work = functools.partial(_score_pairs, scorer, nulls)
        self.store, self.key = resources.cache, key and digest((key, scorer.features, name))
        kept = (self.store.get("pairs", self.key) if self.key else None) or {}
        self.keys = kept.get("keys", np.zeros(0, np.int64))
        self.known = kept.get("scores", np.zeros((0, 2, len(scorer.features)), np.float32))
        self.stored = len(self.keys)

    def __call__(self, pairs: Pairs, wanted: np.ndarray | bool = True) -> np.ndarray:
        """(pairs, 2, features), with NaN where a pair is not ``wanted`` or cannot be compared."""
        wanted = wanted & self.scorer.present[pairs.queries] & self.scorer.present[pairs.candidates]
        scores = np.full((len(pairs), *self.known.shape[1:]), np.nan, np.float32)
        if isinstance(self.scorer, Lists):
            scores[wanted] = self.work(pairs[wanted])
            return scores
        asked = pairs[wanted].unordered() if self.scorer.symmetric else pairs[wanted]
        keys, places = np.unique(asked.keys(), return_inverse=True)
        self._compute(np.setdiff1d(keys, self.keys, assume_unique=True))
        scores[wanted] = self.known[np.searchsorted(self.keys, keys)][places]
        return scores

    def keep(self) -> None:
        if self.key and len(self.keys) >= self.stored + _WORTH_KEEPING:
            self.store.put("pairs", self.key, {"keys": self.keys, "scores": self.known})
            self.stored = len(self.keys)

    def _compute(self, keys: np.ndarray) -> None:
        if not len(keys):
            return
        step = min(_CHUNK, max(64, -(-len(keys) // self.jobs)))
        chunks = [Pairs.from_keys(keys[start : start + step]) for start in range(0, len(keys), step)]
        network = self.scorer.features[0].cost == "costly"
        scores = np.concatenate(list(self.workers.map(self.work, chunks, self.name, network=network)))
        places = np.searchsorted(self.keys, keys)
        self.keys = np.insert(self.keys, places, keys)
        self.known = np.insert(self.known, places, scores, axis=0)


def map_on_threads(work: Callable[[Any], Any], items: Sequence[Any], pairs: int, jobs: int) -> list[Any]:
    """Apply ``work`` to each item: on threads, if the job has enough ``pairs`` to pay for starting them."""
    return list(Threads(jobs).map(work, items, "") if pairs > _WORTH_THREADS else map(work, items))


def content_keys(catalogue: Catalogue) -> dict[str, str]:
    """For each of our modalities, a hash of all that its scores depend on, if every pair of the tracks is scored."""
    if catalogue.indexed or is_large(len(catalogue)) or len(catalogue) ** 2 < 2 * _WORTH_KEEPING:
        return {}
    manifest, keys = catalogue.index.manifest, {}
    for name in (name for name in catalogue.extracted.arrays if name in BUILT_IN):
        models = [(role, model.digest) for role, model in manifest.models.items() if modality_of(role) == name]
        arrays = [digest(part) for own in catalogue.extracted.arrays[name].values() for part in join_ragged(own)]
        keys[name] = digest((manifest.versions[name], models, arrays))
    return keys


def _score_pairs(scorer: Scorer, nulls: list[Null | None], pairs: Pairs) -> np.ndarray:
    raw = np.reshape(scorer.score(pairs.queries, pairs.candidates), (len(pairs), len(scorer.features)))
    if not any(nulls):
        return np.stack([raw, raw], 1)
    known = covariates(scorer, pairs.queries, pairs.candidates)
    judged = [null.z_scores(own, known) if null else own for null, own in zip(nulls, raw.T, strict=True)]
    return np.stack([raw, np.transpose(judged)], 1)
