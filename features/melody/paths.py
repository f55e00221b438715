"""Local alignment of two tunes, in the best key and at any tempo from half to double.

A tune is its frames' embeddings, as bytes of shape (time, 12, channels). A key is a rotation of their second axis.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy import int16

from coverfuse.features.alignment import advance, kernel, new_rows
from coverfuse.features.melody.hearing import UNIT
from coverfuse.features.passages import best_paths
from coverfuse.models.byte_products import byte_products

_SHIFT = 10  # bits dropped from a product of bytes, so that a path through a long song fits in 16 bits
GAIN = UNIT**2 / 2**_SHIFT  # what a cosine of 1 is worth
_LIKE = round(0.25 * UNIT**2) - 2**_SHIFT // 2  # the product above which two frames add to a path, once rounded
GAP = 1  # the cost of a step off the diagonal
_CELLS = 1_200_000  # that the search for the key may take
_POOLED, _FEWEST_KEYS = 3, 4  # frames in a coarse one, and keys in which coarse ones are aligned
_ROTATIONS = (np.arange(12)[:, None] + np.arange(12)) % 12
_CELLS_AT_ONCE = 1 << 17  # their products stay in the cache
_BLOCK, _BLOCK_OVERLAP = 4000, 1500  # frames: ten minutes, and the length of a song


class Match(NamedTuple):
    """A path: its score as a multiple of ``by_chance``, its key, and its frames of the query and of the candidate."""

    strength: float
    semitones: int
    rows: slice
    columns: slice


def in_key(frames: np.ndarray, semitones: int) -> np.ndarray:
    """A tune's frames as rows, transposed up."""
    return frames.take(_ROTATIONS[-semitones % 12], axis=1).reshape(len(frames), -1)


def best_key(query: np.ndarray, candidate: np.ndarray, *, fast: bool = False) -> tuple[int, int]:
    """By how many semitones, from 0 to 11, the candidate is higher where it aligns best, and that path's score.

    Short tunes are aligned in every key. Long ones are first aligned coarsely, in the keys in which their
    mean frames agree most. ``fast`` is that of ``byte_products``.
    """
    keys = np.arange(12)
    if len(keys) * len(query) * len(candidate) > _CELLS:
        coarse_query = _pooled(query)
        coarse_candidate = _pooled(candidate)
        count = max(_CELLS // (len(coarse_query) * len(coarse_candidate)), _FEWEST_KEYS)
        keys = np.argsort(-_key_agreement(coarse_query, coarse_candidate), kind="stable")[:count]
        keys = keys[[np.argmax(_path_scores(coarse_query, coarse_candidate, keys, fast))]]
    scores = _path_scores(query, candidate, keys, fast)
    return int(keys[np.argmax(scores)]), max(scores)


def by_chance(rows: int, columns: int) -> float:
    """The score that one pair of non-covers in a hundred reaches, as measured on tunes of 8 s to 4 minutes."""
    return float(0.95 * GAIN * min(rows, columns) ** 0.43 * max(rows, columns) ** 0.13)


def gains_in_key(query: np.ndarray, candidate: np.ndarray, semitones: int) -> np.ndarray:
    """What each pair of frames adds to a path, if the candidate is so much higher. Returns (query, candidate)."""
    products = byte_products(in_key(query, semitones), in_key(candidate, 0), fast=False)
    gains = np.empty(products.shape, int16)
    _fill_gains(products.ravel(), gains.ravel())
    return gains


def best_matches(query: np.ndarray, candidate: np.ndarray, most: int) -> list[Match]:
    """The best path and, elsewhere in the query, further ones that beat chance: at most so many, the best first.

    Long recordings are taken in overlapping blocks, each in its own key, which also bounds the memory.
    """
    least = by_chance(len(query), len(candidate))
    matches = []
    for top, left in itertools.product(_block_starts(len(query)), _block_starts(len(candidate))):
        blocks = query[top : top + _BLOCK], candidate[left : left + _BLOCK]
        semitones, _ = best_key(*blocks)
        gains = gains_in_key(*blocks, semitones)
        for score, cells in best_paths(gains, np.arange(len(gains)), GAP, int(least), most):
            rows = slice(top + cells[0], top + cells[1] + 1)
            columns = slice(left + cells[2], left + cells[3] + 1)
            matches.append(Match(score / least, semitones, rows, columns))
    kept: list[Match] = []
    for match in sorted(matches, key=lambda match: -match.strength):
        is_free = all(match.rows.stop <= other.rows.start or match.rows.start >= other.rows.stop for other in kept)
        if not kept or (is_free and match.strength >= 1):
            kept.append(match)
    return kept[:most]


def _block_starts(length: int) -> range:
    return range(0, max(length - _BLOCK_OVERLAP, 1), _BLOCK - _BLOCK_OVERLAP)


def _path_scores(query: np.ndarray, candidate: np.ndarray, keys: np.ndarray, fast: bool) -> list[int]:
    """The score of the best path in each of the keys."""
    if len(query) > len(candidate):  # a row is filled many cells at a time, so rows should be long
        return _path_scores(candidate, query, -keys, fast)
    columns = in_key(candidate, 0)
    step = max(_CELLS_AT_ONCE // len(columns), 32)
    scores = []
    for semitones in keys:
        rows = in_key(query, semitones)
        latest = new_rows(len(columns))
        blocks = (byte_products(rows[start : start + step], columns, fast=fast) for start in range(0, len(rows), step))
        scores.append(max(_advance_block(latest, number * step, block) for number, block in enumerate(blocks)))
    return scores


def _key_agreement(query: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """The product of two tunes' summed frames, for each number of semitones by which the candidate may be higher."""
    products = query.sum(0, np.float32) @ candidate.sum(0, np.float32).T
    return products[np.arange(12), _ROTATIONS].sum(1)


@kernel
def _pooled(frames: np.ndarray) -> np.ndarray:
    """The mean of each ``_POOLED`` frames."""
    rows = frames.reshape(len(frames), -1)
    pooled = np.empty((-(-len(rows) // _POOLED), rows.shape[1]), np.int8)
    totals = np.empty(rows.shape[1], np.float32)
    for number in range(len(pooled)):
        totals[:] = 0
        for row in rows[number * _POOLED : (number + 1) * _POOLED]:
            for place in range(len(row)):
                totals[place] += row[place]
        for place in range(len(totals)):
            pooled[number, place] = np.int8(np.int32(totals[place] / np.float32(_POOLED)))
    return pooled.reshape(len(pooled), 12, -1)


@kernel
def _advance_block(latest: np.ndarray, first_row: int, products: np.ndarray) -> int:
    gains = np.empty(products.shape[1], int16)
    best = 0
    for row in range(len(products)):
        _fill_gains(products[row], gains)
        best = max(best, advance(latest, first_row + row, gains, GAP))
    return best


@kernel
def _fill_gains(products: np.ndarray, gains: np.ndarray) -> None:
    for cell in range(len(gains)):
        gains[cell] = int16(np.int32(np.int32(products[cell]) - np.int32(_LIKE)) >> np.int32(_SHIFT))
