"""What each modality adds, with the ranker retrained for every subset and every fold."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.eval.significance import interval, shapley
from coverfuse.experiments.slices import compare_slices
from coverfuse.experiments.study import Study
from coverfuse.io.schema import features_of
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.ranking.learning import cross_validate
from coverfuse.runtime.workers import Threads

_MOST_FOR_EVERY_SUBSET = 6  # modalities; with more, each is only taken alone and left out
Subset = tuple[str, ...]


def run_ablation(found: Study, *, folds: int, features: bool, by: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, and the cross-validated scores of the ranker that has every modality."""
    settings, subsets, table = TreeSettings(), _subsets(found.modalities), found.examples.table
    validate = functools.partial(cross_validate, found.examples, settings=settings, folds=folds)
    trained = list(Threads(found.catalogue.resources.settings.jobs).map(validate, subsets, "ablating"))
    named = {_name(chosen, found.modalities): chosen for chosen in subsets}
    kinds = {
        "ranker": dict(zip(named, trained, strict=True)),
        "baseline": found.baselines(settings, folds),
        "feature": {name: table[name].to_numpy() for name in features_of(table) if features},
    }
    metrics = {name: found.metrics(scores) for systems in kinds.values() for name, scores in systems.items()}
    result = compare_slices(metrics, found.labels.works, found.inputs.tracks, by)
    result["seen_in_training"] = found.left_out
    result.insert(1, "kind", result["name"].map({name: kind for kind, systems in kinds.items() for name in systems}))
    result.insert(2, "modalities", result["name"].map({name: ",".join(chosen) for name, chosen in named.items()}))
    if len(found.modalities) <= _MOST_FOR_EVERY_SUBSET:
        shares = _shapley_shares(found, {chosen: metrics[name] for name, chosen in named.items()})
        result = result.join(shares, on="modalities")
        if "slice" in result:
            result.loc[result["slice"] != "all", shares.columns] = np.nan
    return result, trained[0]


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
    chance = found.metrics(np.random.default_rng(0).random(len(found.examples.table)))
    values = {frozenset(chosen): table["map"].to_numpy() for chosen, table in {(): chance, **metrics}.items()}
    works = found.labels.works[chance.index]
    shares = {name: (share.mean(), *interval(share, works)) for name, share in shapley(values).items()}
    return pd.DataFrame(shares, ["shapley", "shapley_low", "shapley_high"]).T
