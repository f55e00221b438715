"""The audio modality's scorers: the encoder finds the OTI, and everything is compared at it.

The optimal transposition index (OTI) is the number of semitones that brings two tracks into one key.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy import float32
from scipy import fft

from coverfuse.features.alignment import best_score, find_passage, kernel
from coverfuse.features.arrays import join_ragged, presence
from coverfuse.features.audio import FRAME_RATE
from coverfuse.features.audio.qmax import qmax_dmax, unit_frames
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.passages import Passage, best_paths
from coverfuse.features.scorers import Dense, stack_vectors
from coverfuse.models import cores
from coverfuse.models.byte_products import byte_products, has_fast_bytes

LOCAL_STRIDE = 4  # chroma frames to one local embedding
LIKE, _GAP = 0.15, 2  # the cosine above which two learned frames add to a path, and 64 times the cost of a skip
_SCALE = float32(1 / 400**2)  # from a product of local embeddings, which are bytes of length 400, to their cosine
_BLOCK_FRAMES, _MANY_PAIRS = 2048, 2048
_EDGE, _EDGE_GAP = 0.2, 16  # the same, where a passage's edges are sought
_BY_CHANCE = 25  # times the log of the number of places to start: about the best path of strangers there
_KEYS_OF_SPECTRA = np.fft.irfft(np.pad(np.eye(12).view(complex), ((0, 0), (1, 0)))).T.astype(float32)
Tracks = Sequence[np.ndarray | None]


class LearnedMatch(Dense):
    """Compares what the encoder made of each track: ``whole`` (12, d) and ``local`` (frames, 12, d)."""

    reach = 2.0  # the embedding is the only way in for an instrumental

    def __init__(self, features: tuple[Feature, ...], whole: Tracks, local: Tracks, chroma: Tracks):
        self.features, self.chroma = features, chroma
        self.present, self.vectors, self.local = presence(whole), stack_vectors(whole), join_ragged(local)
        self.whole = self.vectors.reshape(len(whole), 12, -1)
        self.spectra: list[np.ndarray] = []  # by frequency, less the first, since embeddings are centred over keys
        self.monotony = np.array(
            [0 if own is None else np.linalg.norm(own[::3].mean(0, float32)) / 400 for own in local]
        )

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        (frames, starts), scores = self.local, np.empty((len(queries), 3), float32)
        blocks = np.diff(starts)[candidates].cumsum() // _BLOCK_FRAMES
        edges = [0, *np.flatnonzero(np.diff(queries) | np.diff(blocks)) + 1, len(queries)]
        with cores.busy():
            fast = has_fast_bytes(worth_importing=len(queries) >= _MANY_PAIRS)
            for first, last in itertools.pairwise(edges if len(queries) else ()):
                query, own = queries[first], scores[first:last]
                theirs, ends = _in_key_of(query, candidates[first:last], self.whole, frames, starts, own[:, 0])
                ours = _turned(frames[starts[query] : starts[query + 1]], 0)
                _match_blocks(byte_products(theirs, ours, fast=fast), ends, own)
        return scores

    def chance(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Tracks that keep to a few chords all through resemble many."""
        return self.monotony[queries] * self.monotony[candidates]

    def probes(self, queries: np.ndarray) -> np.ndarray:
        return np.stack([np.roll(self.whole[queries], shift, 1).reshape(len(queries), -1) for shift in range(12)])

    def search(self, queries: np.ndarray) -> np.ndarray:
        """As the probes would give, in a fifth of the time: round the keys, a correlation is a product of spectra."""
        if not self.spectra:
            self.spectra = [np.ascontiguousarray(own) for own in fft.rfft(self.whole, axis=1)[:, 1:].swapaxes(0, 1)]
        products = np.stack([own[queries].conj() @ own.T for own in self.spectra], -1)
        return (_KEYS_OF_SPECTRA @ products.view(float32).reshape(-1, 12).T).max(0).reshape(len(queries), -1)

    def _learned_cosines(self, query: int, candidate: int) -> np.ndarray:
        """Cosines of the two tracks' local embeddings, at their OTI."""
        frames, starts = self.local
        shift, _ = _oti(self.whole[query], self.whole[candidate])
        ours, theirs = (frames[starts[track] : starts[track + 1]] for track in (query, candidate))
        return _cosines(ours, theirs, shift)

    def path_extents(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        found = [_learned_passage(self._learned_cosines(*pair)) for pair in zip(queries, candidates, strict=True)]
        frames = np.diff(self.local[1])[np.c_[queries, candidates]]
        return (np.reshape(found, (-1, 2, 2)) + np.array([0, 1])) / frames[..., None]

    def align(self, query: int, candidate: int, most: int) -> list[Passage]:
        (shift, cosines), passages = self._in_best_key(query, candidate), []
        by_chance = int(_BY_CHANCE * np.log(2.0 + cosines.size))
        lengths = [[len(np.asarray(self.chroma[track]))] for track in (query, candidate)]
        for score, cells in best_paths(_edge_gains(cosines), np.arange(len(cosines)), _EDGE_GAP, by_chance, most):
            spans = ((cells.reshape(2, 2) + np.array([0, 1])) * LOCAL_STRIDE).clip(max=lengths)
            start, end, their_start, their_end = spans.ravel() / FRAME_RATE
            semitones = (shift + 5) % 12 - 5
            passages.append(Passage(start, end, their_start, their_end, score / by_chance, semitones, cosines))
        return passages

    def tempo(self, query: int, candidate: int, passage: Passage) -> float:
        from coverfuse.features.audio.timing import tempo_ratio

        rows = FRAME_RATE * np.array([passage.start, passage.end])
        columns = FRAME_RATE * np.array([passage.candidate_start, passage.candidate_end])
        ours, theirs = (np.asarray(self.chroma[track]) for track in (query, candidate))
        return tempo_ratio(ours, theirs, rows, columns, int(passage.semitones))

    def duplicates(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        from coverfuse.features.audio.timing import same_recording

        pairs = ([np.asarray(self.chroma[track]) for track in pair] for pair in zip(queries, candidates, strict=True))
        return np.array([same_recording(*pair) for pair in pairs], bool)

    def _in_best_key(self, query: int, candidate: int) -> tuple[int, np.ndarray]:
        frames, starts = self.local
        return in_best_key(*(frames[starts[track] : starts[track + 1]] for track in (query, candidate)))


class ChromaAlignment(Scorer):
    """Qmax and Dmax of plain chroma, at the OTI that the track embeddings (``whole``) choose."""

    def __init__(self, features: tuple[Feature, ...], chroma: Sequence[np.ndarray | None], whole: np.ndarray):
        self.features = features
        self.present, self.chroma, self.whole = presence(chroma), join_ragged(chroma), whole

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return _align_pairs(queries, candidates, self.whole, *self.chroma)


def in_best_key(query: np.ndarray, candidate: np.ndarray) -> tuple[int, np.ndarray]:
    """The shift at which local embeddings align best, and their cosines there.

    The OTI will not do: that of a short passage is unsure, and that of a long recording may be another song's.
    """
    ours, theirs = (_turned(query, -shift % 12) for shift in range(12)), _turned(candidate, 0).T.astype(float32)
    keys = enumerate(own.astype(float32) @ theirs * _SCALE for own in ours)
    return max(keys, key=lambda key: best_score(_edge_gains(key[1]), np.arange(len(query)), _EDGE_GAP))


def _edge_gains(cosines: np.ndarray) -> np.ndarray:
    return ((cosines - _EDGE) * 64).astype(np.int16)


@kernel
def _in_key_of(
    query: int, candidates: np.ndarray, whole: np.ndarray, local: np.ndarray, starts: np.ndarray, cosines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The candidates' frames at their OTI, end to end, and where each ends. Their tracks' ``cosines`` are filled in."""
    ends = (starts[candidates + 1] - starts[candidates]).cumsum()
    frames = np.empty((ends[-1], local.shape[1] * local.shape[2]), np.int8)
    for number, candidate in enumerate(candidates):
        own = local[starts[candidate] : starts[candidate + 1]]
        shift, cosines[number] = _oti(whole[query], whole[candidate])
        _turn(own, shift, frames[ends[number] - len(own) : ends[number]])
    return frames, ends


@kernel
def _match_blocks(products: np.ndarray, ends: np.ndarray, scores: np.ndarray) -> None:
    """Fill in each pair's MaxMean and learned Qmax, from its rows of the ``products``."""
    for pair in range(len(ends)):
        block = products[ends[pair - 1] if pair else 0 : ends[pair]]
        cosines = np.empty(block.shape, float32)
        given, scaled = block.ravel(), cosines.ravel()
        for cell in range(len(given)):
            scaled[cell] = float32(given[cell]) * _SCALE
        scores[pair, 1] = _max_mean(cosines)
        scores[pair, 2] = _per_length(
            best_score(_gains(cosines), np.arange(len(cosines)), _GAP) / 64, len(block), block.shape[1]
        )


@kernel
def _align_pairs(
    queries: np.ndarray, candidates: np.ndarray, whole: np.ndarray, chroma: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    scores = np.empty((len(queries), 2), float32)
    for pair in range(len(queries)):
        q, c = queries[pair], candidates[pair]
        query, candidate = (
            unit_frames(chroma[starts[q] : starts[q + 1]]),
            unit_frames(chroma[starts[c] : starts[c + 1]]),
        )
        qmax, dmax = qmax_dmax(query, candidate, _oti(whole[q], whole[c])[0])
        scores[pair, 0] = _per_length(qmax, len(query), len(candidate))
        scores[pair, 1] = _per_length(dmax, len(query), len(candidate))
    return scores


@kernel
def _per_length(score: float, height: int, width: int) -> float:
    """A path's score as a share of the tracks' length; the root evens out its long tail."""
    return np.sqrt(score / (min(height, width) ** 0.75 * max(height, width) ** 0.25))


@kernel
def _oti(query: np.ndarray, candidate: np.ndarray) -> tuple[int, float]:
    """The OTI at which two track embeddings agree most, and their cosine there."""
    products = query @ candidate.T
    cosines = np.zeros(12, float32)
    for shift in range(12):
        for key in range(12):
            cosines[shift] += products[key, (key + shift) % 12]
    return int(cosines.argmax()), cosines.max()


def _cosines(query: np.ndarray, candidate: np.ndarray, shift: int) -> np.ndarray:
    return byte_products(_turned(query, 0), _turned(candidate, shift), fast=False) * _SCALE


def _turned(frames: np.ndarray, shift: int) -> np.ndarray:
    _turn(frames, shift, turned := np.empty((len(frames), frames[0].size), np.int8))
    return turned


@kernel
def _turn(frames: np.ndarray, shift: int, turned: np.ndarray) -> None:
    """Write local embeddings as rows, transposed by ``shift``."""
    stored, cut = frames.reshape(len(frames), -1), shift * frames.shape[2]
    for i in range(len(stored)):
        tail, head, front, back = stored[i, cut:], stored[i, :cut], turned[i], turned[i, stored.shape[1] - cut :]
        for j in range(len(tail)):
            front[j] = tail[j]
        for j in range(len(head)):
            back[j] = head[j]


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
def _learned_passage(cosines: np.ndarray) -> tuple[int, int, int, int]:
    return find_passage(_gains(cosines), np.arange(len(cosines)), _GAP)


@kernel
def _gains(cosines: np.ndarray) -> np.ndarray:
    gains = np.empty(cosines.shape, np.int16)
    given, cells = cosines.ravel(), gains.ravel()
    for cell in range(len(given)):
        cells[cell] = np.int16(np.int32((given[cell] - float32(LIKE)) * float32(64)))
    return gains
