"""Evidence in plain words."""

import math
from collections.abc import Mapping
from typing import Any

_MATCHES = {"audio": "the harmony", "phonemes": "the sung sounds"}
_SAME_TEMPO = 0.015


def clock(seconds: float) -> str:
    """Such as 3:07 or 1:03:07."""
    if math.isnan(seconds):
        return "?"
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def span(start: float, end: float) -> str:
    return "" if math.isnan(start) else f"{clock(start)}-{clock(end)}"


def what_matches(passage: Mapping[str, Any]) -> str:
    return _MATCHES.get(passage["modality"], f"the {passage['modality']}")


def in_words(pair: Mapping[str, Any]) -> list[str]:
    """Of a row that ``compare`` returns: a sentence on the key and the tempo, and one on the words."""
    lines = []
    if not math.isnan(semitones := pair["semitones"]):
        steps = f"{abs(semitones):.0f} semitone{'s' * (abs(semitones) != 1)} {'higher' if semitones > 0 else 'lower'}"
        change = pair["tempo"] - 1
        tempo = (
            "at the same tempo"
            if abs(change) < _SAME_TEMPO
            else f"{abs(change):.0%} {'faster' if change > 0 else 'slower'}"
        )
        lines.append(
            f"The second is {steps if semitones else 'in the same key'}{'' if math.isnan(change) else f' and {tempo}'}."
        )
    if not pair["passages"]:
        lines.append("No passage stands out.")
    if pair["words"]:
        lines.append("Both sing " + "; ".join(f'"{phrase}"' for phrase in pair["words"]) + ".")
    return lines
