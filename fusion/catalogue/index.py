"""An index: tracks whose arrays, cohort scores and search structures are ready, so a query costs only its own work."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coverfuse.catalogue.approximate import Approximate
from coverfuse.data.manifest import Manifest
from coverfuse.errors import first_line
from coverfuse.features.arrays import Arrays
from coverfuse.features.resources import Cache
from coverfuse.io.index_folder import IndexFiles, damaged, read_index
from coverfuse.io.index_writing import write_index
from coverfuse.io.segments import Segments


@dataclass(frozen=True)
class Basis:
    """What is settled when a catalogue is built, and holds for every track that is later added or asked about."""

    modalities: list[str]
    options: dict[str, Any]  # the user's choice of models
    cohort: list[int]  # the rows that every track is scored against, to normalise by
    large: bool  # whether slow features are kept for the best pairs
    counts: dict[str, int]  # how many tracks each modality had
    changes: dict[str, int] = field(default_factory=dict)  # and how many have been added, edited or removed since


@dataclass(frozen=True)
class Index:
    """It never changes: adding tracks makes another. Its segments may be in memory or on disk.

    Its first ``reference_size`` rows are its reference tracks. The cohort was drawn from them and the statistics were
    counted over them, so every other track's arrays depend on them, and only a rebuild can drop one.
    """

    basis: Basis
    statistics: Arrays  # term weights and the like
    manifest: Manifest
    trained_on: dict[str, Any]  # what its models were trained on
    segments: Segments = field(default_factory=Segments)
    approximate: Approximate = field(default_factory=Approximate)
    next_serial: int = 0
    reference_size: int = 0
    has_default_modalities: bool = False  # the user named none, so it takes on those that a later release adds
    files: IndexFiles | None = None  # its folder, as it was last opened

    @classmethod
    def open(cls, folder: Path, store: Cache) -> "Index":
        """Open the index in a folder. A damaged one is refused."""
        files = read_index(folder, store)
        files.refuse_damage()
        return cls.from_files(files)

    @classmethod
    def from_files(cls, files: IndexFiles) -> "Index":
        """Return the index of an opened folder, whether or not it is damaged."""
        card = files.card
        try:
            return cls(
                Basis(**card["basis"]),
                files.statistics,
                Manifest.from_json(card["manifest"]),
                card["trained_on"],
                files.segments,
                approximate=files.opened.setdefault("approximate", Approximate(files.search)),  # its graphs stay open
                next_serial=card["added"],
                reference_size=min(card["reference_size"], files.segments.size),
                has_default_modalities=card["has_default_modalities"],
                files=files,
            )
        except (KeyError, TypeError) as error:
            raise damaged(files.folder, first_line(error)) from error

    def has(self, modality: str) -> bool:
        """Return whether any track has arrays of a modality."""
        return any(part.has(modality) for part in self.segments.parts)

    def save(self, folder: Path, store: Cache) -> "Index":
        """Make this the folder's index, and return it as it is there."""
        facts = {
            "basis": vars(self.basis),
            "manifest": self.manifest.to_json(),
            "trained_on": self.trained_on,
            "added": self.next_serial,
            "reference_size": self.reference_size,
            "has_default_modalities": self.has_default_modalities,
        }
        shared = {"statistics": self.statistics, "search": self.approximate.arrays}
        previous = self.files if self.files and self.files.folder.samefile(folder) else None
        write_index(folder, facts, shared, self.segments, previous, store)
        return self.open(folder, store)
