"""An index: tracks whose arrays, cohort scores and search structures are ready, so a query costs only its own work."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coverfuse.data.manifest import Manifest
from coverfuse.data.migration import manifest_of_format_1
from coverfuse.features.arrays import Arrays
from coverfuse.io.index_folder import damaged, read_index, write_index
from coverfuse.io.segments import Segments


@dataclass(frozen=True)
class Basis:
    """What is fixed by a catalogue's first tracks, and holds for every track that is added or asked about."""

    modalities: list[str]
    options: dict[str, Any]  # the user's choice of models
    cohort: list[int]  # the rows that every track is scored against, to normalise by
    large: bool  # whether slow features are kept for the best pairs
    counts: dict[str, int]  # how many tracks each modality had


@dataclass(frozen=True)
class Index:
    """It never changes: adding tracks makes another. Its segments may be in memory or on disk."""

    basis: Basis
    statistics: Arrays  # term weights and the like
    manifest: Manifest
    trained_on: dict[str, Any]  # what its models were trained on
    segments: Segments = field(default_factory=Segments)
    is_old: bool = False  # of an earlier format, so to be upgraded before use

    @classmethod
    def open(cls, folder: Path) -> "Index":
        files = read_index(folder)
        card, is_old = files.card, files.card["format"] == 1
        try:
            if is_old:
                saved = card["basis"]
                basis = Basis(saved["modalities"], saved["options"], saved["sample"], saved["thrifty"], saved["counts"])
                manifest = manifest_of_format_1(basis.modalities, card["models"])
            else:
                basis, manifest = Basis(**card["basis"]), Manifest.from_json(card["manifest"])
            return cls(basis, files.statistics, manifest, card["trained_on"], files.segments, is_old)
        except (KeyError, TypeError) as error:
            raise damaged(folder, error) from error

    def has(self, modality: str) -> bool:
        """Whether any track has arrays of it."""
        return any(part.has(modality) for part in self.segments.parts)

    def save(self, folder: Path) -> "Index":
        """Make this the folder's index, and return it as it is there."""
        facts = {"basis": vars(self.basis), "manifest": self.manifest.to_json(), "trained_on": self.trained_on}
        write_index(folder, facts, self.statistics, self.segments)
        return self.open(folder)
