"""Bringing an index of an earlier release up to date, from its own arrays. No track's file is read."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from coverfuse.catalogue.approximate import Approximate
from coverfuse.catalogue.catalogue import Catalogue, Extracted
from coverfuse.catalogue.index import Index
from coverfuse.data.identity import with_sources
from coverfuse.data.manifest import Manifest, ModelRecord
from coverfuse.features.arrays import digest
from coverfuse.features.bags import Statistics
from coverfuse.features.base import Modality
from coverfuse.features.resources import BUNDLED_PREFIX, Resources
from coverfuse.indexing.sealing import seal
from coverfuse.io.atomic import LOCK
from coverfuse.io.segments import Segments
from coverfuse.migrations.arrays import upgraded_arrays
from coverfuse.models.folders import CARD
from coverfuse.retrieval.extraction import admit

log = logging.getLogger(__name__)


def is_outdated(index: Index, source: str, modalities: Sequence[Modality], resources: Resources) -> bool:
    """Whether it needs an upgrade for these modalities. It is refused if none would help."""
    bundled = {role: m.name for role, m in index.manifest.models.items() if m.name.startswith(BUNDLED_PREFIX)}
    now = index.manifest | Manifest(
        models={role: ModelRecord.of(resources.find_model(m)) for role, m in bundled.items()}
    )
    for modality in modalities:
        now |= Manifest.of(modality, {})
    index.manifest.check(now, modalities, f"{source} was built", "index its tracks in a new folder")
    is_current = all(index.manifest.is_current(now, modality.name) for modality in modalities)
    return index.is_old or not is_current or not now.features.keys() <= index.manifest.features.keys()


def upgraded(index: Index, modalities: Sequence[Modality], resources: Resources, folder: Path) -> Index:
    """The index of these modalities as today's release would have it, saved in ``folder`` once it is whole."""
    old = Catalogue(index, Extracted.nothing(), modalities, resources)
    basis = replace(index.basis, modalities=[modality.name for modality in modalities])
    new = replace(_admitted(index, modalities, resources), basis=basis, segments=Segments(), approximate=Approximate())
    for start, end in zip(index.segments.starts, index.segments.starts[1:], strict=False):
        rows = np.arange(start, end)
        tracks = old.tracks(rows)
        statistics = Statistics(np.full(len(rows), start == 0), dict(new.statistics))  # new ones are counted once
        arrays = {}
        for modality in modalities:
            collection = replace(old.collection(modality.name, rows, tracks), statistics=statistics)
            arrays[modality.name] = upgraded_arrays(modality, collection, index.manifest.versions[modality.name])
        extracted = Extracted(tracks, arrays, index.segments.live[rows], {})
        new = seal(Catalogue(replace(new, statistics=statistics.known), extracted, modalities, resources))
        new = replace(
            new, segments=replace(new.segments, parts=tuple(part.saved(folder) for part in new.segments.parts))
        )
    return replace(new, approximate=new.approximate.refreshed(new.segments, resources.settings.jobs)).save(
        folder, resources.cache
    )


def upgraded_copy(index: Index, source: str, modalities: Sequence[Modality], resources: Resources, home: Path) -> Index:
    """For readers, who leave the user's folder as it is: a copy under ``home``, made once."""
    now = _admitted(index, modalities, resources).manifest
    models = sorted((role, model.digest) for role, model in now.models.items())
    contents = [part.name for part in index.segments.parts] + [modality.name for modality in modalities]
    contents.append(digest(index.segments.live))
    folder = home / digest((contents, now.versions, sorted(now.features), models))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK):
        if not (folder / CARD).exists():
            log.info("converting %s once, into the store; `coverfuse index -o DIR` converts it in place", source)
            upgraded(index, modalities, resources, folder)
    return Index.open(folder, resources.cache)


def _admitted(index: Index, modalities: Sequence[Modality], resources: Resources) -> Index:
    """With today's models on record. The cohort has whatever each modality works from, so it needs them all."""
    return admit(
        index,
        "the index",
        with_sources(index.segments.tracks(np.array(index.basis.cohort, int))),
        modalities,
        resources,
    )
