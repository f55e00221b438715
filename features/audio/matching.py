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
from coverfuse.features.passages import Passage, best_paths, nearest_key_change
from coverfuse.features.scorers import Dense, stack_vectors
from coverfuse.models import cores
from coverfuse.models.byte_products import byte_products, has_fast_bytes

LOCAL_STRIDE = 4  # chroma frames to one local embedding
MATCH_COSINE = 0.15  # the cosine above which two local embeddings add to a path
_GAIN_SCALE = 64  # alignment runs on integers, in which a cosine of 1 is this much
_GAP = 2  # the cost of a skip, on that scale
_PASSAGE_COSINE = 0.2  # in place of ``MATCH_COSINE``, where the edges of a passage are sought
_PASSAGE_GAP = 16  # in place of ``_GAP``, likewise
_CHANCE_SCORE_FACTOR = 25  # times the log of the number of places to start: about the best passage of non-covers
_LOCAL_NORM = 400  # the length of a local embedding, which is stored as bytes
_PRODUCT_TO_COSINE = float32(1 / _LOCAL_NORM**2)
_BLOCK_FRAMES = 2048  # about how many of the candidates' local embeddings are multiplied at once
_MIN_PAIRS_FOR_FAST_BYTES = 2048  # with fewer, fast byte products are not worth their import
# (12, 12): the inverse Fourier transform, from the real and imaginary parts of frequencies 1 to 6 to the 12 keys.
_SPECTRUM_TO_KEYS = np.fft.irfft(np.pad(np.eye(12).view(complex), ((0, 0), (1, 0)))).T.astype(float32)
Tracks = Sequence[np.ndarray | None]


class LearnedMatch(Dense):
    """Compares what the encoder made of each track: ``whole`` (12, d) and ``local`` (frames, 12, d) embeddings.

    Its features are the cosine of the whole embeddings, and the MaxMean and the Qmax of the local ones.
    """

    reach = 2.0  # the embedding is the only way for an instrumental to enter a shortlist

    def __init__(self, features: tuple[Feature, ...], whole: Tracks, local: Tracks, chroma: Tracks):
        self.features = features
        self.chroma = chroma
        self.present = presence(whole)
        self.vectors = stack_vectors(whole)
        self.whole = self.vectors.reshape(len(whole), 12, -1)
        self.local, self.local_starts = join_ragged(local)
        self.monotony = np.array([0 if frames is None else _monotony(frames) for frames in local])
        self.spectra: list[np.ndarray] = []  # of the whole embeddings over the keys, by frequency; made by ``search``

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        scores = np.empty((len(queries), 3), float32)
        if not len(queries):
            return scores
        # The pairs are scored in blocks that each have one query, so that a block is one matrix product.
        block_numbers = np.diff(self.local_starts)[candidates].cumsum() // _BLOCK_FRAMES
        block_starts = np.flatnonzero(np.diff(queries) | np.diff(block_numbers)) + 1
        with cores.busy():
            fast = has_fast_bytes(worth_importing=len(queries) >= _MIN_PAIRS_FOR_FAST_BYTES)
            for start, end in itertools.pairwise([0, *block_starts, len(queries)]):
                query = queries[start]
                block_scores = scores[start:end]
                candidate_frames, candidate_ends = _in_key_of(
                    query, candidates[start:end], self.whole, self.local, self.local_starts, block_scores[:, 0]
                )
                query_frames = _transposed(self._local_of(query), 0)
                products = byte_products(candidate_frames, query_frames, fast=fast)
                _fill_local_scores(products, candidate_ends, block_scores)
        return scores

    def chance(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Multiply the two tracks' monotony, since tracks that keep to a few chords all through resemble many."""
        return self.monotony[queries] * self.monotony[candidates]

    def probes(self, queries: np.ndarray) -> np.ndarray:
        """Return the queries' whole embeddings in each of the 12 keys."""
        return np.stack([np.roll(self.whole[queries], shift, 1).reshape(len(queries), -1) for shift in range(12)])

    def search(self, queries: np.ndarray) -> np.ndarray:
        """Return the best cosine over the 12 keys, as the ``probes`` would give it, but in a fifth of the time.

        The cosines in all keys are a circular correlation, which is a product of spectra.
        """
        if not self.spectra:
            spectra = fft.rfft(self.whole, axis=1)[:, 1:]  # frequency 0 is empty: embeddings are centred over the keys
            self.spectra = [np.ascontiguousarray(spectrum) for spectrum in spectra.swapaxes(0, 1)]
        products = np.stack([spectrum[queries].conj() @ spectrum.T for spectrum in self.spectra], -1)
        cosines_by_key = _SPECTRUM_TO_KEYS @ products.view(float32).reshape(-1, 12).T
        return cosines_by_key.max(0).reshape(len(queries), -1)

    def path_extents(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        paths = [_best_path(self._cosines_at_oti(*pair)) for pair in zip(queries, candidates, strict=True)]
        spans = np.reshape(paths, (-1, 2, 2)) + np.array([0, 1])  # a span ends after its last frame
        frame_counts = np.diff(self.local_starts)[np.c_[queries, candidates]]
        return spans / frame_counts[..., None]

    def align(self, query: int, candidate: int, most: int) -> list[Passage]:
        shift, cosines = in_best_key(self._local_of(query), self._local_of(candidate))
        semitones = nearest_key_change(shift)
        chance_score = int(_CHANCE_SCORE_FACTOR * np.log(2.0 + cosines.size))
        chroma_lengths = [[len(self._chroma_of(query))], [len(self._chroma_of(candidate))]]
        paths = best_paths(_passage_gains(cosines), np.arange(len(cosines)), _PASSAGE_GAP, chance_score, most)
        passages = []
        for score, cells in paths:
            local_spans = cells.reshape(2, 2) + np.array([0, 1])  # a span ends after its last frame
            chroma_spans = (local_spans * LOCAL_STRIDE).clip(max=chroma_lengths)
            start, end, candidate_start, candidate_end = chroma_spans.ravel() / FRAME_RATE
            strength = score / chance_score
            passages.append(Passage(start, end, candidate_start, candidate_end, strength, semitones, cosines))
        return passages

    def tempo(self, query: int, candidate: int, passage: Passage) -> float:
        from coverfuse.features.audio.timing import tempo_ratio

        query_span = FRAME_RATE * np.array([passage.start, passage.end])
        candidate_span = FRAME_RATE * np.array([passage.candidate_start, passage.candidate_end])
        shift = int(passage.semitones)
        return tempo_ratio(self._chroma_of(query), self._chroma_of(candidate), query_span, candidate_span, shift)

    def duplicates(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        from coverfuse.features.audio.timing import same_recording

        pairs = zip(map(self._chroma_of, queries), map(self._chroma_of, candidates), strict=True)
        return np.array([same_recording(*pair) for pair in pairs], bool)

    def _local_of(self, track: int) -> np.ndarray:
        return self.local[self.local_starts[track] : self.local_starts[track + 1]]

    def _chroma_of(self, track: int) -> np.ndarray:
        return np.asarray(self.chroma[track])

    def _cosines_at_oti(self, query: int, candidate: int) -> np.ndarray:
        """Return the cosines of the two tracks' local embeddings at their OTI, as (query's, candidate's)."""
        shift, _ = _oti(self.whole[query], self.whole[candidate])
        query_frames = _transposed(self._local_of(query), 0)
        candidate_frames = _transposed(self._local_of(candidate), shift)
        return byte_products(query_frames, candidate_frames, fast=False) * _PRODUCT_TO_COSINE


class ChromaAlignment(Scorer):
    """Qmax and Dmax of plain chroma, at the OTI that the track embeddings (``whole``) choose."""

    def __init__(self, features: tuple[Feature, ...], chroma: Tracks, whole: np.ndarray):
        self.features = features
        self.present = presence(chroma)
        self.chroma, self.starts = join_ragged(chroma)
        self.whole = whole

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return _align_pairs(queries, candidates, self.whole, self.chroma, self.starts)


def in_best_key(query: np.ndarray, candidate: np.ndarray) -> tuple[int, np.ndarray]:
    """Find the shift in semitones at which two tracks' local embeddings align best. Return it and their cosines there.

    The OTI will not do: that of a short passage is unsure, and that of a long recording may be another song's.
    """
    candidate_columns = _transposed(candidate, 0).T.astype(float32)

    def cosines_at(shift: int) -> np.ndarray:
        return _transposed(query, -shift % 12).astype(float32) @ candidate_columns * _PRODUCT_TO_COSINE

    def path_score(shift_and_cosines: tuple[int, np.ndarray]) -> int:
        return best_score(_passage_gains(shift_and_cosines[1]), np.arange(len(query)), _PASSAGE_GAP)

    return max(((shift, cosines_at(shift)) for shift in range(12)), key=path_score)


def _monotony(local: np.ndarray) -> float:
    """Return the length of a track's mean local embedding, which is 1 if the track never changes."""
    return np.linalg.norm(local[::3].mean(0, float32)) / _LOCAL_NORM


def _passage_gains(cosines: np.ndarray) -> np.ndarray:
    """Convert cosines to the gains of the stricter alignment that finds a passage's edges."""
    return ((cosines - _PASSAGE_COSINE) * _GAIN_SCALE).astype(np.int16)


@kernel
def _in_key_of(
    query: int, candidates: np.ndarray, whole: np.ndarray, local: np.ndarray, starts: np.ndarray, cosines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates' local embeddings, end to end and each at its OTI, and where each candidate ends.

    ``cosines`` is filled in with those of the whole embeddings.
    """
    ends = (starts[candidates + 1] - starts[candidates]).cumsum()
    frames = np.empty((ends[-1], local.shape[1] * local.shape[2]), np.int8)
    for number, candidate in enumerate(candidates):
        candidate_frames = local[starts[candidate] : starts[candidate + 1]]
        shift, cosines[number] = _oti(whole[query], whole[candidate])
        _transpose_into(candidate_frames, shift, frames[ends[number] - len(candidate_frames) : ends[number]])
    return frames, ends


@kernel
def _fill_local_scores(products: np.ndarray, ends: np.ndarray, scores: np.ndarray) -> None:
    """Fill in each pair's MaxMean and learned Qmax, from its rows of the ``products``."""
    for pair in range(len(ends)):
        block = products[ends[pair - 1] if pair else 0 : ends[pair]]
        cosines = np.empty(block.shape, float32)
        flat_products, flat_cosines = block.ravel(), cosines.ravel()
        for cell in range(len(flat_products)):
            flat_cosines[cell] = float32(flat_products[cell]) * _PRODUCT_TO_COSINE
        scores[pair, 1] = _max_mean(cosines)
        scores[pair, 2] = _per_length(
            best_score(_gains(cosines), np.arange(len(cosines)), _GAP) / _GAIN_SCALE, len(block), block.shape[1]
        )


@kernel
def _align_pairs(
    queries: np.ndarray, candidates: np.ndarray, whole: np.ndarray, chroma: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Return each pair's Qmax and Dmax, scaled by ``_per_length``."""
    scores = np.empty((len(queries), 2), float32)
    for pair in range(len(queries)):
        query, candidate = queries[pair], candidates[pair]
        query_frames, candidate_frames = (
            unit_frames(chroma[starts[query] : starts[query + 1]]),
            unit_frames(chroma[starts[candidate] : starts[candidate + 1]]),
        )
        qmax, dmax = qmax_dmax(query_frames, candidate_frames, _oti(whole[query], whole[candidate])[0])
        scores[pair, 0] = _per_length(qmax, len(query_frames), len(candidate_frames))
        scores[pair, 1] = _per_length(dmax, len(query_frames), len(candidate_frames))
    return scores


@kernel
def _per_length(score: float, height: int, width: int) -> float:
    """Divide a path's score by the tracks' length, mostly the shorter's. The square root evens out its long tail."""
    return np.sqrt(score / (min(height, width) ** 0.75 * max(height, width) ** 0.25))


@kernel
def _oti(query: np.ndarray, candidate: np.ndarray) -> tuple[int, float]:
    """Return the OTI at which two track embeddings agree most, and their cosine there."""
    products = query @ candidate.T
    cosines = np.zeros(12, float32)
    for shift in range(12):
        for key in range(12):
            cosines[shift] += products[key, (key + shift) % 12]
    return int(cosines.argmax()), cosines.max()


def _transposed(frames: np.ndarray, shift: int) -> np.ndarray:
    """Return (frames, 12, d) local embeddings as (frames, 12 * d), transposed down by ``shift`` semitones."""
    transposed = np.empty((len(frames), frames[0].size), np.int8)
    _transpose_into(frames, shift, transposed)
    return transposed


@kernel
def _transpose_into(frames: np.ndarray, shift: int, out: np.ndarray) -> None:
    """Write ``_transposed(frames, shift)`` into ``out``: each row's first ``shift`` keys move to its end."""
    rows, cut = frames.reshape(len(frames), -1), shift * frames.shape[2]
    for i in range(len(rows)):
        tail, head, front, back = rows[i, cut:], rows[i, :cut], out[i], out[i, rows.shape[1] - cut :]
        for j in range(len(tail)):
            front[j] = tail[j]
        for j in range(len(head)):
            back[j] = head[j]


@kernel
def _max_mean(cosines: np.ndarray) -> float:
    """Average MaxMean over both directions. The shorter track's counts for more, so that a clip is found."""
    height, width = cosines.shape
    column_best, row_total = cosines[0].copy(), 0.0
    for i in range(height):
        row, best = cosines[i], float32(-1)
        for j in range(width):
            best = max(best, row[j])
            column_best[j] = max(column_best[j], row[j])
        row_total += float(best)
    row_weight = width**2 / (height**2 + width**2)
    return row_weight * row_total / height + (1 - row_weight) * column_best.mean()


@kernel
def _best_path(cosines: np.ndarray) -> tuple[int, int, int, int]:
    """Return the first and last row, and the first and last column, of the path that learned Qmax scores."""
    return find_passage(_gains(cosines), np.arange(len(cosines)), _GAP)


@kernel
def _gains(cosines: np.ndarray) -> np.ndarray:
    """Convert cosines to the gains of the alignment that learned Qmax scores."""
    gains = np.empty(cosines.shape, np.int16)
    flat_cosines, flat_gains = cosines.ravel(), gains.ravel()
    for cell in range(len(flat_cosines)):
        flat_gains[cell] = np.int16(np.int32((flat_cosines[cell] - float32(MATCH_COSINE)) * float32(_GAIN_SCALE)))
    return gains
