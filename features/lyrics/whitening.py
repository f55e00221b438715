"""Whitening of lyric embeddings. As they come, a few directions that say nothing of the words decide every cosine.

A whitening is one (1 + d, d) array: the mean, and below it a symmetric matrix.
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

WHITENING = "whitening"  # the bundled model's name
MEANING = "sbert"  # the name of its array for the sentence model
_CALIBRATION_VERSION = 1  # of ``calibrate``; part of its result's key in the store
_CALIBRATION_PASSAGES = 32  # how many passages Whisper hears in it
_WORDS_PER_PASSAGE = 50
_CALIBRATION_VOICES = ("m1", "f3", "m3", "f4")  # espeak-ng's variants, which take turns
_CALIBRATION_SHRINKAGE = 0.5  # see ``fit_whitening``
Vectors = Sequence[np.ndarray | None]


def fit_whitening(rows: np.ndarray, shrinkage: float) -> np.ndarray:
    """Fit a whitening to (n, d) embeddings.

    Each direction's variance is raised by ``shrinkage`` times the mean variance, or noise would be blown up too.
    """
    variances, directions = np.linalg.eigh(np.cov(rows.astype(np.float64).T))
    scales = (variances / variances.mean() + shrinkage) ** -0.5
    matrix = (directions * scales) @ directions.T
    return np.vstack([rows.mean(0, np.float64), matrix]).astype(np.float16)


def whitened_meanings(meanings: Vectors) -> list[np.ndarray | None]:
    """Whiten the sentence model's embeddings."""
    if not presence(meanings).any():
        return list(meanings)
    return _whitened(meanings, _bundled_whitenings()[MEANING])


def whitened_states(collection: Collection, states: Vectors) -> list[np.ndarray | None]:
    """Whiten Whisper's decoder states. An index keeps the whitening among its statistics."""
    if not presence(states).any():
        return [None] * len(states)
    whitening = collection.statistics.get("lyrics.whitening", lambda _: _whisper_whitening(collection))
    return _whitened(states, whitening)


def calibrate(speech: SpeechModels) -> np.ndarray:
    """Fit the whitening of any Whisper, to its states as it hears espeak-ng read random words of its vocabulary."""
    import soxr

    from coverfuse.features.decoding import RATE
    from coverfuse.features.text import espeak

    recogniser = speech.recogniser()
    generator = np.random.default_rng(0)
    tokens = (recogniser.whisper.tokenizer.decode([token]) for token in range(256, 6000))  # the commonest first
    words = [token[1:] for token in tokens if token[0] == " " and token[1:].isascii() and token[1:].isalpha()]
    passages = []
    for number in range(_CALIBRATION_PASSAGES):
        # The ranks are log-uniform, so that common words come up more often, as in real text.
        ranks = [int(len(words) ** generator.uniform(0.2, 1)) for _ in range(_WORDS_PER_PASSAGE)]
        text = " ".join(words[rank - 1] for rank in ranks)
        voice = _CALIBRATION_VOICES[number % len(_CALIBRATION_VOICES)]
        samples = espeak.speak(text.lower(), f"en-us+{voice}")
        passages.append(soxr.resample(samples, espeak.SAMPLE_RATE, RATE))
    return fit_whitening(recogniser.states_for(passages), _CALIBRATION_SHRINKAGE)


def _whisper_whitening(collection: Collection) -> np.ndarray:
    """Return the whitening of the Whisper in use: a bundled one, or else one that is calibrated once and stored."""
    resources = collection.resources
    speech = speech_models(resources)
    bundled = _bundled_whitenings().get(encoder_fingerprint(speech.whisper, resources.cache))
    if bundled is not None:
        return bundled
    compute = functools.partial(_calibrate_for_store, speech)
    (stored,) = resources.cached("whitening", _CALIBRATION_VERSION, [speech.whisper.digest], compute)
    assert stored
    return stored["whitening"]


def _calibrate_for_store(speech: SpeechModels, _digests: list[str]) -> list[Arrays]:
    return [{"whitening": calibrate(speech)}]


def _whitened(tracks: Vectors, whitening: np.ndarray) -> list[np.ndarray | None]:
    """Apply a whitening to each track's vectors, giving float16; None for a track that has none."""
    mean = whitening[0].astype(np.float32)
    matrix = whitening[1:].astype(np.float32)
    return [
        ((vectors - mean) @ matrix).astype(np.float16) if vectors is not None and len(vectors) else None
        for vectors in tracks
    ]


@functools.cache
def _bundled_whitenings() -> Arrays:
    return load_file(BUNDLED / WHITENING / WEIGHTS)
