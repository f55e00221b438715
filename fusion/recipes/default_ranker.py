"""Rebuilds the bundled nulls, and then the bundled ranker, from the tuning part of the hard conditions.

python -m coverfuse.recipes.default_ranker DATA_FOLDER
"""

import itertools
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import coverfuse
from coverfuse.data.manifest import Manifest
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import merge_records, training_record
from coverfuse.io.schema import modalities_of
from coverfuse.models.folders import write_card
from coverfuse.models.hub import BUNDLED
from coverfuse.ranking.calibration import Calibration, Calibrations, query_kinds
from coverfuse.ranking.evidence import untrained_scores
from coverfuse.ranking.examples import Examples
from coverfuse.ranking.nulls import NULLS
from coverfuse.recipes.hard_conditions import conditions, youtube_part
from coverfuse.recipes.scoring import Scored, fit_nulls, score_conditions
from coverfuse.runtime.store import Store


def pooled_examples(parts: list[Scored]) -> tuple[Examples, np.ndarray]:
    """Join scored conditions into one set of examples. Return it, and the number of each pair's condition."""
    numbers = np.repeat(np.arange(len(parts)), [len(part.table) for part in parts])
    table = pd.concat([part.table for part in parts], ignore_index=True)
    # To the sentence model, all texts in a language that it lacks are alike, and no condition teaches the trees that.
    table = table.drop(columns=table.filter(like="lyrics.sbert@").columns)
    relevant = np.concatenate([part.relevant for part in parts])
    query_works = pd.Categorical(np.concatenate([part.works[part.table["query"]] for part in parts]))
    candidate_works = np.concatenate([part.works[part.table["candidate"]] for part in parts])
    queries, _ = pd.factorize(Pairs(numbers, table["query"].to_numpy()).keys())
    return Examples(table, queries, relevant, query_works, query_works.categories.get_indexer(candidate_works)), numbers


def fit_ranker(scored: Mapping[str, Scored]) -> coverfuse.Ranker:
    """Fit the ranker, and save the calibration of training-free fusion with the nulls."""
    parts = list(scored.values())
    examples, numbers = pooled_examples(parts)
    cover_shares = np.array([part.share for part in parts])[numbers]
    kinds = query_kinds(examples.table, examples.queries)
    manifest = Manifest()
    for part in parts:
        manifest |= part.manifest

    ranker = coverfuse.Ranker(trees=300, leaves=15, folds=3).fit_examples(examples, manifest)
    held_out = ranker.held_out_scores_
    held_out_curves = Calibrations.fit(kinds, held_out, examples.relevant, cover_shares).curves
    ranker.calibration_ = Calibrations(_curves_of_subsets(ranker, parts) | held_out_curves).unbounded()

    untrained = untrained_scores(examples.table, list(ranker.fusion_.weights))
    untrained_calibration = Calibrations.fit(kinds, untrained, examples.relevant, cover_shares).unbounded()
    write_card(BUNDLED / NULLS, NULLS, untrained=asdict(untrained_calibration))

    for number, (name, part) in enumerate(scored.items()):
        by_ranker = part.mean_average_precision(held_out[numbers == number])
        training_free = part.mean_average_precision(untrained[numbers == number])
        print(f"{name}: cross-validated MAP {by_ranker:.3f}, training-free {training_free:.3f}")
    return ranker


def _curves_of_subsets(ranker: coverfuse.Ranker, parts: list[Scored]) -> dict[str, Calibration]:
    """Fit a curve for each set of modalities that leaving some out of a condition gives.

    LambdaMART leaves the level of a list's scores free, so each set needs its own. These are not cross-validated.
    """
    samples = []
    for part in parts:
        names = modalities_of(part.table)
        for size in range(1, len(names)):
            for subset in itertools.combinations(names, size):
                table = part.alone(*subset).table
                kinds = np.asarray(query_kinds(table, pd.factorize(table["query"])[0]))
                samples.append((kinds, ranker.predict(table), part.relevant, np.full(len(table), part.share)))
    all_kinds, scores, relevant, cover_shares = map(np.concatenate, zip(*samples, strict=True))
    return Calibrations.fit(pd.Categorical(all_kinds), scores, relevant, cover_shares).curves


def main(data: Path) -> None:
    """Rebuild the bundled nulls and ranker from the folder of data sets."""
    tuning = conditions(data, report=False)
    fit_nulls(tuning)
    ranker = fit_ranker(dict(score_conditions(tuning)))
    crowd = tuning["a crowd, by audio"].tracks
    trained_on = (
        youtube_part(data, report=False),
        crowd[crowd["role"] != "candidate"],
        coverfuse.load_tracks(data / "web-covers"),
    )
    records = [training_record(tracks, ["audio", "chroma", "lyrics"], Store()) for tracks in trained_on]
    ranker.trained_on_ = merge_records(records)
    ranker.save(BUNDLED / "ranker")


if __name__ == "__main__":
    typer.run(main)
