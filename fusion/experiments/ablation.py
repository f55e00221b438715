"""What each modality adds, with the ranker retrained for every subset and every fold."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.eval.significance import interval, shapley
from coverfuse.experiments.findings import Findings, choose_rows
from coverfuse.experiments.study import PLAIN, Study
from coverfuse.io.schema import features_of
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.ranking.calibration import Calibration, probabilities
from coverfuse.ranking.learning import cross_validate_all, learn, learn_plain

_MOST_FOR_EVERY_SUBSET = 6  # modalities; with more, each is only taken alone and left out
Subset = tuple[str, ...]


def run_ablation(
    found: Study,
    *,
    folds: int,
    features: bool,
    rows: Sequence[str],
    by: Sequence[str],
    metrics: Sequence[str],
    importances: pd.Series | None,
) -> Findings:
    """``rows`` and ``metrics`` are the user's choice. Without any rows, the first is the ranker that has everything."""
    examples, modalities = found.examples, found.modalities
    subsets = {_name(chosen, modalities): chosen for chosen in _subsets(modalities)}
    outside, baselines = found.outside_systems(), found.untrained_baselines()
    single = {name: examples.table[name].to_numpy() for name in features_of(examples.table) if features}
    kinds = dict.fromkeys(subsets, "ranker") | dict.fromkeys(outside, "system")
    kinds |= dict.fromkeys([PLAIN, *baselines], "baseline") | {
        name: "feature" for name in single if name not in outside
    }
    chosen = choose_rows(kinds, rows)

    jobs = {name: (own, learn) for name, own in subsets.items()} | {PLAIN: (tuple(modalities), learn_plain)}
    settings, workers = TreeSettings(seed=examples.seed), found.threads()
    trained = dict(zip(jobs, cross_validate_all(examples, list(jobs.values()), settings, folds, workers), strict=True))
    scores = single | baselines | trained
    chances = _held_out_probabilities(found, trained["all"]) if found.protocol.in_detail else None
    measured = {
        name: outside.get(name)
        or found.measure(scores[name], chances if name == "all" else None, in_detail=name == "all")
        for name in dict.fromkeys([*chosen, *subsets])
    }
    for name, own in measured.items():
        own.facts = (
            {"kind": kinds[name]} | ({"modalities": ",".join(subsets[name])} if name in subsets else {}) | own.facts
        )

    extras = [] if importances is None or not features else [importances.rename("importance")]
    if len(modalities) <= _MOST_FOR_EVERY_SUBSET:
        shares = _shapley_shares(found, {own: measured[name].metrics for name, own in subsets.items()})
        extras.append(shares.rename(index=lambda modality: _name((modality,), modalities)))
    systems, more = {name: measured[name] for name in chosen}, pd.concat([pd.DataFrame(), *extras], axis=1)
    return Findings(systems, found.inputs.tracks, found.labels, found.left_out, by, metrics, examples.seed, more)


def _subsets(modalities: Sequence[str]) -> list[Subset]:
    count = len(modalities)
    sizes = range(count, 0, -1) if count <= _MOST_FOR_EVERY_SUBSET else (count, count - 1, 1)
    return [chosen for size in sizes for chosen in itertools.combinations(modalities, size)]


def _name(chosen: Subset, modalities: Sequence[str]) -> str:
    missing = [name for name in modalities if name not in chosen]
    if not missing:
        return "all"
    if len(chosen) == 1:
        return f"{chosen[0]} alone"
    return f"without {missing[0]}" if len(missing) == 1 else " + ".join(chosen)


def _shapley_shares(found: Study, metrics: dict[Subset, pd.DataFrame]) -> pd.DataFrame:
    """By modality: its share of the MAP above that of a random order, and the share's interval."""
    seed = found.examples.seed
    chance = found.measure(np.random.default_rng(seed).random(len(found.examples.table))).metrics
    values = {frozenset(chosen): table["map"].to_numpy() for chosen, table in {(): chance, **metrics}.items()}
    works = found.labels.works[chance.index]
    shares = {name: (share.mean(), *interval(share, works, seed)) for name, share in shapley(values).items()}
    return pd.DataFrame(shares, ["shapley", "shapley_low", "shapley_high"]).T


def _held_out_probabilities(found: Study, scores: np.ndarray) -> np.ndarray:
    """Each pair's, by a calibration that never saw its work."""
    examples, chances = found.examples, np.full(len(scores), np.nan)
    for training, test in examples.split(5):
        if 0 < examples.relevant[training].sum() < len(training):
            share = examples.take(training).share(found.labels.size)
            log_ratios = Calibration.fit(scores[training], examples.relevant[training], share).log_ratio(scores[test])
            chances[test] = probabilities(examples.queries[test], log_ratios, found.labels.size)
    return chances
