"""Ablation: what each modality adds, with the ranker retrained for every subset of modalities and every fold."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from coverfuse.eval.significance import interval, shapley
from coverfuse.experiments.findings import Findings, choose_rows
from coverfuse.experiments.measuring import Measured
from coverfuse.experiments.study import PLAIN, Study
from coverfuse.io.schema import features_of
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.ranking.calibration import Calibration, probabilities
from coverfuse.ranking.learning import cross_validate_all, learn, learn_on_raw_scores

_MAX_MODALITIES_FOR_ALL_SUBSETS = 6  # with more, each modality is only tried alone and left out
_CALIBRATION_FOLDS = 5
_FULL_RANKER = "all"  # the name of the row whose ranker has every modality

Subset = tuple[str, ...]  # names of modalities


def run_ablation(
    study: Study,
    *,
    folds: int,
    features: bool,
    rows: Sequence[str],
    by: Sequence[str],
    metrics: Sequence[str],
    importances: pd.Series | None,
) -> Findings:
    """Cross-validate a ranker for each subset of the modalities, and measure them beside the baselines.

    Args:
        study: The labelled candidates.
        folds: The number of folds of works.
        features: Whether each feature gets a row too.
        rows: The rows to keep, by name or kind. With none, all are kept, and the ranker with everything is first.
        by: Columns of the tracks to slice by.
        metrics: The metrics that the user chose.
        importances: Each feature's importance, to show in its row.
    """
    examples = study.examples
    subsets = {_subset_name(subset, study.modalities): subset for subset in _subsets(study.modalities)}
    outside_systems = study.outside_systems()
    baseline_scores = study.untrained_baselines()
    feature_scores = {}
    if features:
        feature_scores = {name: examples.table[name].to_numpy() for name in features_of(examples.table)}

    kinds = dict.fromkeys(subsets, "ranker")
    kinds |= dict.fromkeys(outside_systems, "system")
    kinds |= dict.fromkeys([PLAIN, *baseline_scores], "baseline")
    kinds |= {name: "feature" for name in feature_scores if name not in outside_systems}
    shown_rows = choose_rows(kinds, rows)  # before any training, so that a wrong name is refused at once

    scores = feature_scores | baseline_scores | _cross_validate_rankers(study, subsets, folds)
    measured = {}
    for name in dict.fromkeys([*shown_rows, *subsets]):  # Shapley values need every subset, shown or not
        result = outside_systems.get(name) or _measure_row(study, name, scores[name])
        facts = {"kind": kinds[name]}
        if name in subsets:
            facts["modalities"] = ",".join(subsets[name])
        result.facts = facts | result.facts
        measured[name] = result

    extra_columns = [pd.DataFrame()]
    if features and importances is not None:
        extra_columns.append(importances.rename("importance"))
    if len(study.modalities) <= _MAX_MODALITIES_FOR_ALL_SUBSETS:
        metrics_by_subset = {subset: measured[name].metrics for name, subset in subsets.items()}
        extra_columns.append(_shapley_shares(study, metrics_by_subset))
    return Findings(
        systems={name: measured[name] for name in shown_rows},
        tracks=study.inputs.tracks,
        labels=study.labels,
        left_out=study.left_out,
        by=by,
        metrics=metrics,
        seed=examples.seed,
        extras=pd.concat(extra_columns, axis=1),
    )


def _subsets(modalities: Sequence[str]) -> list[Subset]:
    """List the subsets of modalities to train a ranker for, the largest first."""
    count = len(modalities)
    sizes = range(count, 0, -1) if count <= _MAX_MODALITIES_FOR_ALL_SUBSETS else (count, count - 1, 1)
    subsets: list[Subset] = []
    for size in sizes:
        subsets.extend(itertools.combinations(modalities, size))
    return subsets


def _subset_name(subset: Subset, modalities: Sequence[str]) -> str:
    """Name a subset's row, such as "all", "audio alone", "without lyrics" or "audio + metadata"."""
    missing = [name for name in modalities if name not in subset]
    if not missing:
        return _FULL_RANKER
    if len(subset) == 1:
        return f"{subset[0]} alone"
    if len(missing) == 1:
        return f"without {missing[0]}"
    return " + ".join(subset)


def _cross_validate_rankers(study: Study, subsets: Mapping[str, Subset], folds: int) -> dict[str, np.ndarray]:
    """Return, by row name, each pair's held-out score from each subset's ranker and from plain LambdaMART."""
    jobs = {name: (subset, learn) for name, subset in subsets.items()}
    jobs[PLAIN] = (tuple(study.modalities), learn_on_raw_scores)
    settings = TreeSettings(seed=study.examples.seed)
    scores = cross_validate_all(study.examples, list(jobs.values()), settings, folds, study.threads())
    return dict(zip(jobs, scores, strict=True))


def _measure_row(study: Study, name: str, scores: np.ndarray) -> Measured:
    """Measure one row's scores. Only the ranker with every modality keeps the details that figures need."""
    if name != _FULL_RANKER:
        return study.measure(scores)
    held_out = _held_out_probabilities(study, scores) if study.protocol.in_detail else None
    return study.measure(scores, held_out, in_detail=True)


def _shapley_shares(study: Study, metrics_by_subset: dict[Subset, pd.DataFrame]) -> pd.DataFrame:
    """Compute each modality's Shapley share of the MAP above that of a random order, with the share's interval.

    The table is indexed by the name of the row that has the modality alone.
    """
    seed = study.examples.seed
    random_scores = np.random.default_rng(seed).random(len(study.examples.table))
    random_metrics = study.measure(random_scores).metrics
    average_precisions: dict[frozenset[str], np.ndarray] = {frozenset(): random_metrics["map"].to_numpy()}
    for subset, metrics in metrics_by_subset.items():
        average_precisions[frozenset(subset)] = metrics["map"].to_numpy()

    works = study.labels.works[random_metrics.index]
    rows = {}
    for modality, share_by_query in shapley(average_precisions).items():
        low, high = interval(share_by_query, works, seed)
        rows[_subset_name((modality,), study.modalities)] = (share_by_query.mean(), low, high)
    return pd.DataFrame(rows, index=["shapley", "shapley_low", "shapley_high"]).T


def _held_out_probabilities(study: Study, scores: np.ndarray) -> np.ndarray:
    """Turn each pair's score into a probability, by a calibration that was fitted without the pair's work.

    A fold's pairs get NaN if the other folds hold only covers, or none.
    """
    examples = study.examples
    collection_size = study.labels.size
    held_out = np.full(len(scores), np.nan)
    for training, test in examples.split(_CALIBRATION_FOLDS):
        relevant = examples.relevant[training]
        if 0 < relevant.sum() < len(training):
            share = examples.take(training).share(collection_size)
            calibration = Calibration.fit(scores[training], relevant, share)
            log_ratios = calibration.log_ratio(scores[test])
            held_out[test] = probabilities(examples.queries[test], log_ratios, collection_size)
    return held_out
