"""The ranker: a scikit-learn style estimator on candidates tables, saved as LightGBM text and JSON."""

import itertools
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from coverfuse.calibration import Calibration
from coverfuse.context import features_of, modalities_of, modality_of, with_list_context
from coverfuse.errors import InputError, first_line, some
from coverfuse.eval.metrics import score_queries
from coverfuse.features.collection import digest
from coverfuse.io.atomic import writing_model
from coverfuse.learning import Examples, Fusion, cross_validate, learn
from coverfuse.models.folders import read_card, write_card
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.untrained import evidence

_TREES = "trees.txt"
_SEARCHED = list(itertools.product((3, 7, 15), (0.05, 0.2)))  # leaves and learning rate


class Ranker(BaseEstimator):
    """LambdaMART over a table of ``query``, ``candidate`` and ``modality.feature`` columns.

    ``trees`` is the most that early stopping may keep, watching ``measure`` ("map" or "ndcg"). ``search``
    chooses ``leaves`` and ``learning_rate`` by cross-validation over ``folds`` groups of works.

    >>> table = coverfuse.score("tracks.csv")
    >>> ranker = Ranker().fit(table, table["cover"], groups=table["work"])
    >>> ranker.predict(coverfuse.score("others.csv"))
    """

    def __init__(
        self,
        *,
        trees: int = TreeSettings.trees,
        leaves: int = TreeSettings.leaves,
        learning_rate: float = TreeSettings.learning_rate,
        measure: str = "map",
        search: bool = False,
        folds: int = 5,
    ):
        self.trees, self.leaves, self.learning_rate = trees, leaves, learning_rate
        self.measure, self.search, self.folds = measure, search, folds

    def fit(self, X: pd.DataFrame, y: ArrayLike, groups: ArrayLike | None = None) -> "Ranker":
        """Learn from pairs labelled true or false. ``groups`` is each query's work; by default, the query."""
        if not np.isin(y, (0, 1)).all() or len(np.asarray(y)) != len(X):
            raise InputError("y must be true or false for each pair; for graded labels, pass `labels >= N`")
        table = _checked(X)
        queries = pd.factorize(table["query"])[0]
        works = pd.Series(np.asarray(table["query"] if groups is None else groups)).astype(str)
        of_track = dict(zip(table["query"], works, strict=True))
        # Shuffled within each list, in case the rows came with the covers first.
        order = np.lexsort((np.random.default_rng(0).random(len(table)), queries))
        grouped = pd.Categorical(works)
        theirs = grouped.categories.get_indexer(table["candidate"].map(of_track))
        return self.fit_examples(Examples(table, queries, np.asarray(y, bool), grouped, theirs).take(order))

    def fit_examples(self, examples: Examples, size: int = 0) -> "Ranker":
        """``fit``, for a job's own examples from a catalogue of ``size``."""
        if self.measure not in ("map", "ndcg") or self.folds < 2:
            raise InputError("the measure must be map or ndcg, and there must be at least 2 folds")
        modalities, covers = modalities_of(examples.table), np.bincount(examples.queries, examples.relevant).astype(int)
        given = TreeSettings(self.trees, self.leaves, self.learning_rate, self.measure)
        tried = [given, *(replace(given, leaves=a, learning_rate=b) for a, b in (_SEARCHED if self.search else []))]
        held_out = {settings: cross_validate(examples, modalities, settings, self.folds) for settings in tried}
        self.settings_ = max(
            tried,
            key=lambda s: score_queries(examples.queries, held_out[s], examples.relevant, covers)[self.measure].mean(),
        )
        self.held_out_scores_ = held_out[self.settings_]
        self.calibration_ = Calibration.fit(self.held_out_scores_, examples.relevant, int((covers > 0).sum()), size)
        hardest = examples.hardest(np.arange(len(examples.table)), evidence(examples.table, modalities).sum(1))
        self.fusion_ = learn(examples.take(hardest), modalities, self.settings_)
        self.features_ = features_of(examples.table)
        self.models_: dict[str, dict[str, str]] = {}  # the models behind the features, by role
        self.signs_: dict[str, int] = {}  # of outside scores: -1 for a distance
        self.trained_on_: dict[str, Any] = {}
        self.report_ = pd.DataFrame()
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """A score for each pair. A modality that the table lacks counts as missing."""
        return self.fusion_.scores(self._known(X))

    def predict_proba(self, X: pd.DataFrame, size: int = 0) -> np.ndarray:
        """(pairs, 2): the probabilities of no cover and of a cover, in a catalogue of ``size`` tracks."""
        probability = self.calibration_.probability(self.predict(X), size)
        return np.column_stack([1 - probability, probability])

    def explain(self, X: pd.DataFrame) -> pd.DataFrame:
        """Each modality's share of each pair's score. A row's shares add up to the score."""
        return self.fusion_.shares(self._known(X))

    def score(self, X: pd.DataFrame, y: ArrayLike) -> float:
        """MAP over the table's queries."""
        queries, relevant = pd.factorize(X["query"])[0], np.asarray(y, bool)
        return float(
            score_queries(queries, self.predict(X), relevant, np.bincount(queries, relevant).astype(int))["map"].mean()
        )

    def _known(self, X: pd.DataFrame) -> pd.DataFrame:
        if unknown := [name for name in features_of(X) if modality_of(name) not in self.fusion_.weights]:
            raise InputError(f"the ranker was not trained on {some(unknown)}: drop those columns, or train anew")
        return _checked(X)

    def save(self, folder: str | Path) -> None:
        trees = self.fusion_.trees.model_to_string() if self.fusion_.trees else ""
        with writing_model(Path(folder), "ranker") as staging:
            (staging / _TREES).write_bytes(trees.encode())
            write_card(
                staging,
                "ranker",
                parameters=self.get_params(),
                settings=asdict(self.settings_),
                features=self.features_,
                weights=self.fusion_.weights,
                inputs=list(self.fusion_.inputs),
                trees=digest(trees),
                calibration=asdict(self.calibration_),
                models=self.models_,
                signs=self.signs_,
                report=self.report_.astype(object).where(self.report_.notna(), None).to_dict("records"),
                trained_on=self.trained_on_,
            )

    @classmethod
    def load(cls, folder: str | Path) -> "Ranker":
        import lightgbm

        card = read_card(Path(folder), "ranker")
        try:
            trees = Path(folder, _TREES).read_text(encoding="utf-8")
            if digest(trees) != card["trees"]:  # LightGBM may crash on a damaged file
                raise ValueError(f"{_TREES} is not the file that was saved")
            ranker = cls(**card["parameters"])
            ranker.fusion_ = Fusion(card["weights"], card["inputs"], lightgbm.Booster(model_str=trees))
            ranker.settings_, ranker.calibration_ = TreeSettings(**card["settings"]), Calibration(**card["calibration"])
            ranker.features_, ranker.models_, ranker.signs_ = card["features"], card["models"], card["signs"]
            ranker.report_, ranker.trained_on_ = pd.DataFrame(card["report"]), card["trained_on"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder}: the ranker is damaged ({first_line(error)})") from error
        return ranker


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    if not {"query", "candidate"} <= set(table) or not features_of(table):
        raise InputError("a candidates table needs the columns query, candidate and at least one modality.feature")
    return with_list_context(table)
