"""The vectorised kernels against the papers' recurrences, written plainly, and against librosa."""

import librosa
import numpy as np
import pytest
import torch
from conftest import make_chroma
from hypothesis import given
from hypothesis import strategies as st

from coverfuse.answers.joint_alignment import Timeline, joint_scores
from coverfuse.features.alignment import CEILING, align
from coverfuse.features.audio import qmax
from coverfuse.features.audio.qmax import unit_frames
from coverfuse.features.base import Feature
from coverfuse.features.scorers import MaxMean, unit_rows
from coverfuse.models.training.metric_learning import max_mean

seeds, sides = st.integers(0, 10**6), st.integers(1, 70)


def random_plot(seed, height, width):
    return (np.random.default_rng(seed).random((height, width)) < 0.3).astype(np.int8)


@given(seeds, sides, sides)
def test_qmax_equals_librosa(seed, height, width):
    plot = np.pad(random_plot(seed, height, width), ((2, 0), (2, 0)))  # librosa starts its edges differently
    expected = librosa.sequence.rqa(plot.astype(float), gap_onset=0.5, gap_extend=0.5, backtrack=False).max()
    assert qmax.follow_streaks(plot)[0] / 2 == expected


@given(seeds, sides, sides)
def test_dmax_equals_its_recurrence(seed, height, width):
    plot = random_plot(seed, height, width)
    c = np.pad(plot, ((3, 0), (3, 0))).astype(float)
    d = np.zeros_like(c)
    for i in range(3, len(c)):
        for j in range(3, c.shape[1]):
            before = max(
                d[i - 1, j - 1],
                d[i - 2, j - 1] + c[i - 1, j],
                d[i - 1, j - 2] + c[i, j - 1],
                d[i - 3, j - 1] + c[i - 2, j] + c[i - 1, j],
                d[i - 1, j - 3] + c[i, j - 2] + c[i, j - 1],
            )
            d[i, j] = max(0, before + (1 if c[i, j] else -0.5))
    assert qmax.follow_streaks(plot)[1] / 2 == d.max()


@given(seeds, st.integers(0, 11))
def test_the_plot_marks_mutual_neighbours(seed, shift):
    generator = np.random.default_rng(seed)
    a, b = (unit_frames(generator.random((generator.integers(20, 80), 12))) for _ in range(2))
    stacks = [np.lib.stride_tricks.sliding_window_view(x, qmax.STACK, 0) for x in (a, np.roll(b, -shift, 1))]
    s = np.einsum("ikt,jkt->ij", *stacks)
    limits = [s.mean(axis, keepdims=True) + qmax.DEVIATIONS * s.std(axis, keepdims=True) for axis in (0, 1)]
    margin = s - np.maximum(*limits)
    clear = np.abs(margin) > 0.02
    assert (qmax.recurrence(a, b, shift)[clear] == (margin > 0)[clear]).all()


def test_a_passage_is_found_late_in_a_very_long_track():
    song = unit_frames(make_chroma(1, 0))
    noise = unit_frames(np.random.default_rng(0).random((2 * qmax.PIECE + 100, 12)))
    assert qmax.qmax_dmax(song, np.vstack([noise, song]), 0)[0] == len(song) - qmax.STACK + 1
    assert qmax.qmax_dmax(song, noise, 0)[0] < 0.7 * len(song)


@given(seeds, sides, sides, st.integers(0, 8))
def test_local_alignment_equals_its_recurrence(seed, height, width, gap):
    gains = np.random.default_rng(seed).integers(-9, 9, (height, width)).astype(np.int16)
    h = np.zeros((height + 2, width + 2), int)
    for i, j in np.ndindex(height, width):
        h[i + 2, j + 2] = max(0, gains[i, j] + max(h[i + 1, j + 1], h[i, j + 1] - gap, h[i + 1, j] - gap))
    best, row, column = align(gains, np.arange(height), gap)
    assert best == h.max() == h[row + 2, column + 2]


def test_a_long_perfect_match_saturates_and_does_not_overflow():
    assert align(np.full((1, 5000), 20, np.int16), np.zeros(5000, int), 1)[0] == CEILING


def test_max_mean_is_the_same_in_scoring_and_in_training():
    a, b = np.array([[1.0, 0], [0, 1]]), np.array([[1.0, 0], [0.6, 0.8], [-1, 0]])
    scores = MaxMean(Feature("x"), [a, b]).score(np.array([1, 0]), np.array([0, 1]))[:, 0]
    assert scores == pytest.approx([(1 + 0.8 + 0) / 3, (1 + 0.8) / 2])
    assert max_mean(torch.tensor(a @ b.T)).item() == pytest.approx(scores[1])


def timeline(chroma, phones, shift=0):
    """With a phone every 0.4 s, and the chroma itself standing in for the encoder's embeddings."""
    chroma = np.roll(chroma, shift, 1).astype(np.float32)
    local = 400 * unit_rows(chroma - chroma.mean(1, keepdims=True))[::4, :, None] * np.full(16, 0.25)
    return Timeline.of(chroma, local.astype(np.int8), phones, 0.4 * np.arange(len(phones)), len(chroma) / 2.153)


@pytest.mark.parametrize("seed", range(4))
def test_harmony_and_phones_count_together_only_at_the_same_moments(seed):
    generator, chroma = np.random.default_rng(seed), make_chroma(seed, 0, 344)
    phones = generator.integers(30, size=400)
    misheard = np.where(generator.random(400) < 0.6, generator.integers(30, size=400), phones)
    query = timeline(chroma[:86], misheard[:100])
    cover, transposed, apart, stranger = (
        joint_scores(query, timeline(*own))
        for own in (
            (chroma, phones),
            (chroma, phones, 5),
            (chroma, np.roll(phones, 200)),
            (make_chroma(9, 0, 344), phones[::-1]),
        )
    )
    assert transposed == pytest.approx(cover, abs=0.01)
    assert cover[0] > apart[0] + 0.2 and cover[0] > max(cover[1], stranger[0]) + 0.5
