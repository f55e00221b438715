"""Deciding whether another system's score is a similarity (sign 1) or a distance (sign -1).

The sign is never guessed. A sign of 0 means "cannot tell", and where nothing can, the user is asked to say.
"""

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
from coverfuse.features.registry import is_built_in_feature
from coverfuse.io.pairs import PairTable
from coverfuse.io.schema import feature_column, is_feature
from coverfuse.runtime.config import Config

# By sign, the words of a name that state it outright.
_EXPLICIT_WORDS = {
    -1: re.compile(r".*(dists?|distan.*|dissim.*|diverg.*)"),
    1: re.compile(r".*(sims?|similar.*)"),
}
# By sign, the words that only suggest it.
_SUGGESTIVE_WORDS = {
    -1: re.compile(r"costs?|errors?|loss|rank|l2|(sq)?euclidean"),
    1: re.compile(r"prob(a|s|abilit.*)?|pred(s|ict.*)?|conf(idence)?|logits?|.*scores?|cos(ine)?"),
}
_SIGN_NAMES = {1: "similarity", -1: "distance"}  # for messages
_RANK_SAMPLE_ROWS = 10_000  # how many of a table's first rows are checked against its ranks
_LABEL_SAMPLE_PAIRS = 200_000  # about how many pairs are checked against their labels
_LABEL_SAMPLE_MIN_QUERIES = 20  # of a matrix, at least this many queries are checked, however many pairs that makes
_MIN_AUC_MARGIN = 0.1  # labels show a sign only if the area under the ROC curve is further than this from 0.5
_MIN_STANDARD_ERRORS = 3  # and also further than this many of its standard errors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StatedSigns:
    """The names of systems, features or columns that the user gave to ``--distance`` and ``--similarity``."""

    distance: Collection[str]
    similarity: Collection[str]

    def check(self, known: Collection[str]) -> None:
        """Raise an error if the user gave a name that is not among the ``known`` ones."""
        stated = {name.lower() for name in [*self.distance, *self.similarity]}
        unknown = stated - {name.lower() for name in known}
        if unknown:
            raise InputError(f"--distance or --similarity names {some(unknown)}, but the scores are {some(known, 12)}")

    def sign(self, *names: str) -> int:
        """Return the sign of the first of these names that the user gave, or 0 if they gave none of them."""
        for name in names:
            if name.lower() in map(str.lower, self.distance):
                return -1
            if name.lower() in map(str.lower, self.similarity):
                return 1
        return 0


def orient_systems(
    systems: Sequence[System], labels: Labels | None, config: Config, ranker_signs: Mapping[str, int]
) -> None:
    """Set each system's ``signs``, so that a higher score always means more alike.

    ``ranker_signs`` are the signs, by column, that a ranker was trained with.
    """
    stated = StatedSigns(config.distance, config.similarity)
    known_names = []
    for system in systems:
        known_names += [system.name, *system.signs_by_column(), *system.hints.values()]
    stated.check(known_names)

    for system in systems:
        if isinstance(system, Embeddings):  # we compare those ourselves, and always by a similarity
            continue
        label_signs = signs_by_labels(system, labels)
        for position, (feature, hint) in enumerate(system.hints.items()):
            column = feature_column(system.name, feature)
            sign = stated.sign(column, hint, system.name)
            if not sign:
                sign = decide_sign(
                    system.name if len(system.hints) == 1 else column,
                    system.source,
                    hint,
                    by_ranks=sign_by_ranks(system.table, hint) if isinstance(system, Lists) else 0,
                    by_labels=label_signs[position],
                    by_ranker=ranker_signs.get(column, 0),
                )
            system.signs[position] = sign


def signs_by_labels(system: System, labels: Labels | None) -> list[int]:
    """Find the sign that the labels show for each of a system's features, on a sample of its pairs."""
    if labels is None:
        return [0] * len(system.features)
    if isinstance(system, Lists):
        pairs = system.listed[:_LABEL_SAMPLE_PAIRS]
    else:
        all_rows = np.arange(len(labels.works))
        query_count = max(_LABEL_SAMPLE_MIN_QUERIES, _LABEL_SAMPLE_PAIRS // len(all_rows))
        queries = np.flatnonzero(labels.covers)[:query_count]
        pairs = Pairs.product(queries, all_rows).without_self()
    relevant = labels.relevant(pairs)
    return [sign_by_labels(scores, relevant) for scores in system.exact(pairs).T]


def decide_sign(name: str, source: str, hint: str, *, by_ranks: int = 0, by_labels: int = 0, by_ranker: int = 0) -> int:
    """Choose 1 for a similarity or -1 for a distance, from the signs that each kind of evidence gives.

    ``hint`` is what a column or a file format calls the score, and ``name`` is what the user's options would call it.
    Raise an error if nothing tells the sign, or if the labels contradict the other evidence.
    """
    if hint == "score":  # that name promises little, so what a ranker learnt overrules it
        sign = by_ranks or by_ranker or sign_by_name(hint)
    else:
        sign = by_ranks or sign_by_name(hint) or by_ranker

    advice = f"say which with --distance {name} or --similarity {name}"
    if sign and by_labels == -sign:
        raise InputError(
            f"{source}: {name} looks like a {_SIGN_NAMES[sign]}, "
            f"but the labels say it is a {_SIGN_NAMES[by_labels]}; {advice}"
        )
    if sign:
        return sign
    if not by_labels:
        raise InputError(f"{source}: is {name} a distance or a similarity? Nothing tells, so {advice}")
    log.info("%s: the labels show that %s is a %s", source, name, _SIGN_NAMES[by_labels])
    return by_labels


def sign_by_name(name: str) -> int:
    """Find the sign that the words of a name imply, or 0.

    The last word that states it outright decides. Words that only suggest a sign count if they all agree.
    """
    name = name.lower()
    if is_feature(name) and is_built_in_feature(name):
        return 1
    words = re.findall(r"l2|[^\W\d_]+", name)
    for word in reversed(words):
        if sign := _sign_of_word(word, _EXPLICIT_WORDS):
            return sign
    suggested = {_sign_of_word(word, _SUGGESTIVE_WORDS) for word in words} - {0}
    return suggested.pop() if len(suggested) == 1 else 0


def _sign_of_word(word: str, patterns: dict[int, re.Pattern[str]]) -> int:
    """Return the sign of the first pattern that matches, or 0. Distances come first: "dissim" also ends in "sim"."""
    for sign, pattern in patterns.items():
        if pattern.fullmatch(word):
            return sign
    return 0


def sign_by_ranks(pairs: PairTable, column: str) -> int:
    """Find the sign of a table's main score from its ``rank`` column.

    It is 1 if the score only falls down each query's list, -1 if it only rises, and else 0.
    """
    is_main_score = column in ("score", *pairs.scores[:1]) and column != "rank"
    if "rank" not in pairs.cells or not is_main_score:
        return 0
    sample = pairs.cells.head(_RANK_SAMPLE_ROWS).sort_values(["query", "rank"])
    by_query = sample.groupby("query")
    is_next_rank = by_query["rank"].diff() > 0
    steps = by_query[column].diff()[is_next_rank]
    falls = (steps < 0).any()
    rises = (steps > 0).any()
    if falls == rises:
        return 0
    return 1 if falls else -1


def sign_by_labels(scores: np.ndarray, relevant: np.ndarray) -> int:
    """Return 1 if covers score clearly higher than non-covers, -1 if clearly lower, and else 0.

    This is the Mann-Whitney U test, with U scaled to the area under the ROC curve (AUC).
    """
    is_scored = ~np.isnan(scores)
    ranks = pd.Series(scores[is_scored]).rank().to_numpy()
    relevant = relevant[is_scored]
    covers = int(relevant.sum())
    non_covers = int((~relevant).sum())
    if not covers or not non_covers:
        return 0
    auc = (ranks[relevant].mean() - (covers + 1) / 2) / non_covers
    standard_error = np.sqrt((covers + non_covers + 1) / (12 * covers * non_covers))  # if scores were random
    is_clear = abs(auc - 0.5) > max(_MIN_AUC_MARGIN, _MIN_STANDARD_ERRORS * standard_error)
    if not is_clear:
        return 0
    return 1 if auc > 0.5 else -1
