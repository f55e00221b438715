"""From a score to the probability that a pair is a cover, fitted on cross-validated scores."""

from dataclasses import dataclass

import numpy as np

from coverfuse.errors import InputError


@dataclass(frozen=True)
class Calibration:
    slope: float
    intercept: float
    covers: float  # how many a query had among its candidates, on average
    size: int  # of the catalogue; 0 if only lists were known
    thresholds: list[tuple[float, float]]  # a least probability and the precision above it, loosest first

    @classmethod
    def fit(cls, scores: np.ndarray, relevant: np.ndarray, queries: int, size: int) -> "Calibration":
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(C=10).fit(scores[:, None], relevant)
        slope, intercept = max(float(model.coef_[0, 0]), 0.0), float(model.intercept_[0])
        order = np.argsort(-scores)
        precision = np.cumsum(relevant[order]) / np.arange(1, len(order) + 1)
        probability = _sigmoid(slope * scores[order] + intercept)
        levels = [level for level in np.arange(1, 101) / 100 if precision.max() >= level]
        # Never under even odds for a precision over a half: a few sure pairs must not carry doubtful ones.
        lowest = [max(probability[np.flatnonzero(precision >= level)[-1]], min(level, 0.5)) for level in levels]
        return cls(
            slope,
            intercept,
            relevant.sum() / queries,
            size,
            [(float(p), float(level)) for p, level in zip(lowest, levels, strict=True)],
        )

    def probability(self, scores: np.ndarray, size: int = 0) -> np.ndarray:
        """In a catalogue of another ``size``, a query is taken to have as many covers among more strangers."""
        shift = self._prior(size) - self._prior(self.size) if size and self.size else 0
        return _sigmoid(self.slope * scores + self.intercept + shift)

    def threshold(self, precision: float) -> float:
        """The least probability at which held-out pairs had this precision."""
        reached = [probability for probability, level in self.thresholds if level >= precision]
        if not reached:
            raise InputError(f"the ranker never reached a precision of {precision} on held-out works")
        return reached[0]

    def _prior(self, size: int) -> float:
        share = min(self.covers / size, 0.5)
        return float(np.log(share / (1 - share)))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x.clip(-50, 50)))
