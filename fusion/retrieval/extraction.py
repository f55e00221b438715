"""Extracts a table of tracks into a catalogue: a new one, or an index with these tracks after its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, Extracted
from coverfuse.catalogue.index import Basis, Index
from coverfuse.data.manifest import Manifest
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import merge_records
from coverfuse.data.queries import is_candidate
from coverfuse.data.systems import System
from coverfuse.features.arrays import Representation
from coverfuse.features.bags import Statistics
from coverfuse.features.base import Modality
from coverfuse.features.collection import Collection
from coverfuse.features.registry import BUILT_IN
from coverfuse.features.resources import BUNDLED_PREFIX, Resources
from coverfuse.io.schema import HIDDEN
from coverfuse.ranking.normalisation import COHORT_SIZE
from coverfuse.ranking.nulls import NULLS
from coverfuse.retrieval.requests import answer_requests
from coverfuse.retrieval.selection import Selection, has_modality


def extract(
    index: Index,
    tracks: pd.DataFrame,
    selection: Selection,
    resources: Resources,
    *,
    given: Pairs | None = None,
    kept: Mapping[str, Representation] | None = None,
    quiet: bool = False,
) -> Catalogue:
    """Return a catalogue of the index and, after it, these tracks.

    The statistics are the index's, or if it is empty, they are counted over these tracks' candidates. If the pairs to
    score are ``given``, the tracks that take no part are not extracted. ``kept`` has, by modality, arrays that are at
    hand already.
    """
    kept = kept or {}
    is_counted = is_candidate(tracks) & (index.segments.size == 0)
    if given is not None:
        is_used = np.isin(np.arange(len(tracks)), [*given.rows(), *index.basis.cohort])
        tracks = _without_content(tracks, keep=is_used)
        is_counted &= is_used
    collection = collection_of(tracks, resources, Statistics(is_counted, dict(index.statistics)))

    modalities = [modality for modality in selection.modalities if modality.name not in kept]
    requests = {modality.name: modality.requests(collection) for modality in modalities}
    all_requests = [request for of_modality in requests.values() for request in of_modality]
    answers = answer_requests(collection.tracks, all_requests, resources, quiet)
    arrays = {
        modality.name: modality.represent(replace(collection, arrays=answers.arrays(requests[modality.name])))
        for modality in modalities
    }
    extracted = Extracted(tracks, arrays | dict(kept), is_candidate(tracks), answers.skipped, given)
    index = replace(index, statistics=collection.statistics.known)
    return Catalogue(index, extracted, selection.modalities, resources, selection.systems)


def new_index(tracks: pd.DataFrame, modalities: Sequence[Modality], resources: Resources, *, large: bool) -> Index:
    """Make an index with no tracks yet. Its cohort is the first of these candidates that each modality has."""
    candidates = is_candidate(tracks)
    by_modality = {modality.name: has_modality(tracks, modality) for modality in modalities}
    firsts = [np.flatnonzero(candidates & has_it)[:COHORT_SIZE] for has_it in (candidates, *by_modality.values())]
    basis = Basis(
        modalities=list(by_modality),
        options={},
        cohort=np.unique(np.concatenate(firsts)).tolist(),
        large=large,
        counts={name: int(has_it.sum()) for name, has_it in by_modality.items()},
    )
    return Index(basis, {}, *describe(tracks, modalities, resources))


def admit(
    index: Index, source: str, tracks: pd.DataFrame, modalities: Sequence[Modality], resources: Resources
) -> Index:
    """Add the models that these tracks need to the index's manifest. A model that differs from its own is refused."""
    manifest, trained_on = describe(tracks, modalities, resources)
    index.manifest.check(manifest, modalities, f"{source} was built", f"`coverfuse index {source} -o NEW` builds anew")
    return replace(index, manifest=index.manifest | manifest, trained_on=merge_records([index.trained_on, trained_on]))


def describe(
    tracks: pd.DataFrame, modalities: Sequence[Modality], resources: Resources
) -> tuple[Manifest, dict[str, Any]]:
    """Return the manifest of all that these tracks' scores will depend on, and what its models were trained on."""
    collection = collection_of(tracks, resources)
    manifest = Manifest()
    training_records = []
    for modality in modalities:
        models = modality.models(collection)
        if modality.name in BUILT_IN:
            models = models | {NULLS: resources.find_model(BUNDLED_PREFIX + NULLS)}
        manifest |= Manifest.of(modality, models)
        training_records += [model.card.get("trained_on", {}) for model in models.values()]
    return manifest, merge_records(training_records)


def collection_of(tracks: pd.DataFrame, resources: Resources, statistics: Statistics | None = None) -> Collection:
    """Return the tracks as a modality sees them before extraction: with no ids and no labels."""
    unlabelled = tracks.drop(columns=list(HIDDEN), errors="ignore").reset_index(drop=True)
    return Collection(unlabelled, resources, statistics or Statistics(np.ones(len(tracks), bool)))


def carry(catalogue: Catalogue, rows: np.ndarray, modalities: Sequence[str]) -> dict[str, Representation]:
    """Return a catalogue's arrays of these rows, which may be in any order, as ``extract`` takes them in ``kept``."""
    sorted_rows, places = np.unique(rows, return_inverse=True)
    carried = {}
    for modality in modalities:
        arrays = catalogue.collection(modality, sorted_rows).arrays
        carried[modality] = {name: [by_track[place] for place in places] for name, by_track in arrays.items()}
    return carried


def of_systems_alone(tracks: pd.DataFrame, systems: Sequence[System], resources: Resources) -> Catalogue:
    """Return a catalogue of the tracks that has only these outside systems, and so needs nothing extracted."""
    tracks = tracks.filter(HIDDEN)
    return extract(new_index(tracks, [], resources, large=False), tracks, Selection([], list(systems)), resources)


def _without_content(tracks: pd.DataFrame, *, keep: np.ndarray) -> pd.DataFrame:
    """Empty every cell but the ids and labels, except in the rows to ``keep``."""
    labels = tracks.columns.intersection(HIDDEN)
    return tracks[labels].join(tracks.drop(columns=labels)[keep])
