"""Whether more or less of a score means more alike. It is never guessed: where nothing tells, we ask."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.data.labels import Labels
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import Embeddings, Lists, System
from coverfuse.errors import InputError, some
from coverfuse.features.registry import BUILT_IN
from coverfuse.io.pairs import PairTable
from coverfuse.io.schema import feature_column, is_feature, modality_of
from coverfuse.runtime.config import Config

# Words of a name. The last that says it outright decides; the others count only if they agree.
_OUTRIGHT = {-1: re.compile(r".*(dists?|distan.*|dissim.*|diverg.*)"), 1: re.compile(r".*(sims?|similar.*)")}
_HINTED = {
    -1: re.compile(r"costs?|errors?|loss|rank|l2|(sq)?euclidean"),
    1: re.compile(r"prob(a|s|abilit.*)?|pred(s|ict.*)?|conf(idence)?|logits?|.*scores?|cos(ine)?"),
}
_MOST_JUDGED = 200_000  # pairs whose labels are asked
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stated:
    """What the user's options say, by system, feature or column name."""

    distance: Collection[str]
    similarity: Collection[str]

    def check(self, known: Collection[str]) -> None:
        if unknown := {name.lower() for name in [*self.distance, *self.similarity]} - {name.lower() for name in known}:
            raise InputError(f"--distance or --similarity names {some(unknown)}, but the scores are {some(known, 12)}")

    def sign(self, *names: str) -> int:
        for name in names:
            for sign, stated in ((-1, self.distance), (1, self.similarity)):
                if name.lower() in map(str.lower, stated):
                    return sign
        return 0


def orient_systems(systems: Sequence[System], labels: Labels | None, config: Config, learnt: Mapping[str, int]) -> None:
    """Turn every outside score so that more means more alike. ``learnt`` are a ranker's signs by column."""
    stated = Stated(config.distance, config.similarity)
    stated.check(
        [name for system in systems for name in (system.name, *system.signs_by_column(), *system.hints.values())]
    )
    for system in (system for system in systems if not isinstance(system, Embeddings)):
        by_labels = signs_by_labels(system, labels)
        for number, (feature, hint) in enumerate(system.hints.items()):
            column = feature_column(system.name, feature)
            system.signs[number] = stated.sign(column, hint, system.name) or decide_sign(
                system.name if len(system.hints) == 1 else column,
                system.source,
                hint,
                by_ranks=sign_by_ranks(system.table, hint) if isinstance(system, Lists) else 0,
                by_labels=by_labels[number],
                by_ranker=learnt.get(column, 0),
            )


def signs_by_labels(system: System, labels: Labels | None) -> list[int]:
    if labels is None:
        return [0] * len(system.features)
    if isinstance(system, Lists):
        pairs = system.listed[:_MOST_JUDGED]
    else:
        everyone = np.arange(len(labels.works))
        asked = np.flatnonzero(labels.covers)[: max(20, _MOST_JUDGED // len(everyone))]
        pairs = Pairs.product(asked, everyone).without_self()
    relevant = labels.relevant(pairs)
    return [sign_by_labels(scores, relevant) for scores in system.exact(pairs).T]


def decide_sign(name: str, source: str, hint: str, *, by_ranks: int = 0, by_labels: int = 0, by_ranker: int = 0) -> int:
    """1 for a similarity and -1 for a distance, from a column's or format's ``hint`` and the other evidence."""
    advice = f"say which with --distance {name} or --similarity {name}"
    # "score" promises little, so the file's own ranks, and what a ranker learnt, overrule it.
    sign = by_ranks or (by_ranker if hint == "score" else 0) or sign_by_name(hint) or by_ranker
    if sign and by_labels == -sign:
        kinds = ("similarity", "distance")[::sign]
        raise InputError(f"{source}: {name} looks like a {kinds[0]}, but the labels say it is a {kinds[1]}; {advice}")
    if not sign and not by_labels:
        raise InputError(f"{source}: is {name} a distance or a similarity? Nothing tells, so {advice}")
    if not sign:
        log.info("%s: the labels show that %s is a %s", source, name, "similarity" if by_labels > 0 else "distance")
    return sign or by_labels


def sign_by_name(name: str) -> int:
    name = name.lower()
    if is_feature(name) and modality_of(name) in BUILT_IN:
        return 1
    words = re.findall(r"l2|[^\W\d_]+", name)
    outright, hinted = (
        [next(filter(None, (sign * bool(form.fullmatch(word)) for sign, form in forms.items())), 0) for word in words]
        for forms in (_OUTRIGHT, _HINTED)
    )
    return next(filter(None, reversed(outright)), sum(set(hinted)))


def sign_by_ranks(pairs: PairTable, column: str) -> int:
    """Which way a table's main score runs along its ``rank`` column; 0 if it does not."""
    if "rank" not in pairs.cells or column not in ("score", *pairs.scores[:1]) or column == "rank":
        return 0
    ordered = pairs.cells.head(10_000).sort_values(["query", "rank"])
    lists = ordered.groupby("query")
    steps = lists[column].diff()[lists["rank"].diff() > 0]
    return int((steps < 0).any()) - int((steps > 0).any())


def sign_by_labels(scores: np.ndarray, relevant: np.ndarray) -> int:
    """Whether covers score clearly higher or lower than the rest, by Mann-Whitney's test; else 0."""
    known = ~np.isnan(scores)
    ranks, relevant = pd.Series(scores[known]).rank().to_numpy(), relevant[known]
    covers, others = int(relevant.sum()), int((~relevant).sum())
    if not covers or not others:
        return 0
    lean = (ranks[relevant].mean() - (covers + 1) / 2) / others - 0.5
    chance = np.sqrt((covers + others + 1) / (12 * covers * others))
    return int(np.sign(lean)) if abs(lean) > max(0.1, 3 * chance) else 0
