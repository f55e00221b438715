"""From a table of tracks to a catalogue: a new one, or an index with these tracks after its own."""

import functools
import operator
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


def collection_of(tracks: pd.DataFrame, resources: Resources, statistics: Statistics | None = None) -> Collection:
    """The tracks as a modality sees them before extraction."""
    blind = tracks.drop(columns=list(HIDDEN), errors="ignore").reset_index(drop=True)
    return Collection(blind, resources, statistics or Statistics(np.ones(len(tracks), bool)))


def describe(
    tracks: pd.DataFrame, modalities: Sequence[Modality], resources: Resources
) -> tuple[Manifest, dict[str, Any]]:
    """What these tracks' scores will depend on, and what the models among that were trained on."""
    collection = collection_of(tracks, resources)
    models = [modality.models(collection) for modality in modalities]
    nulls = {NULLS: resources.find_model(BUNDLED_PREFIX + NULLS)}
    models = [own | nulls if m.name in BUILT_IN else own for m, own in zip(modalities, models, strict=True)]
    manifest = functools.reduce(operator.or_, map(Manifest.of, modalities, models), Manifest())
    return manifest, merge_records(model.card.get("trained_on", {}) for own in models for model in own.values())


def new_index(tracks: pd.DataFrame, modalities: Sequence[Modality], resources: Resources, *, large: bool) -> Index:
    """An index with no tracks yet, whose cohort is the first of these candidates that each modality has."""
    offered = is_candidate(tracks)
    having = {modality.name: has_modality(tracks, modality) for modality in modalities}
    firsts = [np.flatnonzero(offered & rows)[:COHORT_SIZE] for rows in (offered, *having.values())]
    counts = {name: int(rows.sum()) for name, rows in having.items()}
    basis = Basis(list(having), {}, np.unique(np.concatenate(firsts)).tolist(), large, counts)
    return Index(basis, {}, *describe(tracks, modalities, resources))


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
    """The index, and after it these tracks. Statistics are the index's, or else counted over these candidates.

    If the pairs to score are ``given``, the tracks that take no part lose their content, and so cost nothing.
    ``kept`` are the arrays of modalities that need not be extracted.
    """
    counted = is_candidate(tracks) & (index.segments.size == 0)
    if given is not None:
        used = np.isin(np.arange(len(tracks)), [*given.rows(), *index.basis.cohort])
        labels = tracks.columns.intersection(HIDDEN)
        tracks, counted = tracks[labels].join(tracks.drop(columns=labels)[used]), counted & used
    collection = collection_of(tracks, resources, Statistics(counted, dict(index.statistics)))
    wanted = [modality for modality in selection.modalities if modality.name not in (kept or ())]
    requests = {modality.name: modality.requests(collection) for modality in wanted}
    answers = answer_requests(collection.tracks, [r for own in requests.values() for r in own], resources, quiet)
    arrays = {
        modality.name: modality.represent(replace(collection, arrays=answers.arrays(requests[modality.name])))
        for modality in wanted
    }
    extracted = Extracted(tracks, arrays | dict(kept or {}), is_candidate(tracks), answers.skipped, given)
    index = replace(index, statistics=collection.statistics.known)
    return Catalogue(index, extracted, selection.modalities, resources, selection.systems)


def carry(catalogue: Catalogue, rows: np.ndarray, modalities: Sequence[str]) -> dict[str, Representation]:
    """What a catalogue has of these rows, in any order, for ``extract`` to keep."""
    ordered, places = np.unique(rows, return_inverse=True)
    blank = pd.DataFrame(index=ordered)
    return {
        modality: {
            name: [own[place] for place in places]
            for name, own in catalogue.collection(modality, ordered, blank).arrays.items()
        }
        for modality in modalities
    }


def of_systems_alone(tracks: pd.DataFrame, systems: Sequence[System], resources: Resources) -> Catalogue:
    """The tracks, with nothing extracted, as these outside systems alone see them."""
    tracks = tracks.filter(HIDDEN)
    return extract(new_index(tracks, [], resources, large=False), tracks, Selection([], list(systems)), resources)


def admit(
    index: Index, source: str, tracks: pd.DataFrame, modalities: Sequence[Modality], resources: Resources
) -> Index:
    """The index, with the models that these tracks need on record. Any other than its own are refused."""
    manifest, trained_on = describe(tracks, modalities, resources)
    index.manifest.check(manifest, modalities, f"{source} was built", f"`coverfuse index {source} -o NEW` builds anew")
    return replace(index, manifest=index.manifest | manifest, trained_on=merge_records([index.trained_on, trained_on]))
