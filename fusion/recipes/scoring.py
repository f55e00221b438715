"""Scores the conditions that the bundled ranker is fitted and measured on, and fits nulls to their non-covers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

import coverfuse
from coverfuse.data.manifest import Manifest, by_column
from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import score_queries
from coverfuse.io.schema import SIDES, owners_of
from coverfuse.models.folders import WEIGHTS
from coverfuse.models.hub import BUNDLED
from coverfuse.ranking.nulls import NULLS, Null, bundled_nulls, covariates
from coverfuse.recipes.hard_conditions import Condition

_NULL_PAIRS = 4000  # drawn from each condition
# How much a pair of recordings counts in a modality's nulls, where a pair of supplied features counts 1. Users bring
# audio, and non-covers are more alike in our own chroma than in the HPCP of the other conditions.
_RECORDINGS_WEIGHT = defaultdict(lambda: 3.0, audio=20.0)
NullSample = tuple[np.ndarray, np.ndarray, np.ndarray]  # non-covers' scores, covariates and weights


@dataclass(frozen=True)
class Scored:
    """A condition's candidates table, with rows for ids, and its labels."""

    table: pd.DataFrame
    works: np.ndarray  # by row
    covers: np.ndarray  # by row, how many of its covers are among the candidates
    size: int  # the number of candidates
    manifest: Manifest

    @property
    def relevant(self) -> np.ndarray:
        return self.works[self.table["query"]] == self.works[self.table["candidate"]]

    @property
    def share(self) -> float:
        """The share of a query's candidates that are its covers, on average."""
        return float(self.covers[self.table["query"].unique()].mean() / self.size)

    def alone(self, *modalities: str) -> "Scored":
        """Return the same with only these modalities' columns."""
        kept = [column for column in self.table if column in SIDES or set(owners_of(column)) <= set(modalities)]
        return replace(self, table=self.table[kept])

    def mean_average_precision(self, scores: np.ndarray) -> float:
        return float(score_queries(self.table["query"].to_numpy(), scores, self.relevant, self.covers)["map"].mean())


def score_conditions(conditions: Mapping[str, Condition]) -> Iterator[tuple[str, Scored]]:
    """Yield each condition's name and scores, and then those of the modalities that it also tries alone."""
    for name, condition in conditions.items():
        pipeline = coverfuse.Pipeline(coverfuse.Config(modalities=condition.modalities), "untrained")
        catalogue = pipeline.extract(condition.tracks)
        tracks = catalogue.extracted.tracks
        pairs = pipeline.shortlist(catalogue, catalogue.extracted.queries())
        works = tracks["work"].to_numpy(str)
        covers = (works[:, None] == works[catalogue.is_candidate]).sum(1) - catalogue.is_candidate
        if "source" in tracks:  # the recording that a clip was cut from would be too easy a cover
            sources = tracks["source"].to_numpy(object)
            files = tracks["audio"].map(str).to_numpy(object)
            pairs = pairs[sources[pairs.queries] != files[pairs.candidates]]
            covers = covers - pd.notna(sources)
        table = pd.concat(pipeline.score(catalogue, pairs), ignore_index=True)
        scored = Scored(table, works, covers, int(catalogue.is_candidate.sum()), catalogue.index.manifest)
        yield name, scored
        for modality in condition.alone:
            yield f"{name}, {modality} alone", scored.alone(modality)


def fit_nulls(conditions: Mapping[str, Condition]) -> None:
    """Fit the nulls of the conditions' features, and put them in the bundled ones' place. The others stay."""
    generator = np.random.default_rng(0)
    samples = defaultdict(list)
    for condition in conditions.values():
        for column, sample in _null_samples(condition, generator):
            samples[column].append(sample)
    arrays = {name: array.copy() for name, array in load_file(BUNDLED / NULLS / WEIGHTS).items()}
    for column, of_column in samples.items():
        scores, known, weights = map(np.concatenate, zip(*of_column, strict=True))
        arrays |= {f"{column}/{part}": array for part, array in vars(Null.fit(scores, known, weights)).items()}
    save_file(arrays, BUNDLED / NULLS / WEIGHTS)
    bundled_nulls.cache_clear()


def _null_samples(condition: Condition, generator: np.random.Generator) -> Iterator[tuple[str, NullSample]]:
    """Yield, for each feature's column, its scores of random non-covers."""
    catalogue = coverfuse.Pipeline(coverfuse.Config(modalities=condition.modalities)).extract(condition.tracks)
    works = catalogue.extracted.tracks["work"].to_numpy(str)
    queries = generator.choice(catalogue.extracted.queries(), _NULL_PAIRS)
    candidates = generator.choice(np.flatnonzero(catalogue.is_candidate), _NULL_PAIRS)
    non_covers = Pairs.union([Pairs(queries, candidates)[works[queries] != works[candidates]]])
    for modality, scorers in catalogue.resident.scorers.items():
        if modality in condition.not_for_nulls:
            continue
        weight = _RECORDINGS_WEIGHT[modality] if "audio" in condition.tracks else 1.0
        for scorer in scorers:
            pairs = non_covers[scorer.present[non_covers.queries] & scorer.present[non_covers.candidates]]
            known = covariates(scorer, pairs.queries, pairs.candidates)
            by_feature = scorer.score(pairs.queries, pairs.candidates).T
            for column, scores in zip(by_column(modality, scorer.features), by_feature, strict=True):
                is_scored = ~np.isnan(scores)
                if column not in condition.not_for_nulls:
                    yield column, (scores[is_scored], known[is_scored], np.full(is_scored.sum(), weight))
