"""The audio modality's scorer: the encoder finds the transposition, then everything is compared at it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32

from coverfuse.features.alignment import align, kernel
from coverfuse.features.audio.chroma import FRAME_RATE, unit_frames
from coverfuse.features.audio.qmax import qmax_dmax
from coverfuse.features.base import CLIP_SECONDS, Feature, Scorer
from coverfuse.features.collection import Arrays
from coverfuse.features.scorers import join_ragged

LOCAL_STRIDE = 4  # chroma frames to one local embedding
_LIKE = 0.2  # the cosine above which two learned frames add to a path


class AudioScorer(Scorer):
    """Compares chroma and what the encoder made of it: ``whole`` (12, d) and ``local`` (frames, 12, d)."""

    reach = 2.0  # the embedding is the only way in for an instrumental
    features = (
        Feature("embedding", 0.5, (0.17, 0.08)),
        Feature("maxmean", 1.0, (0.32, 0.035)),
        Feature("learned_qmax", 3.0, (0.115, 0.035)),
        Feature("qmax", 1.5, (0.4, 0.08)),
        Feature("dmax", 0.25, (0.62, 0.1)),
    )

    def __init__(self, chroma: Sequence[np.ndarray | None], encoded: Sequence[Arrays | None]):
        self.present = np.array([track is not None for track in encoded])
        example = next(track for track in encoded if track is not None)
        blank = {"whole": np.zeros_like(example["whole"]), "local": example["local"][:0]}
        self.whole = np.stack([(track or blank)["whole"] for track in encoded]).astype(float32)
        self.local = join_ragged([(track or blank)["local"] for track in encoded])
        self.chroma = join_ragged([unit_frames(np.zeros((0, 12)) if c is None else c) for c in chroma])
        self.clips = self.present & (np.diff(self.chroma[1]) < CLIP_SECONDS * FRAME_RATE)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return _score_pairs(queries, candidates, self.whole, *self.local, *self.chroma)

    def search(self, queries: np.ndarray) -> np.ndarray:
        catalogue = self.whole.reshape(len(self.whole), -1)
        turned = np.stack([np.roll(self.whole[queries], shift, 1) for shift in range(12)])
        return (turned.reshape(-1, catalogue.shape[1]) @ catalogue.T).reshape(12, len(queries), -1).max(0)

    def _learned_cosines(self, query: int, candidate: int) -> np.ndarray:
        """Cosines of the two tracks' local embeddings, at the best transposition."""
        (frames, starts), shift = self.local, _best_shift(self.whole[query], self.whole[candidate])[0]
        ours, theirs = (frames[starts[track] : starts[track + 1]] for track in (query, candidate))
        return _cosines(ours, theirs, shift)

    def illustrate(self, query: int, candidate: int) -> dict[str, Any]:
        return {"alignment": self._learned_cosines(query, candidate)}

    def locate(self, query: int, candidate: int) -> float:
        _, row, column = _learned_path(self._learned_cosines(query, candidate))
        return max(0, column - row) * LOCAL_STRIDE / FRAME_RATE


@kernel
def _score_pairs(
    queries: np.ndarray,
    candidates: np.ndarray,
    whole: np.ndarray,
    local: np.ndarray,
    local_starts: np.ndarray,
    chroma: np.ndarray,
    chroma_starts: np.ndarray,
) -> np.ndarray:
    scores = np.empty((len(queries), 5), float32)
    for pair in range(len(queries)):
        q, c = queries[pair], candidates[pair]
        shift, scores[pair, 0] = _best_shift(whole[q], whole[c])
        cosines = _cosines(
            local[local_starts[q] : local_starts[q + 1]], local[local_starts[c] : local_starts[c + 1]], shift
        )
        scores[pair, 1] = _max_mean(cosines)
        scores[pair, 2] = _per_length(_learned_path(cosines)[0] / 64, *cosines.shape)
        query, candidate = (
            chroma[chroma_starts[q] : chroma_starts[q + 1]],
            chroma[chroma_starts[c] : chroma_starts[c + 1]],
        )
        qmax, dmax = qmax_dmax(query, candidate, shift)
        scores[pair, 3] = _per_length(qmax, len(query), len(candidate))
        scores[pair, 4] = _per_length(dmax, len(query), len(candidate))
    return scores


@kernel
def _per_length(score: float, height: int, width: int) -> float:
    """A path's score as a share of the tracks' length; the root evens out its long tail."""
    return np.sqrt(score / (min(height, width) ** 0.75 * max(height, width) ** 0.25))


@kernel
def _best_shift(query: np.ndarray, candidate: np.ndarray) -> tuple[int, float]:
    """The transposition at which two track embeddings agree most, and their cosine there."""
    products = query @ candidate.T
    cosines = np.zeros(12, float32)
    for shift in range(12):
        for key in range(12):
            cosines[shift] += products[key, (key + shift) % 12]
    return int(cosines.argmax()), cosines.max()


@kernel
def _cosines(query: np.ndarray, candidate: np.ndarray, shift: int) -> np.ndarray:
    return _turned(query, 0) @ _turned(candidate, shift).T


@kernel
def _turned(frames: np.ndarray, shift: int) -> np.ndarray:
    """Local embeddings, stored as bytes of length 400, as unit rows transposed by ``shift``."""
    stored = frames.reshape(len(frames), -1)
    turned = np.empty(stored.shape, float32)
    cut, scale = shift * frames.shape[2], float32(1 / 400)
    for i in range(len(stored)):
        tail, head, front, back = stored[i, cut:], stored[i, :cut], turned[i], turned[i, stored.shape[1] - cut :]
        for j in range(len(tail)):
            front[j] = float32(tail[j]) * scale
        for j in range(len(head)):
            back[j] = float32(head[j]) * scale
    return turned


@kernel
def _max_mean(cosines: np.ndarray) -> float:
    """MaxMean in both directions, with the shorter track's counting for more, so that a clip is found."""
    height, width = cosines.shape
    column_best, row_total = cosines[0].copy(), 0.0
    for i in range(height):
        row, best = cosines[i], float32(-1)
        for j in range(width):
            best = max(best, row[j])
            column_best[j] = max(column_best[j], row[j])
        row_total += float(best)
    share = width**2 / (height**2 + width**2)
    return share * row_total / height + (1 - share) * column_best.mean()


@kernel
def _learned_path(cosines: np.ndarray) -> tuple[int, int, int]:
    gains = ((cosines - float32(_LIKE)) * float32(64)).astype(np.int16)
    return align(gains, np.arange(len(gains)), 2)
