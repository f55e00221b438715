"""Turning a job's candidates into a run, with a ranker that fits the job."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from coverfuse.context import features_of, modalities_of, modality_of
from coverfuse.errors import InputError, some
from coverfuse.eval.metrics import ranks_within
from coverfuse.job import Job
from coverfuse.learning import Fusion
from coverfuse.models.hub import BUNDLED
from coverfuse.options import BUILT_IN

if TYPE_CHECKING:
    from coverfuse.ranker import Ranker

UNTRAINED = "untrained"  # in place of a ranker: training-free fusion
_ONLY_WITH_AUDIO = ("whisper", "recogniser")  # roles that tracks with supplied text never use
_LOCATED = 10  # how many of a clip's results say where they matched
log = logging.getLogger(__name__)


def load_ranker(ranker: "Ranker | str | Path | None") -> "Ranker | None":
    """The user's own ranker, if they gave one."""
    if not isinstance(ranker, str | Path) or ranker == UNTRAINED:
        return None if isinstance(ranker, str) else ranker
    from coverfuse.ranker import Ranker

    return Ranker.load(ranker)


def ranker_for(job: Job, ranker: "Ranker | str | Path | None") -> "Ranker | None":
    """The user's ranker, checked against the job; or else the default one. None means training-free fusion."""
    if chosen := load_ranker(ranker):
        _check_fit(chosen, job)
    return _default_ranker(job) if ranker is None else chosen


def _default_ranker(job: Job) -> "Ranker | None":
    """The bundled ranker, unless the job has scores or models that it never saw."""
    strangers = [name for name in job.scorers if name not in BUILT_IN or name in job.systems]
    strangers += [f"your {kind} model" for kind in job.settings.models if kind != "phonemes"]
    if strangers:
        log.info("using training-free fusion, as the default ranker does not know %s", ", ".join(strangers))
        return None
    return load_ranker(BUNDLED / "ranker")


def _check_fit(ranker: "Ranker", job: Job) -> None:
    """Refuse a job whose features would not mean what they meant in the ranker's training."""
    known, used = list(ranker.fusion_.weights), [*(modality.name for modality in job.modalities), *job.systems]
    if unknown := [name for name in used if name not in known]:
        raise InputError(f"the ranker was trained on {', '.join(known)}, and not on {some(unknown)}")
    if job.asked is None and (absent := [name for name in known if name not in (*used, *BUILT_IN)]):
        raise InputError(f"the ranker needs {some(absent)}: give its scores, or leave it out with --modalities")
    for name, system in job.systems.items():
        theirs = {feature for feature in ranker.features_ if modality_of(feature) == name}
        if differing := theirs ^ {f"{name}.{feature.name}" for feature in system.features}:
            raise InputError(f"the ranker and this run do not share the features {some(sorted(differing))}")
    _check_models(ranker, job, complete=False)  # before the long extraction
    job.scorers  # noqa: B018 - the other models are known only now
    _check_models(ranker, job, complete=True)


def _check_models(ranker: "Ranker", job: Job, *, complete: bool) -> None:
    ours, theirs = job.models(), ranker.models_
    for role in sorted({*ours, *theirs} if complete and theirs else ours.keys() & theirs.keys()):
        modality, part = role.split(".")
        if role in ours and role in theirs:
            fits = ours[role]["digest"] == theirs[role]["digest"]
        else:
            fits = part in _ONLY_WITH_AUDIO or modality not in job.scorers
        if not fits:
            was, now = (models.get(role, {"name": "no model"})["name"] for models in (theirs, ours))
            raise InputError(f"the ranker was trained with {was} as {role}, but this run has {now}, which differs")


def make_run(
    job: Job, ranker: "Ranker | None", *, top: int | None, explain: bool, precision: float | None = None
) -> pd.DataFrame:
    """Score, sort and cut each query's list. The result has rows for ids; see ``with_ids``."""
    if precision is not None and ranker is None:
        raise InputError("a precision needs probabilities, which only a trained ranker gives")
    fusion = ranker.fusion_ if ranker else Fusion(dict.fromkeys(job.scorers, 1.0))
    seen = job.seen(*([ranker.trained_on_] if ranker else []))
    parts = []
    for table in job.tables(neighbours=ranker is not None):
        scores = fusion.scores(table)
        ranks = ranks_within(table["query"].to_numpy(), scores)
        run = table[["query", "candidate"]].assign(score=scores, rank=ranks)
        kept = ranks <= (top or len(ranks))
        if ranker:
            run["probability"] = ranker.calibration_.probability(scores, job.catalogue_size)
            kept &= run["probability"].to_numpy() >= (ranker.calibration_.threshold(precision) if precision else 0)
        run, table = run[kept].assign(seen_in_training=seen[run["query"][kept]]), table[kept]
        shares = fusion.shares(table)[modalities_of(table)].add_suffix("@share") if explain and len(table) else None
        parts.append(pd.concat([run, _match_times(job, run, table), table[features_of(table)], shares], axis=1))
    return pd.concat(parts, ignore_index=True)


def _match_times(job: Job, run: pd.DataFrame, table: pd.DataFrame) -> pd.Series | None:
    """For a clip's best results, the second of the candidate at which it starts, by the surest modality."""
    locators = {name: s for name, scorers in job.scorers.items() for s in scorers if s.clips is not None}
    clips = np.any([scorer.clips for scorer in locators.values() if scorer.clips is not None], axis=0)
    if not clips.any():
        return None
    times = pd.Series(np.nan, run.index, name="match_seconds")
    for row in run.index[clips[run["query"]] & (run["rank"] <= _LOCATED)]:
        surest = table.loc[row, [f"{name}@summary" for name in locators]].dropna().sort_values(ascending=False)
        found = (
            locators[modality_of(name)].locate(run.at[row, "query"], run.at[row, "candidate"]) for name in surest.index
        )
        times[row] = round(next((time for time in found if not np.isnan(time)), np.nan), 1)
    return times


def with_ids(table: pd.DataFrame, tracks: pd.DataFrame) -> pd.DataFrame:
    """The table with ids for rows, its queries in the order of the user's tracks."""
    places = tracks.index.to_numpy()[table["query"]]
    table = table.iloc[np.lexsort((table["rank"], places)) if "rank" in table else np.argsort(places, kind="stable")]
    ids = {side: tracks["id"].array.take(table[side].to_numpy()) for side in ("query", "candidate")}
    return table.assign(**ids).reset_index(drop=True)
