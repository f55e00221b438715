"""Whitening of lyric embeddings. As they come, a few directions that say nothing of the words decide every cosine.

A whitening is one array: the mean, and below it a symmetric matrix.
"""

import functools
from collections.abc import Sequence

import numpy as np
from safetensors.numpy import load_file

from coverfuse.features.arrays import Arrays, presence
from coverfuse.features.collection import Collection
from coverfuse.features.speech.requests import SpeechModels, encoder_fingerprint, speech_models
from coverfuse.models.folders import WEIGHTS
from coverfuse.models.hub import BUNDLED

WHITENING, MEANING = "whitening", "sbert"  # the bundled model's name, and its array for the sentence model
_PASSAGES, _WORDS = 32, 50
Vectors = Sequence[np.ndarray | None]


def fit_whitening(rows: np.ndarray, shrinkage: float) -> np.ndarray:
    """A direction's variance is raised by ``shrinkage`` times the mean, or noise would be blown up with the rest."""
    variances, directions = np.linalg.eigh(np.cov(rows.astype(np.float64).T))
    matrix = directions * (variances / variances.mean() + shrinkage) ** -0.5 @ directions.T
    return np.vstack([rows.mean(0, np.float64), matrix]).astype(np.float16)


def whitened_meanings(meanings: Vectors) -> list[np.ndarray | None]:
    return _whitened(meanings, _bundled()[MEANING]) if presence(meanings).any() else list(meanings)


def whitened_states(collection: Collection, states: Vectors) -> list[np.ndarray | None]:
    """Whisper's decoder states. An index keeps the whitening among its statistics."""
    if not presence(states).any():
        return [None] * len(states)
    return _whitened(states, collection.statistics.get("lyrics.whitening", lambda _: _for_whisper(collection)))


def calibrate(speech: SpeechModels) -> np.ndarray:
    """The whitening of any Whisper, from its states as it hears espeak-ng read random words of its vocabulary."""
    import soxr

    from coverfuse.features.decoding import RATE
    from coverfuse.features.text import espeak

    recogniser, generator = speech.recogniser(), np.random.default_rng(0)
    tokens = (recogniser.whisper.tokenizer.decode([token]) for token in range(256, 6000))  # the commonest first
    words = [token[1:] for token in tokens if token[0] == " " and token[1:].isascii() and token[1:].isalpha()]
    passages = []
    for number in range(_PASSAGES):
        text = " ".join(words[int(len(words) ** generator.uniform(0.2, 1)) - 1] for _ in range(_WORDS))
        spoken = espeak.speak(text.lower(), f"en-us+{('m1', 'f3', 'm3', 'f4')[number % 4]}")
        passages.append(soxr.resample(spoken, espeak.SAMPLE_RATE, RATE))
    return fit_whitening(recogniser.states_for(passages), 0.5)


def _for_whisper(collection: Collection) -> np.ndarray:
    speech, resources = speech_models(collection.resources), collection.resources
    if (known := _bundled().get(encoder_fingerprint(speech.whisper, resources.cache))) is not None:
        return known
    (found,) = resources.cached("whitening", 1, [speech.whisper.digest], functools.partial(_calibrate_once, speech))
    assert found
    return found["whitening"]


def _calibrate_once(speech: SpeechModels, _: list[str]) -> list[Arrays]:
    return [{"whitening": calibrate(speech)}]


def _whitened(vectors: Vectors, whitening: np.ndarray) -> list[np.ndarray | None]:
    mean, matrix = whitening[0].astype(np.float32), whitening[1:].astype(np.float32)
    return [((own - mean) @ matrix).astype(np.float16) if own is not None and len(own) else None for own in vectors]


@functools.cache
def _bundled() -> Arrays:
    return load_file(BUNDLED / WHITENING / WEIGHTS)
