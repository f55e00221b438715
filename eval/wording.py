"""Evidence in plain words."""

import math
from collections.abc import Mapping
from typing import Any

_WHAT_MATCHES = {"audio": "the harmony", "phonemes": "the sung sounds"}  # any other modality goes by its name
_SAME_TEMPO = 0.015  # a smaller change of tempo is not mentioned


def clock(seconds: float) -> str:
    """Write a time as 3:07 or 1:03:07."""
    if math.isnan(seconds):
        return "?"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def span(start: float, end: float) -> str:
    return "" if math.isnan(start) else f"{clock(start)}-{clock(end)}"


def what_matches(passage: Mapping[str, Any]) -> str:
    return _WHAT_MATCHES.get(passage["modality"], f"the {passage['modality']}")


def in_words(pair: Mapping[str, Any]) -> list[str]:
    """Describe a row that ``compare`` returns: in a sentence on the key and the tempo, and one on the words."""
    sentences = []
    if not math.isnan(pair["semitones"]):
        tempo = "" if math.isnan(pair["tempo"]) else f" and {_tempo_in_words(pair['tempo'])}"
        sentences.append(f"The second is {_key_in_words(pair['semitones'])}{tempo}.")
    if not pair["passages"]:
        sentences.append("No passage stands out.")
    if pair["words"]:
        sentences.append("Both sing " + "; ".join(f'"{phrase}"' for phrase in pair["words"]) + ".")
    return sentences


def _key_in_words(semitones: float) -> str:
    if not semitones:
        return "in the same key"
    unit = "semitone" if abs(semitones) == 1 else "semitones"
    return f"{abs(semitones):.0f} {unit} {'higher' if semitones > 0 else 'lower'}"


def _tempo_in_words(ratio: float) -> str:
    change = ratio - 1
    if abs(change) < _SAME_TEMPO:
        return "at the same tempo"
    return f"{abs(change):.0%} {'faster' if change > 0 else 'slower'}"
