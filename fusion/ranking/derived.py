"""The inputs that a ranker reads besides the raw features. Each is declared here, once.

To add one, write its function and give it a line in one of the three lists at the end. It then appears in every
candidates table, as the column ``OWNER@NAME``, and a ranker that is trained afterwards reads it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeVar

import numpy as np

from coverfuse.data.pairs import Pairs
from coverfuse.errors import InputError
from coverfuse.features.durations import is_clip, is_long
from coverfuse.io.schema import derived_column, kind_of
from coverfuse.ranking.diffusion import diffusion_gains
from coverfuse.ranking.normalisation import Normaliser

Source = TypeVar("Source")
NEUTRAL_Z_SCORE = 1.5  # lies between a mismatch and a match
_NEUTRAL_RECIPROCAL_RANK = 0.2


@dataclass(frozen=True)
class DerivedInput(Generic[Source]):
    """One kind of derived column.

    Attributes:
        name: What follows the ``@`` in its columns.
        compute: Gives a value for each pair, or None if the input does not apply.
        neutral: What the trees read where it is missing: a number, or the median of the training data.
        monotone: Whether more is always more like a cover. The trees are then constrained to agree.
        readers: "trees" if only a ranker reads it, so that training-free fusion can do without it; "all" if
            training-free fusion reads it too; "calibration" if it only chooses a calibration curve.
    """

    name: str
    compute: Callable[[Source], np.ndarray | None]
    neutral: float | Literal["median"]
    monotone: bool
    readers: Literal["trees", "all", "calibration"] = "all"


@dataclass(frozen=True)
class FeatureScores:
    """One feature's scores of some pairs: z-scores against its null if it has one, and else the raw scores."""

    pairs: Pairs
    scores: np.ndarray
    normaliser: Normaliser


class ModalityScores(Protocol):
    """One modality's view of some queries' lists. The pairs are sorted by query, and index the per-track arrays."""

    pairs: Pairs
    summary: np.ndarray  # for each pair; NaN if the modality cannot tell
    seconds: np.ndarray  # each track's length; 0 if it is not known
    amounts: np.ndarray | None  # for each track, how much there is to compare
    hears_any_sound: bool
    whole_summary: np.ndarray  # the same, before any part of a long recording stood for it; see retrieval/parts.py
    can_cut: bool
    summarise: Callable[[Pairs], np.ndarray] | None  # gives the summary of other pairs, if they can be scored

    @property
    def path_extents(self) -> np.ndarray | None:
        """``Scorer.path_extents`` of each query's best matches. The other pairs have empty extents."""


def feature_columns(column: str, raw: np.ndarray, scores: FeatureScores) -> dict[str, np.ndarray]:
    """Return a feature's ``raw`` column, and those that are derived from it."""
    return {column: raw} | derived_columns(column, FEATURE_INPUTS, scores)


def derived_columns(
    owner: str, inputs: Sequence[DerivedInput[Source]], source: Source, *, for_ranker: bool = True
) -> dict[str, np.ndarray]:
    """Compute these ``inputs`` for one ``owner``: a feature, a modality or two modalities."""
    columns = {}
    for derived in inputs:
        if derived.readers == "trees" and not for_ranker:
            continue
        values = derived.compute(source)
        if values is not None:
            columns[derived_column(owner, derived.name)] = values
    return columns


def declaration_of(column: str) -> DerivedInput:
    """Return the declaration of a derived column. An undeclared one is refused, as its neutral value is not known."""
    declared: list[DerivedInput] = [*FEATURE_INPUTS, *MODALITY_INPUTS, *JOINT_INPUTS]
    for derived in declared:
        if derived.name == kind_of(column):
            return derived
    raise InputError(f"{column!r} is not an input that a ranker knows: drop it, or name it modality.feature")


def _query_z_scores(feature: FeatureScores) -> np.ndarray:
    return feature.normaliser.by_query.z_scores(feature.pairs.queries, feature.scores)


def _query_ranks(feature: FeatureScores) -> np.ndarray:
    return feature.normaliser.by_query.reciprocal_ranks(feature.pairs.queries, feature.scores)


def _candidate_z_scores(feature: FeatureScores) -> np.ndarray:
    return feature.normaliser.by_candidate.z_scores(feature.pairs.candidates, feature.scores)


def _candidate_ranks(feature: FeatureScores) -> np.ndarray:
    return feature.normaliser.by_candidate.reciprocal_ranks(feature.pairs.candidates, feature.scores)


def _summary(modality: ModalityScores) -> np.ndarray:
    """The weighted mean of the features' z-scores, from ``summary.summarise``."""
    return modality.summary


def _amount(modality: ModalityScores) -> np.ndarray | None:
    """The log of how much sound, singing or title the poorer track has."""
    if modality.amounts is None:
        return None
    return _where_compared(modality, np.log1p(_smaller(modality, modality.amounts), dtype=np.float32))


def _clip(modality: ModalityScores) -> np.ndarray | None:
    """1 if the shorter track is a clip, and else 0."""
    if not modality.hears_any_sound:
        return None
    return _where_compared(modality, is_clip(_smaller(modality, modality.seconds)))


def _neighbours(modality: ModalityScores) -> np.ndarray:
    """What the summary gains from covers of covers. A candidate that may be a medley passes nothing on."""
    query_seconds = modality.seconds[modality.pairs.queries]
    candidate_seconds = modality.seconds[modality.pairs.candidates]
    may_be_medley = is_long(candidate_seconds) & (candidate_seconds > 2 * query_seconds)
    # A candidate is linked to others as a whole, so a match with only its part must not spread to them.
    summary = np.where(is_long(query_seconds), modality.summary, modality.whole_summary)
    return diffusion_gains(modality.pairs, summary, modality.summarise, ~may_be_medley)


def _part(modality: ModalityScores) -> np.ndarray | None:
    """How much of the summary is owed to the best part of a long recording standing for all of it."""
    return modality.summary - modality.whole_summary if modality.can_cut else None


def _coverage(modality: ModalityScores) -> np.ndarray | None:
    """The share of a track that the scored path runs through, in the track where that is more."""
    extents = modality.path_extents
    return None if extents is None else np.ptp(extents, axis=2).max(1)


def _agreement(modalities: tuple[ModalityScores, ModalityScores]) -> np.ndarray | None:
    """The share of the shorter of two modalities' paths that lies within the other, in the track where that is less."""
    first, second = (modality.path_extents for modality in modalities)
    if first is None or second is None:
        return None
    shared = np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])
    shorter = np.minimum(np.ptp(first, axis=2), np.ptp(second, axis=2))
    return (shared.clip(0) / shorter.clip(1e-3)).min(1)


def _smaller(modality: ModalityScores, by_track: np.ndarray) -> np.ndarray:
    """Return, for each pair, the smaller of its two tracks' values."""
    return np.minimum(by_track[modality.pairs.queries], by_track[modality.pairs.candidates])


def _where_compared(modality: ModalityScores, values: np.ndarray) -> np.ndarray:
    """Return the values as a column that is NaN wherever the modality cannot tell."""
    return np.where(np.isnan(modality.summary), np.nan, values).astype(np.float32)


# A column for each feature, such as ``audio.qmax@query``.
FEATURE_INPUTS: list[DerivedInput[FeatureScores]] = [
    DerivedInput("query", _query_z_scores, neutral=NEUTRAL_Z_SCORE, monotone=True),
    DerivedInput("query_rank", _query_ranks, neutral=_NEUTRAL_RECIPROCAL_RANK, monotone=True),
    DerivedInput("candidate", _candidate_z_scores, neutral=NEUTRAL_Z_SCORE, monotone=True),
    DerivedInput("candidate_rank", _candidate_ranks, neutral=_NEUTRAL_RECIPROCAL_RANK, monotone=True),
]
# A column for each modality, such as ``audio@summary``.
MODALITY_INPUTS: list[DerivedInput[ModalityScores]] = [
    DerivedInput("summary", _summary, neutral=NEUTRAL_Z_SCORE, monotone=True),
    DerivedInput("amount", _amount, neutral="median", monotone=False),
    DerivedInput("clip", _clip, neutral=0, monotone=False, readers="calibration"),
    DerivedInput("neighbours", _neighbours, neutral=0, monotone=True, readers="trees"),
    DerivedInput("coverage", _coverage, neutral=0, monotone=True, readers="trees"),
    DerivedInput("part", _part, neutral=0, monotone=True, readers="trees"),
]
# A column for each two modalities, such as ``audio+phonemes@agreement``.
JOINT_INPUTS: list[DerivedInput[tuple[ModalityScores, ModalityScores]]] = [
    DerivedInput("agreement", _agreement, neutral=0, monotone=True, readers="trees"),
]
