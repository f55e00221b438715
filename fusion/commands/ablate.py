"""``ablate``: what each modality adds, with the ranker retrained for every subset and every fold."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from coverfuse.context import features_of
from coverfuse.errors import InputError
from coverfuse.eval.significance import interval, shapley
from coverfuse.examples import Study, study
from coverfuse.inputs import read_inputs
from coverfuse.io import writing
from coverfuse.io.tables import Source
from coverfuse.learning import cross_validate
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.options import Options, as_list
from coverfuse.report import write_report
from coverfuse.slices import check_columns, compare_slices
from coverfuse.workers import Threads

_MOST_FOR_EVERY_SUBSET = 6  # modalities; with more, each is only taken alone and left out
Subset = tuple[str, ...]


def ablate(
    tracks: Source | None = None,
    *,
    candidates: Source | None = None,
    subset: str | None = None,
    relevant_from: float | None = None,
    features: bool = False,
    by: Sequence[str] = (),
    folds: int = 5,
    include_seen: bool = False,
    output: str | Path | Sequence[str | Path] | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Cross-validate, over works, a ranker for every subset of the modalities, beside untrained baselines.

    Each row has a ``name``, a ``kind`` ("ranker", "baseline" or, with ``features``, "feature"), the metrics
    of ``evaluate``, and a test against the first row, which uses everything. A single modality's row also
    has its ``shapley`` share of MAP. Slices are by language, instrumental and the columns ``by``.

    >>> coverfuse.ablate("tracks.csv", output=["report.html", "table.tex"])
    """
    for path in as_list(output):
        writing.check_output(path, [*writing.REPORTS, ".html"], tracks, candidates)
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")
    inputs = read_inputs(tracks, None, candidates, subset, options)
    usual = [
        name for name in ("language", "instrumental") if name in inputs.tracks and inputs.tracks[name].nunique() > 1
    ]
    by = check_columns(inputs.tracks, [*usual, *as_list(by)])
    found = study(inputs, options, relevant_from=relevant_from, include_seen=include_seen)
    settings, subsets = TreeSettings(), _subsets(found.modalities)
    validate = functools.partial(cross_validate, found.examples, settings=settings, folds=folds)
    trained = list(Threads(found.job.settings.jobs).map(validate, subsets, "ablating"))
    names = [_name(chosen, found.modalities) for chosen in subsets]
    table = found.examples.table
    kinds = {
        "ranker": dict(zip(names, trained, strict=True)),
        "baseline": found.baselines(settings, folds),
        "feature": {name: table[name].to_numpy() for name in features_of(table) if features},
    }
    metrics = {name: found.metrics(scores) for systems in kinds.values() for name, scores in systems.items()}
    result = compare_slices(metrics, found.labels.works, inputs.tracks, by).assign(seen_in_training=found.left_out)
    result.insert(1, "kind", result["name"].map({name: kind for kind, systems in kinds.items() for name in systems}))
    result.insert(2, "modalities", result["name"].map(dict(zip(names, map(",".join, subsets), strict=True))))
    if len(found.modalities) <= _MOST_FOR_EVERY_SUBSET:
        shares = _shapley_shares(found, {chosen: metrics[name] for chosen, name in zip(subsets, names, strict=True)})
        result = result.join(shares, on="modalities")
        result.loc[result.get("slice", pd.Series("all", result.index)) != "all", shares.columns] = np.nan
    for path in as_list(output):
        if Path(path).suffix.lower() == ".html":
            write_report(Path(path), result, found, trained[0])
        else:
            writing.write(result, path, writing.REPORTS)
    return result


def _subsets(modalities: Sequence[str]) -> list[Subset]:
    count = len(modalities)
    sizes = range(count, 0, -1) if count <= _MOST_FOR_EVERY_SUBSET else (count, count - 1, 1)
    return [chosen for size in sizes for chosen in itertools.combinations(modalities, size)]


def _name(chosen: Subset, modalities: Sequence[str]) -> str:
    missing = [name for name in modalities if name not in chosen]
    if not missing:
        return "all"
    return (
        f"{chosen[0]} alone"
        if len(chosen) == 1
        else f"without {missing[0]}"
        if len(missing) == 1
        else " + ".join(chosen)
    )


def _shapley_shares(found: Study, metrics: dict[Subset, pd.DataFrame]) -> pd.DataFrame:
    """By modality: its share of the MAP above that of a random order, and the share's interval."""
    chance = found.metrics(np.random.default_rng(0).random(len(found.examples.table)))
    values = {frozenset(chosen): table["map"].to_numpy() for chosen, table in {(): chance, **metrics}.items()}
    works = found.labels.works[chance.index]
    shares = {name: (share.mean(), *interval(share, works)) for name, share in shapley(values).items()}
    return pd.DataFrame(shares, ["shapley", "shapley_low", "shapley_high"]).T
