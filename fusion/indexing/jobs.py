"""Jobs on an index. Its tracks and some new ones share one numbering: the index's rows, then the new."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.features.bags import Statistics
from coverfuse.features.base import Indexable
from coverfuse.features.collection import Collection, Representation
from coverfuse.indexing.index import Index
from coverfuse.inputs import Inputs
from coverfuse.job import Job, Pairs
from coverfuse.models.hub import portable_name
from coverfuse.options import Options, as_list, asked_modalities, built_in, read_settings
from coverfuse.provenance import seen_in_training

_MODEL_OPTIONS = ("whisper", "recogniser", "models")


def model_options(options: Options) -> dict[str, Any]:
    """The user's choice of models, under names that find them from any folder."""
    chosen = {name: [portable_name(value) for value in as_list(options.get(name))] for name in _MODEL_OPTIONS}
    return {name: values if name == "models" else values[0] for name, values in chosen.items() if values}


def new_tracks(tracks: pd.DataFrame, modalities: list[str], options: Options) -> Job:
    """A job that represents these tracks, in the order given, whichever of the modalities they have."""
    inputs = Inputs(tracks.reset_index(drop=True), [], {}, None, None, [])
    return Job(inputs, options | {"modalities": [built_in(name) for name in modalities]})


def newcomers(index: Index, tracks: pd.DataFrame, options: Options, usual: list[str] | None = None) -> Job:
    """``new_tracks``, with the index's models and statistics. Any other models are refused."""
    asked, known = asked_modalities(options), index.basis.modalities
    if unknown := [getattr(name, "name", name) for name in asked or () if name not in known]:
        raise InputError(f"{index.folder} indexes {', '.join(known)}, and not {some(unknown)}")
    if options.get("scores"):
        raise InputError("an index cannot be searched with --scores: rank without them, then rerank that run with them")
    theirs: Any = index.basis.options
    options = options | theirs | model_options(options)  # type: ignore[assignment]
    if extra := read_settings(options).models.keys() ^ read_settings(theirs).models.keys():
        raise InputError(f"{index.folder} and this run differ in their {some(sorted(extra))} model: leave out --model")
    job = new_tracks(tracks, [name for name in known if name in (asked or usual or known)], options)
    job.collection.statistics = Statistics(np.zeros(len(tracks), bool), dict(index.statistics))
    _check_models(index, job)  # before the long extraction
    representation_of(job)
    _check_models(index, job)
    return job


def _check_models(index: Index, job: Job) -> None:
    for role, model in job.models().items():
        if index.models.get(role, model)["digest"] != model["digest"]:
            raise InputError(
                f"{index.folder} was built with {index.models[role]['name']} as {role}, but this run has "
                f"{model['name']}, which differs; `coverfuse index {index.folder} -o NEW` builds one that fits"
            )


def representation_of(job: Job) -> dict[str, Representation]:
    job.skipped  # noqa: B018 - extraction comes first
    return {m.name: m.represented(job.collection) for m in job.modalities if isinstance(m, Indexable)}


class IndexedJob(Job):
    """A job on some ``rows`` of an index and of its ``new`` tracks, and on the ``pairs`` among them."""

    def __init__(self, index: Index, new: Job, rows: np.ndarray, pairs: Pairs | None = None):
        self.index, self.new = index, new
        self.rows = np.union1d(rows, index.basis.sample).astype(int)
        self.old, self.added = np.split(self.rows, [self.rows.searchsorted(index.size)])
        self.added = self.added - index.size
        self.pairs = pairs
        ids = pd.concat([index.labels["id"].iloc[self.old], new.inputs.tracks["id"].iloc[self.added]])
        self.inputs = Inputs(ids.reset_index(drop=True).to_frame(), [], {}, None, None, [])
        self.settings, self.store, self.workers, self.asked = new.settings, new.store, new.workers, new.asked
        self.modalities, self.systems, self.given, self.requests = new.modalities, {}, None, []
        self.sample, self.thrifty = self.rows.searchsorted(index.basis.sample), index.basis.thrifty
        self.catalogue_size = int(index.live.sum())
        self.collection = Collection(self.inputs.tracks, self.rows < 0, self.settings, self.store, self.workers)
        self.collection.models |= new.collection.models
        for name, columns in representation_of(new).items():
            self.collection.representations[name] = {
                column: index.take(f"{name}.{column}", self.old) + [arrays[row] for row in self.added]
                for column, arrays in columns.items()
            }

    def known_context(self, feature: str) -> list[np.ndarray | None]:
        return self.index.take(f"{feature}@context", self.old)

    def _batches(self) -> Iterator[Pairs]:
        if self.pairs is not None:
            yield self.rows.searchsorted(self.pairs[0]), self.rows.searchsorted(self.pairs[1])

    def models(self) -> dict[str, dict[str, str]]:
        used = [modality.name for modality in self.modalities]
        return {
            role: model for role, model in self.index.models.items() if role.split(".")[0] in used
        } | super().models()

    def seen(self, *records: dict[str, Any]) -> np.ndarray:
        """Only for the queries, which may be known by an indexed track of their work."""
        asked = np.unique(self.pairs[0]) if self.pairs else self.rows[:0]
        old, new = asked[asked < self.index.size], asked[asked >= self.index.size] - self.index.size
        tracks = pd.concat([self.index.tracks(old), self.new.inputs.tracks.iloc[new]])
        kin = self.index.tracks(self.index.rows_with("work", tracks["work"]) if "work" in tracks else old[:0])
        trained_on = [self.index.trained_on, *self.training_records(), *records]
        seen = np.zeros(len(self.rows), bool)
        found = seen_in_training(pd.concat([tracks, kin], ignore_index=True), trained_on, self.store)
        seen[self.rows.searchsorted(asked)] = found[: len(asked)]
        return seen
