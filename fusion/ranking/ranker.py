"""The ranker: a scikit-learn style estimator on candidates tables, saved as LightGBM text and JSON."""

import itertools
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from coverfuse.data.manifest import Manifest
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import Record, merge_records, scores_record, training_record
from coverfuse.errors import InputError, first_line, some
from coverfuse.eval.metrics import score_queries
from coverfuse.features.arrays import digest
from coverfuse.features.registry import BUILT_IN, find_modality
from coverfuse.io.atomic import writing_model
from coverfuse.io.schema import SIDES, derived_column, features_of, modalities_of, modality_of
from coverfuse.io.tables import as_text
from coverfuse.migrations.cards import upgrade_ranker_card
from coverfuse.models.folders import read_card, user_path, write_card
from coverfuse.models.lambdamart import TreeSettings, read_trees
from coverfuse.ranking.bare_tables import normalised_by_lists
from coverfuse.ranking.calibration import Calibrations, probabilities, query_kinds
from coverfuse.ranking.evidence import untrained_log_ratios
from coverfuse.ranking.examples import Examples
from coverfuse.ranking.importance import feature_importances
from coverfuse.ranking.learning import Fusion, cross_validate, hardest_examples, learn
from coverfuse.ranking.summary import with_summaries

_TREES = "trees.txt"
_SEARCHED = list(itertools.product((3, 7, 15), (0.05, 0.2)))  # leaves and learning rate


class Ranker(BaseEstimator):
    """LambdaMART over a table of ``query``, ``candidate`` and ``modality.feature`` columns.

    Args:
        trees: The most that early stopping may keep.
        leaves: Of each tree.
        learning_rate: Of boosting.
        measure: What early stopping and the search watch: "map" or "ndcg".
        search: Whether to choose ``leaves`` and ``learning_rate`` by cross-validation.
        folds: The groups of works in that cross-validation.
        seed: Of the folds and of the trees' sampling.

    Attributes:
        report_: After ``train``, how it compares with simpler methods on held-out works.
        feature_importances_: By feature, its share of how far the scores move when one is shuffled.

    Example:
        >>> table = coverfuse.score("demo/tracks.csv")
        >>> ranker = coverfuse.Ranker().fit(table, table["cover"], groups=table["work"])
        >>> ranker.predict(table)
    """

    trained_on_: Record

    def __init__(
        self,
        *,
        trees: int = TreeSettings.trees,
        leaves: int = TreeSettings.leaves,
        learning_rate: float = TreeSettings.learning_rate,
        measure: str = "map",
        search: bool = False,
        folds: int = 5,
        seed: int = 0,
    ):
        self.trees, self.leaves, self.learning_rate = trees, leaves, learning_rate
        self.measure, self.search, self.folds, self.seed = measure, search, folds, seed

    def fit(self, X: pd.DataFrame, y: ArrayLike, groups: ArrayLike | None = None) -> "Ranker":
        """Learn from the pairs ``X``, with ``y`` true for covers. ``groups`` is the query's work, or the query."""
        if not np.isin(y, (0, 1)).all() or len(np.asarray(y)) != len(X):
            raise InputError("y must be true or false for each pair; for graded labels, pass `labels >= N`")
        manifest = _built_in(modalities_of(X))
        table = with_summaries(_checked(X), manifest.features)
        queries = pd.factorize(table["query"])[0]
        works = pd.Series(np.asarray(table["query"] if groups is None else groups)).astype(str)
        of_track = dict(zip(table["query"], works, strict=True))
        # Shuffled within each list, in case the rows came with the covers first.
        order = np.lexsort((np.random.default_rng(0).random(len(table)), queries))
        grouped = pd.Categorical(works)
        theirs = grouped.categories.get_indexer(table["candidate"].map(of_track))
        examples = Examples(table, queries, np.asarray(y, bool), grouped, theirs, self.seed)
        self.fit_examples(examples.take(order), manifest)
        self.trained_on_ = _record_of(X, examples.relevant, None if groups is None else works.to_numpy())
        return self

    def fit_examples(self, examples: Examples, manifest: Manifest, size: int = 0) -> "Ranker":
        """``fit``, for a study's ``examples``, scored as the ``manifest`` says in a catalogue of ``size``."""
        if self.measure not in ("map", "ndcg") or self.folds < 2:
            raise InputError("the measure must be map or ndcg, and there must be at least 2 folds")
        modalities, covers = modalities_of(examples.table), np.bincount(examples.queries, examples.relevant).astype(int)
        given = TreeSettings(self.trees, self.leaves, self.learning_rate, self.measure, self.seed)
        tried = [given, *(replace(given, leaves=a, learning_rate=b) for a, b in (_SEARCHED if self.search else []))]
        held_out = {settings: cross_validate(examples, modalities, settings, self.folds) for settings in tried}
        metrics = {s: score_queries(examples.queries, held_out[s], examples.relevant, covers) for s in tried}
        self.settings_ = max(tried, key=lambda settings: metrics[settings][self.measure].mean())
        self.held_out_scores_ = held_out[self.settings_]
        self.calibration_ = Calibrations.fit(
            query_kinds(examples.table, examples.queries),
            self.held_out_scores_,
            examples.relevant,
            examples.share(size),
        )
        hardest = hardest_examples(examples, modalities)
        self.fusion_ = learn(hardest, modalities, self.settings_)
        self.features_ = features_of(examples.table)
        self.feature_importances_ = feature_importances(self.fusion_, hardest.table, manifest.features)
        self.manifest_ = manifest
        self.comparisons_: dict[str, list[str]] = {}  # of outside embeddings, by system
        self.signs_: dict[str, int] = {}  # of outside scores: -1 for a distance
        self.trained_on_ = {}
        self.report_ = pd.DataFrame()
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """A score for each pair of ``X``. A modality that the table lacks counts as missing."""
        return self.fusion_.scores(self._known(X))

    def predict_proba(self, X: pd.DataFrame, size: int = 0) -> np.ndarray:
        """For each pair of ``X``, the chances of no cover and of a cover, among ``size`` tracks or those listed."""
        table = self._known(X)
        log_ratios = self.log_ratios(table, self.fusion_.scores(table))
        probability = probabilities(pd.factorize(table["query"])[0], log_ratios, size)
        return np.column_stack([1 - probability, probability])

    def log_ratios(self, X: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        """The log-likelihood ratio of each pair of ``X``, which has these ``scores``."""
        queries = pd.factorize(X["query"])[0]
        with_nulls = [name for name in modalities_of(X) if derived_column(name, "amount") in X]
        ours = X[[column for column in X if modality_of(column) in with_nulls]]
        otherwise = untrained_log_ratios(ours, query_kinds(ours, queries)) if with_nulls else 0
        return self.calibration_.log_ratios(query_kinds(X, queries), scores, otherwise)

    def explain(self, X: pd.DataFrame) -> pd.DataFrame:
        """Each modality's share of the score of each pair of ``X``. A row's shares add up to the score."""
        return self.fusion_.shares(self._known(X))

    def score(self, X: pd.DataFrame, y: ArrayLike) -> float:
        """MAP over the queries of ``X``, where ``y`` is true for covers."""
        queries, relevant = pd.factorize(X["query"])[0], np.asarray(y, bool)
        covers = np.bincount(queries, relevant).astype(int)
        return float(score_queries(queries, self.predict(X), relevant, covers)["map"].mean())

    def _known(self, X: pd.DataFrame) -> pd.DataFrame:
        if unknown := [name for name in features_of(X) if modality_of(name) not in self.fusion_.weights]:
            raise InputError(f"the ranker was not trained on {some(unknown)}: drop those columns, or train anew")
        return with_summaries(_checked(X), self.manifest_.features)

    def save(self, folder: str | Path) -> None:
        """Write it into ``folder``, in place of the ranker that is there."""
        trees = self.fusion_.trees.model_to_string() if self.fusion_.trees else ""
        with writing_model(user_path(folder), "ranker") as staging:
            (staging / _TREES).write_bytes(trees.encode())
            write_card(
                staging,
                "ranker",
                parameters=self.get_params(),
                settings=asdict(self.settings_),
                features=self.features_,
                weights=self.fusion_.weights,
                diffusion=self.fusion_.diffusion,
                no_evidence=self.fusion_.no_evidence,
                neutral=self.fusion_.neutral,
                inputs=list(self.fusion_.inputs),
                trees=digest(trees),
                calibration=asdict(self.calibration_),
                manifest=self.manifest_.to_json(),
                signs=self.signs_,
                comparisons=self.comparisons_,
                importances=self.feature_importances_.to_dict(),
                report=self.report_.astype(object).where(self.report_.notna(), None).to_dict("records"),
                trained_on=self.trained_on_,
            )

    @classmethod
    def load(cls, folder: str | Path) -> "Ranker":
        """The ranker that this or an earlier release saved in ``folder``."""
        folder = user_path(folder)
        card = read_card(folder, "ranker")
        try:
            card = upgrade_ranker_card(card)
            trees = Path(folder, _TREES).read_text(encoding="utf-8")
            if digest(trees) != card["trees"]:  # LightGBM may crash on a damaged file
                raise ValueError(f"{_TREES} is not the file that was saved")
            ranker = cls(**card["parameters"])
            ranker.fusion_ = Fusion(
                weights=card["weights"],
                inputs=card["inputs"],
                trees=read_trees(trees),
                diffusion=card["diffusion"],
                no_evidence=card["no_evidence"],
                neutral=card["neutral"],
            )
            ranker.settings_ = TreeSettings(**card["settings"])
            ranker.calibration_ = Calibrations.from_json(card["calibration"])
            ranker.manifest_ = Manifest.from_json(card["manifest"])
            ranker.features_ = card["features"]
            ranker.signs_ = card["signs"]
            ranker.comparisons_ = card["comparisons"]
            ranker.feature_importances_ = pd.Series(card["importances"], dtype=float)
            ranker.report_ = pd.DataFrame(card["report"])
            ranker.trained_on_ = card["trained_on"]
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder}: the ranker is damaged ({first_line(error)})") from error
        return ranker


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    if not set(SIDES) <= set(table) or not features_of(table):
        raise InputError("a candidates table needs the columns query, candidate and at least one modality.feature")
    return normalised_by_lists(table)


def _record_of(table: pd.DataFrame, relevant: np.ndarray, works: np.ndarray | None) -> Record:
    """A bare table's tracks are known by their ids, their works and their covers' scores."""
    covers = table[relevant]
    codes, ids = pd.factorize(as_text(pd.concat([covers[side] for side in SIDES])))
    tracks = pd.DataFrame({"id": ids})
    if works is not None:
        tracks["work"] = as_text(pd.Series(np.tile(works[relevant], 2)).groupby(codes).first())
    scores = scores_record(covers, Pairs(*np.split(codes, 2)), tracks["id"])
    return merge_records([training_record(tracks, (), None), scores])


def _built_in(modalities: list[str]) -> Manifest:
    """What a bare table's scores depend on, as far as its columns tell."""
    manifest = Manifest()
    for modality in filter(None, (find_modality(name) for name in modalities if name in BUILT_IN)):
        manifest |= Manifest.of(modality, {})
    return manifest
