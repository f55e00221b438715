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

# Piper's voices know English sounds only, so other languages get the nearest ones, and with them an accent.
_NEAREST_ENGLISH_SOUNDS = str.maketrans(
    {"a": "ɑ", "e": "ɛ", "o": "ɔ", "r": "ɹ", "ʁ": "h", "β": "b", "ɣ": "ɡ", "ʝ": "j", "ʎ": "j", "x": "h", "ç": "h"}
    | {"y": "u", "ø": "ɜ", "œ": "ɜ", "ɲ": "nj", "ɥ": "w", "ʋ": "v", "\u0303": ""}
)
_PIPER_REPOSITORY = "rhasspy/piper-voices"
_PIPER_NOISE_SCALE = 0.667  # how much the sound varies
_PIPER_DURATION_NOISE_SCALE = 0.8  # how much the phones' lengths vary
_VOCABULARY_SIZE = 4000  # the commonest words of a language


def random_line(language: str, generator: np.random.Generator) -> str:
    """Draw three to seven words, the commoner ones more often. They need make no sense: only sounds are learnt."""
    vocabulary = _vocabulary(language)
    words = []
    for _ in range(generator.integers(3, 8)):
        rank = int(len(vocabulary) ** generator.uniform(0.2, 1))
        words.append(vocabulary[rank - 1])
    return " ".join(words)


def speak(text: str, language: str, speaker: str, generator: np.random.Generator) -> np.ndarray:
    """Speak a text at a random pace, as one of ``ESPEAK_VARIANTS`` or ``PIPER_VOICES``. Return samples at ``RATE``."""
    voice = voice_of(language)
    if speaker in ESPEAK_VARIANTS:
        speech = espeak.speak(text, f"{voice}+{speaker}", words_per_minute=int(generator.integers(135, 215)))
        return soxr.resample(speech, espeak.SAMPLE_RATE, RATE)

    network, config = _load_piper(speaker)
    ipa = espeak.to_ipa(text, voice, separator="")
    if language != "en":
        ipa = ipa.translate(_NEAREST_ENGLISH_SOUNDS)
    ids = _piper_ids(unicodedata.normalize("NFD", ipa), config["phoneme_id_map"])
    length_scale = generator.uniform(0.85, 1.25)
    inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([_PIPER_NOISE_SCALE, length_scale, _PIPER_DURATION_NOISE_SCALE], np.float32),
    }
    speech = network.run(None, inputs)[0].ravel()
    return soxr.resample(speech, config["audio"]["sample_rate"], RATE)


@functools.cache
def _vocabulary(language: str) -> list[str]:
    """List a language's common words, the commonest first."""
    if language == "si":  # wordfreq has no Sinhala; XLM-R's vocabulary has its common words
        path = hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json")
        tokenizer = json.loads(Path(path).read_bytes())
        pieces = [piece for piece, _ in tokenizer["model"]["vocab"]]
        return [piece.removeprefix("▁") for piece in pieces if regex.fullmatch(r"▁\p{Sinhala}{3,}", piece)]
    word_pattern = r"\p{Hiragana}{2,}" if language == "ja" else r"[\p{L}\p{M}]{2,}"
    common_words = wordfreq.top_n_list(language, _VOCABULARY_SIZE, wordlist="small")
    return [word for word in common_words if regex.fullmatch(word_pattern, word)]


def _piper_ids(ipa: str, ids_of_symbol: dict[str, list[int]]) -> list[int]:
    """Encode IPA as Piper's input: a start mark, the symbols that it knows and an end mark, with padding between."""
    ids = []
    for symbol in f"^{ipa}":
        if symbol in ids_of_symbol:
            ids += ids_of_symbol[symbol] + ids_of_symbol["_"]
    return ids + ids_of_symbol["$"]


@functools.cache
def _load_piper(speaker: str) -> tuple[onnxruntime.InferenceSession, dict]:
    """Download a Piper voice, and return its network and its configuration."""
    file = f"en/{speaker.replace('-', '/')}/{speaker}.onnx"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    network = onnxruntime.InferenceSession(hf_hub_download(_PIPER_REPOSITORY, file), options)
    config_file = Path(hf_hub_download(_PIPER_REPOSITORY, f"{file}.json"))
    return network, json.loads(config_file.read_bytes())
