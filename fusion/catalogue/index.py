"""An index: tracks whose arrays, cohort scores and search structures are ready, so a query costs only its own work."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from coverfuse.catalogue.approximate import Approximate
from coverfuse.data.manifest import Manifest
from coverfuse.features.arrays import Arrays
from coverfuse.features.resources import Cache
from coverfuse.io.index_folder import IndexFiles, damaged, read_index, write_index
from coverfuse.io.segments import Segments
from coverfuse.migrations.cards import manifest_of_format_1


@dataclass(frozen=True)
class Basis:
    """What is counted over a catalogue's tracks at one time, and holds for every track that is added or asked about."""

    modalities: list[str]
    options: dict[str, Any]  # the user's choice of models
    cohort: list[int]  # the rows that every track is scored against, to normalise by
    large: bool  # whether slow features are kept for the best pairs
    counts: dict[str, int]  # how many tracks each modality had
    changes: dict[str, int] = field(default_factory=dict)  # and how many have been added, edited or removed since


@dataclass(frozen=True)
class Index:
    """It never changes: adding tracks makes another. Its segments may be in memory or on disk."""

    basis: Basis
    statistics: Arrays  # term weights and the like
    manifest: Manifest
    trained_on: dict[str, Any]  # what its models were trained on
    segments: Segments = field(default_factory=Segments)
    approximate: Approximate = field(default_factory=Approximate)
    added: int = 0  # the next track's serial
    files: IndexFiles | None = None  # as it was last opened

    @property
    def is_old(self) -> bool:
        """Whether it is of an earlier format, and so to be upgraded before use."""
        return self.segments.dead is None

    @classmethod
    def open(cls, folder: Path, store: Cache, *, even_damaged: bool = False) -> "Index":
        files = read_index(folder, store)
        if not even_damaged:
            files.refuse_damage()
        card = files.card
        try:
            if card["format"] == 1:
                saved = card["basis"]
                basis = Basis(saved["modalities"], saved["options"], saved["sample"], saved["thrifty"], saved["counts"])
                manifest = Manifest.from_json(manifest_of_format_1(basis.modalities, card["models"]))
            else:
                basis, manifest = Basis(**card["basis"]), Manifest.from_json(card["manifest"])
            index = cls(basis, files.statistics, manifest, card["trained_on"], files.segments, files=files)
        except (KeyError, TypeError) as error:
            raise damaged(folder, error) from error
        return replace(index, approximate=Approximate.of(files.search), added=card.get("added", 0))

    def has(self, modality: str) -> bool:
        """Whether any track has arrays of it."""
        return any(part.has(modality) for part in self.segments.parts)

    def save(self, folder: Path, store: Cache) -> "Index":
        """Make this the folder's index, and return it as it is there."""
        facts = {"basis": vars(self.basis), "manifest": self.manifest.to_json(), "trained_on": self.trained_on}
        known = self.files if self.files and self.files.folder.samefile(folder) else None
        write_index(
            folder, facts | {"added": self.added}, self.statistics, self.approximate.arrays, self.segments, known, store
        )
        return self.open(folder, store)
