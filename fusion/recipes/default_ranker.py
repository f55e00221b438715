"""Rebuild the bundled nulls, and then the bundled ranker, from the hard conditions' tuning part.

python -m coverfuse.recipes.default_ranker DATA_FOLDER
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from safetensors.numpy import save_file

import coverfuse
from coverfuse.data.manifest import Manifest, by_column
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import merge_records, training_record
from coverfuse.eval.metrics import score_queries
from coverfuse.io.schema import SIDES, modalities_of, owners_of
from coverfuse.models.folders import WEIGHTS, write_card
from coverfuse.models.hub import BUNDLED
from coverfuse.ranking.calibration import Calibration, Calibrations, query_kinds
from coverfuse.ranking.evidence import untrained_scores
from coverfuse.ranking.examples import Examples
from coverfuse.ranking.nulls import NULLS, Null, bundled_nulls, covariates
from coverfuse.recipes.hard_conditions import Condition, conditions, youtube_part
from coverfuse.runtime.store import Store

_NULL_PAIRS = 4000  # from each condition
# Strangers are more alike in our own chroma than in the HPCP of the other conditions, and users bring audio.
_RECORDINGS_WEIGHT = defaultdict(lambda: 3.0, audio=20.0)


@dataclass(frozen=True)
class Scored:
    """A condition's candidates table, with rows for ids, and the truth."""

    table: pd.DataFrame
    works: np.ndarray  # by row
    covers: np.ndarray  # by row: how many the candidates hold
    size: int
    manifest: Manifest

    @property
    def relevant(self) -> np.ndarray:
        return self.works[self.table["query"]] == self.works[self.table["candidate"]]

    @property
    def share(self) -> float:
        return float(self.covers[self.table["query"].unique()].mean() / self.size)

    def alone(self, *modalities: str) -> "Scored":
        kept = [c for c in self.table if c in SIDES or set(owners_of(c)) <= set(modalities)]
        return replace(self, table=self.table[kept])

    def mean_average_precision(self, scores: np.ndarray) -> float:
        return float(score_queries(self.table["query"].to_numpy(), scores, self.relevant, self.covers)["map"].mean())


def score_conditions(found: Mapping[str, Condition]) -> Iterator[tuple[str, Scored]]:
    for name, condition in found.items():
        pipeline = coverfuse.Pipeline(coverfuse.Config(modalities=condition.modalities), "untrained")
        catalogue = pipeline.extract(condition.tracks)
        tracks, pairs = catalogue.extracted.tracks, pipeline.shortlist(catalogue, catalogue.extracted.queries())
        works, offered = tracks["work"].to_numpy(str), catalogue.is_candidate
        covers = (works[:, None] == works[offered]).sum(1) - offered
        if "source" in tracks:  # a clip's own recording would be too easy
            sources, files = tracks["source"].to_numpy(object), tracks["audio"].map(str).to_numpy(object)
            pairs, covers = pairs[sources[pairs.queries] != files[pairs.candidates]], covers - pd.notna(sources)
        table = pd.concat(pipeline.score(catalogue, pairs), ignore_index=True)
        scored = Scored(table, works, covers, int(offered.sum()), catalogue.index.manifest)
        yield name, scored
        yield from ((f"{name}, {modality} alone", scored.alone(modality)) for modality in condition.alone)


def fit_nulls(found: Mapping[str, Condition]) -> None:
    """On strangers from every condition. Recordings count for more, as they are few."""
    samples, generator = defaultdict(list), np.random.default_rng(0)
    for condition in found.values():
        catalogue = coverfuse.Pipeline(coverfuse.Config(modalities=condition.modalities)).extract(condition.tracks)
        works = catalogue.extracted.tracks["work"].to_numpy(str)
        queries, candidates = catalogue.extracted.queries(), np.flatnonzero(catalogue.is_candidate)
        drawn = Pairs(*(generator.choice(rows, _NULL_PAIRS) for rows in (queries, candidates)))
        drawn = Pairs.union([drawn[works[drawn.queries] != works[drawn.candidates]]])
        for name, scorers in catalogue.resident.scorers.items():
            for scorer in scorers if name not in condition.unfair else ():
                pairs = drawn[scorer.present[drawn.queries] & scorer.present[drawn.candidates]]
                known = covariates(scorer, pairs.queries, pairs.candidates)
                weights = np.full(len(pairs), _RECORDINGS_WEIGHT[name] if "audio" in condition.tracks else 1.0)
                scores = scorer.score(pairs.queries, pairs.candidates).T
                for column, own in zip(by_column(name, scorer.features), scores, strict=True):
                    if column not in condition.unfair:
                        samples[column].append((own, known, weights))
    nulls = {column: Null.fit(*map(np.concatenate, zip(*parts, strict=True))) for column, parts in samples.items()}
    arrays = {f"{column}/{part}": array for column, null in nulls.items() for part, array in vars(null).items()}
    save_file(arrays, BUNDLED / NULLS / WEIGHTS)
    bundled_nulls.cache_clear()


def fit_ranker(scored: Mapping[str, Scored]) -> coverfuse.Ranker:
    parts = list(scored.values())
    owners = np.repeat(np.arange(len(parts)), [len(part.table) for part in parts])
    table = pd.concat([part.table for part in parts], ignore_index=True)
    # To the sentence model, all texts in a language that it lacks are alike, and no condition teaches the trees that.
    table = table.drop(columns=table.filter(like="lyrics.sbert@").columns)
    relevant, shares = np.concatenate([part.relevant for part in parts]), np.array([part.share for part in parts])
    ours, theirs = (np.concatenate([part.works[part.table[side]] for part in parts]) for side in SIDES)
    works = pd.Categorical(ours)
    queries, _ = pd.factorize(Pairs(owners, table["query"].to_numpy()).keys())
    examples = Examples(table, queries, relevant, works, works.categories.get_indexer(theirs))
    manifest = Manifest()
    for part in parts:
        manifest |= part.manifest
    ranker = coverfuse.Ranker(trees=300, leaves=15, folds=3).fit_examples(examples, manifest)
    held_out = ranker.held_out_scores_
    kinds = query_kinds(table, queries)
    held_out_curves = Calibrations.fit(kinds, held_out, relevant, shares[owners]).curves
    ranker.calibration_ = Calibrations(_curves_of_subsets(ranker, parts) | held_out_curves).unbounded()
    untrained = untrained_scores(table, list(ranker.fusion_.weights))
    write_card(
        BUNDLED / NULLS,
        NULLS,
        untrained=asdict(Calibrations.fit(kinds, untrained, relevant, shares[owners]).unbounded()),
    )
    for number, (name, part) in enumerate(scored.items()):
        ranked, plain = (part.mean_average_precision(scores[owners == number]) for scores in (held_out, untrained))
        print(f"{name}: cross-validated MAP {ranked:.3f}, training-free {plain:.3f}")
    return ranker


def _curves_of_subsets(ranker: coverfuse.Ranker, parts: list[Scored]) -> dict[str, Calibration]:
    """LambdaMART leaves the level of a list's scores free, so each set of modalities needs a curve of its own.

    Sets that no condition has are made by leaving modalities out. Their scores are not cross-validated.
    """
    found = []
    for part in parts:
        names = modalities_of(part.table)
        for subset in (subset for size in range(1, len(names)) for subset in itertools.combinations(names, size)):
            table = part.alone(*subset).table
            kinds = np.asarray(query_kinds(table, pd.factorize(table["query"])[0]))
            found.append((kinds, ranker.predict(table), part.relevant, np.full(len(table), part.share)))
    every_kind, scores, relevant, shares = map(np.concatenate, zip(*found, strict=True))
    return Calibrations.fit(pd.Categorical(every_kind), scores, relevant, shares).curves


def main(data: Path) -> None:
    found = conditions(data, report=False)
    fit_nulls(found)
    ranker = fit_ranker(dict(score_conditions(found)))
    crowd = found["a crowd, by audio"].tracks
    taught = (
        youtube_part(data, report=False),
        crowd[crowd["role"] != "candidate"],
        coverfuse.load_tracks(data / "web-covers"),
    )
    ranker.trained_on_ = merge_records(training_record(part, ["audio", "chroma", "lyrics"], Store()) for part in taught)
    ranker.save(BUNDLED / "ranker")


if __name__ == "__main__":
    typer.run(main)
