"""Speech to be sung: lines of text in many languages, spoken by espeak-ng or by a Piper voice."""

import functools
import json
import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import regex
import soxr
import wordfreq
from huggingface_hub import hf_hub_download

from coverfuse.features.decoding import RATE
from coverfuse.features.text import espeak
from coverfuse.features.text.g2p import voice_of

ESPEAK_VARIANTS = "m1 m2 m3 m4 m7 f1 f2 f3 f4 f5 klatt klatt2 klatt3 Annie linda steph adam david max".split()
PIPER_VOICES = [f"en_US-{name}-medium" for name in ("ljspeech", "john", "kristin", "norman", "bryce")]
# Piper's voices know English sounds only: other languages get the nearest, and so an accent.
_ACCENT = str.maketrans(
    {"a": "ɑ", "e": "ɛ", "o": "ɔ", "r": "ɹ", "ʁ": "h", "β": "b", "ɣ": "ɡ", "ʝ": "j", "ʎ": "j", "x": "h", "ç": "h"}
    | {"y": "u", "ø": "ɜ", "œ": "ɜ", "ɲ": "nj", "ɥ": "w", "ʋ": "v", "\u0303": ""}
)


def random_line(language: str, generator: np.random.Generator) -> str:
    """A few common words. They need make no sense, since only their sounds are learnt."""
    words = _vocabulary(language)
    return " ".join(words[int(len(words) ** generator.uniform(0.2, 1)) - 1] for _ in range(generator.integers(3, 8)))


@functools.cache
def _vocabulary(language: str) -> list[str]:
    if language == "si":  # wordfreq has no Sinhala; XLM-R's vocabulary has its common words
        path = hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json")
        pieces = [piece for piece, _ in json.loads(Path(path).read_bytes())["model"]["vocab"]]
        return [piece[1:] for piece in pieces if regex.fullmatch(r"▁\p{Sinhala}{3,}", piece)]
    letters = r"\p{Hiragana}{2,}" if language == "ja" else r"[\p{L}\p{M}]{2,}"
    return [word for word in wordfreq.top_n_list(language, 4000, wordlist="small") if regex.fullmatch(letters, word)]


def speak(text: str, language: str, speaker: str, generator: np.random.Generator) -> np.ndarray:
    """Speech at ``RATE`` from one of ``ESPEAK_VARIANTS`` or ``PIPER_VOICES``."""
    voice = voice_of(language)
    if speaker in ESPEAK_VARIANTS:
        speech = espeak.speak(text, f"{voice}+{speaker}", words_per_minute=int(generator.integers(135, 215)))
        return soxr.resample(speech, espeak.SAMPLE_RATE, RATE)
    network, config = _piper(speaker)
    ipa = espeak.to_ipa(text, voice, separator="")
    ipa = unicodedata.normalize("NFD", ipa if language == "en" else ipa.translate(_ACCENT))
    symbols = config["phoneme_id_map"]
    # Piper's input: a start mark, the symbols and an end mark, with padding between them.
    ids = [number for symbol in f"^{ipa}" if symbol in symbols for number in symbols[symbol] + symbols["_"]]
    inputs = {
        "input": np.array([ids + symbols["$"]]),
        "input_lengths": np.array([len(ids) + 1]),
        "scales": np.array([0.667, generator.uniform(0.85, 1.25), 0.8], np.float32),
    }
    return soxr.resample(network.run(None, inputs)[0].ravel(), config["audio"]["sample_rate"], RATE)


@functools.cache
def _piper(speaker: str) -> tuple[onnxruntime.InferenceSession, dict]:
    file = f"en/{speaker.replace('-', '/')}/{speaker}.onnx"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    network = onnxruntime.InferenceSession(hf_hub_download("rhasspy/piper-voices", file), options)
    return network, json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{file}.json")).read_bytes())
