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
from coverfuse.features.registry import find_modality, is_built_in_feature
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

_TREES_FILE = "trees.txt"
_SEARCHED_LEAVES = (3, 7, 15)  # ``search`` tries each of these with each of the learning rates
_SEARCHED_LEARNING_RATES = (0.05, 0.2)


class Ranker(BaseEstimator):
    """LambdaMART over a table of ``query``, ``candidate`` and ``modality.feature`` columns.

    Args:
        trees: The most trees that early stopping may keep.
        leaves: The number of leaves in each tree.
        learning_rate: The learning rate of boosting.
        measure: The metric that early stopping and the search watch: "map" or "ndcg".
        search: Whether to choose ``leaves`` and ``learning_rate`` by cross-validation.
        folds: The number of groups of works in that cross-validation.
        seed: The seed of the folds and of the trees' sampling.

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
        self.trees = trees
        self.leaves = leaves
        self.learning_rate = learning_rate
        self.measure = measure
        self.search = search
        self.folds = folds
        self.seed = seed

    def fit(self, X: pd.DataFrame, y: ArrayLike, groups: ArrayLike | None = None) -> "Ranker":
        """Learn from the pairs ``X``, with ``y`` true for covers.

        ``groups`` gives the work of each pair's query. By default, each query is a work of its own.
        """
        if not np.isin(y, (0, 1)).all() or len(np.asarray(y)) != len(X):
            raise InputError("y must be true or false for each pair; for graded labels, pass `labels >= N`")
        manifest = _built_in_manifest(modalities_of(filter(is_built_in_feature, features_of(X))))
        table = with_summaries(_checked_and_normalised(X), manifest.features)
        queries = pd.factorize(table["query"])[0]
        work_names = pd.Series(np.asarray(table["query"] if groups is None else groups)).astype(str)
        works = pd.Categorical(work_names)
        work_of_track = dict(zip(table["query"], work_names, strict=True))
        candidate_works = works.categories.get_indexer(table["candidate"].map(work_of_track))
        examples = Examples(table, queries, np.asarray(y, bool), works, candidate_works, self.seed)

        # The pairs are sorted by query and shuffled within each list, in case they came with the covers first.
        order = np.lexsort((np.random.default_rng(0).random(len(table)), queries))
        self.fit_examples(examples.take(order), manifest)
        self.trained_on_ = _training_record_of(X, examples.relevant, None if groups is None else work_names.to_numpy())
        return self

    def fit_examples(self, examples: Examples, manifest: Manifest, size: int = 0) -> "Ranker":
        """Learn from a study's ``examples``, which were scored as the ``manifest`` says among ``size`` tracks."""
        if self.measure not in ("map", "ndcg") or self.folds < 2:
            raise InputError("the measure must be map or ndcg, and there must be at least 2 folds")
        modalities = modalities_of(examples.table)
        self.settings_, self.held_out_scores_ = self._choose_settings(examples, modalities)
        kinds = query_kinds(examples.table, examples.queries)
        self.calibration_ = Calibrations.fit(kinds, self.held_out_scores_, examples.relevant, examples.share(size))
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

    def _choose_settings(self, examples: Examples, modalities: list[str]) -> tuple[TreeSettings, np.ndarray]:
        """Cross-validate the given settings, and the others if searching. Return the best, and its held-out scores."""
        given = TreeSettings(self.trees, self.leaves, self.learning_rate, self.measure, self.seed)
        grid = [given]
        if self.search:
            for leaves, learning_rate in itertools.product(_SEARCHED_LEAVES, _SEARCHED_LEARNING_RATES):
                grid.append(replace(given, leaves=leaves, learning_rate=learning_rate))

        cover_counts = np.bincount(examples.queries, examples.relevant).astype(int)
        held_out_scores = {}
        quality = {}
        for settings in grid:
            held_out_scores[settings] = cross_validate(examples, modalities, settings, self.folds)
            metrics = score_queries(examples.queries, held_out_scores[settings], examples.relevant, cover_counts)
            quality[settings] = metrics[self.measure].mean()
        best = max(grid, key=quality.__getitem__)
        return best, held_out_scores[best]

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Score each pair of ``X``. A modality that the table lacks counts as missing."""
        return self.fusion_.scores(self._prepared(X))

    def predict_proba(self, X: pd.DataFrame, size: int = 0) -> np.ndarray:
        """Return, for each pair of ``X``, the probabilities that it is no cover and that it is one.

        Each query has ``size`` candidates; by default, just those that it lists.
        """
        table = self._prepared(X)
        log_ratios = self.log_ratios(table, self.fusion_.scores(table))
        probability = probabilities(pd.factorize(table["query"])[0], log_ratios, size)
        return np.column_stack([1 - probability, probability])

    def log_ratios(self, X: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        """Convert the ``scores`` of the pairs ``X`` to log-likelihood ratios."""
        queries = pd.factorize(X["query"])[0]
        # Evidence against a null stands by itself, so it may lift a ratio past what the training set supports.
        modalities_with_nulls = [name for name in modalities_of(X) if derived_column(name, "amount") in X]
        untrained_ratios: np.ndarray | float = 0
        if modalities_with_nulls:
            with_nulls = X[[column for column in X if modality_of(column) in modalities_with_nulls]]
            untrained_ratios = untrained_log_ratios(with_nulls, query_kinds(with_nulls, queries))
        return self.calibration_.log_ratios(query_kinds(X, queries), scores, untrained_ratios)

    def explain(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return each modality's share of the score of each pair of ``X``. A row's shares add up to the score."""
        return self.fusion_.shares(self._prepared(X))

    def score(self, X: pd.DataFrame, y: ArrayLike) -> float:
        """Return the mean average precision (MAP) over the queries of ``X``, where ``y`` is true for covers."""
        queries = pd.factorize(X["query"])[0]
        relevant = np.asarray(y, bool)
        cover_counts = np.bincount(queries, relevant).astype(int)
        return float(score_queries(queries, self.predict(X), relevant, cover_counts)["map"].mean())

    def _prepared(self, X: pd.DataFrame) -> pd.DataFrame:
        """Check a candidates table, and give it summaries by the features' weights that the ranker was trained with."""
        unknown = [name for name in features_of(X) if modality_of(name) not in self.fusion_.weights]
        if unknown:
            raise InputError(f"the ranker was not trained on {some(unknown)}: drop those columns, or train anew")
        return with_summaries(_checked_and_normalised(X), self.manifest_.features)

    def save(self, folder: str | Path) -> None:
        """Write the ranker into ``folder``, in place of any ranker that is there."""
        trees = self.fusion_.trees.model_to_string() if self.fusion_.trees else ""
        with writing_model(user_path(folder), "ranker") as staging:
            (staging / _TREES_FILE).write_bytes(trees.encode())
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
        """Read the ranker that this or an earlier release saved in ``folder``."""
        folder = user_path(folder)
        card = read_card(folder, "ranker")
        try:
            card = upgrade_ranker_card(card)
            trees = Path(folder, _TREES_FILE).read_text(encoding="utf-8")
            if digest(trees) != card["trees"]:  # LightGBM may crash on a damaged file
                raise ValueError(f"{_TREES_FILE} is not the file that was saved")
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


def _checked_and_normalised(table: pd.DataFrame) -> pd.DataFrame:
    """Check that a table is a candidates table, and normalise the modalities that came with raw scores alone."""
    if not set(SIDES) <= set(table) or not features_of(table):
        raise InputError("a candidates table needs the columns query, candidate and at least one modality.feature")
    return normalised_by_lists(table)


def _training_record_of(table: pd.DataFrame, relevant: np.ndarray, works: np.ndarray | None) -> Record:
    """Record what ``fit`` trained on. A bare table's tracks are known by their ids, works and covers' scores."""
    covers = table[relevant]
    codes, ids = pd.factorize(as_text(pd.concat([covers[side] for side in SIDES])))
    tracks = pd.DataFrame({"id": ids})
    if works is not None:
        works_of_both_sides = pd.Series(np.tile(works[relevant], 2))
        tracks["work"] = as_text(works_of_both_sides.groupby(codes).first())
    scores = scores_record(covers, Pairs(*np.split(codes, 2)), tracks["id"])
    return merge_records([training_record(tracks, (), None), scores])


def _built_in_manifest(names: list[str]) -> Manifest:
    """Return the manifest of these built-in modalities: all that a bare table's columns tell."""
    manifest = Manifest()
    for name in names:
        modality = find_modality(name)
        if modality:
            manifest |= Manifest.of(modality, {})
    return manifest
