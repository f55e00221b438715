"""Which notes of a score are its tune.

The lyrics' timing or a part's name says so where there is one. Otherwise a linear model picks the part that looks most
like the parts which they mark; ``coverfuse.recipes.melody_lead`` fits its weights.
"""

import re

import numpy as np

from coverfuse.features.alignment import kernel
from coverfuse.features.midi.score import CHANNELS, DRUMS, Score

WEIGHTS = np.array([0.72, -0.82, 6.69, 1.7, 1.39, -0.1, -0.31, 1.93, 3.46, -5.88, 2.26, -2.0, 1.83, 0.33])
_LEAD_NAME = re.compile(rb"melod|vocal|\bvoice|\bvox|\bvoix|\bvoz|\bcanto|gesang", re.IGNORECASE)
_BACKING_NAME = re.compile(rb"back|\bb[gk]|harm|counter|choir|chor|synth|ooh|[2-9]|ii", re.IGNORECASE)
_TOGETHER = 0.04  # seconds between onsets that count as one
_FEWEST_NOTES = 8
_SUNG_SHARE = 0.7  # of a part's onsets and the syllables, which must coincide
_MOST_PARTS = 64  # those with the most notes are considered


def melodic_parts(score: Score) -> list[np.ndarray]:
    """For each part that could carry a tune, the numbers of its notes."""
    pitched = np.flatnonzero(score.notes["program"] != DRUMS)
    parts = score.notes["part"][pitched]
    numbers, counts = np.unique(parts, return_counts=True)
    largest = np.argsort(-counts, kind="stable")[:_MOST_PARTS]
    return [pitched[parts == numbers[part]] for part in largest if counts[part] >= _FEWEST_NOTES]


def lead_notes(score: Score) -> np.ndarray:
    """The numbers of the notes of the likely lead, in order of time; none if no part could be one."""
    parts = melodic_parts(score)
    if not parts:
        return np.zeros(0, int)
    chosen = marked_part(score, parts)
    if chosen is None:
        chosen = int(np.argmax(part_features(score, parts) @ WEIGHTS))
    return parts[chosen][top_line(score.notes[parts[chosen]])]


def marked_part(score: Score, parts: list[np.ndarray]) -> int | None:
    """Which of the parts the lyrics or the names mark as the tune, if any."""
    if len(score.syllable_times):
        shares = [_sung_share(score.notes["start"][part], score.syllable_times) for part in parts]
        if max(shares) >= _SUNG_SHARE:
            return int(np.argmax(shares))
    tracks = [score.notes["part"][part[0]] // CHANNELS for part in parts]
    names = [score.track_names.get(track, b"") if tracks.count(track) == 1 else b"" for track in tracks]
    named = [number for number, name in enumerate(names) if _LEAD_NAME.search(name) and not _BACKING_NAME.search(name)]
    return named[0] if named else None


def part_features(score: Score, parts: list[np.ndarray]) -> np.ndarray:
    """Describe each part by what tells a tune from an accompaniment. Returns (parts, features)."""
    seconds = max(float(score.notes["end"].max()), 1.0)
    return np.array([_describe(score.notes[part], seconds) for part in parts])


@kernel
def top_line(notes: np.ndarray) -> np.ndarray:
    """The numbers of the notes that start above all that sounds with them (the skyline)."""
    line = np.empty(len(notes), np.int64)
    count = 0
    for number in range(len(notes)):
        note = notes[number]
        if count:
            last = notes[line[count - 1]]
            is_chord = note["start"] - last["start"] < _TOGETHER
            overlap = last["end"] - note["start"]
            is_covered = overlap > 0.1 and overlap > 0.5 * (note["end"] - note["start"])
            if note["pitch"] <= last["pitch"] and (is_chord or is_covered):
                continue
            if is_chord:
                count -= 1
        line[count] = number
        count += 1
    return line[:count]


@kernel
def _describe(notes: np.ndarray, seconds: float) -> np.ndarray:
    line = notes[top_line(notes)]
    count = len(line)
    height = level = sounding = steps = repeats = leaps = rests = 0.0
    pitches = np.zeros(128)
    phrases = {0}
    phrase = 0
    for number in range(count):
        note = line[number]
        following = line[min(number + 1, count - 1)]
        interval = abs(following["pitch"] - note["pitch"])
        height += note["pitch"] / count
        level += note["level"] / count
        sounding += min(note["end"] - note["start"], 2.0)
        repeats += interval == 0
        steps += 1 <= interval <= 2
        leaps += interval > 7
        rests += 0.25 < following["start"] - note["end"] < 4
        pitches[note["pitch"]] += 1 / count
        phrase = (phrase * 128 + note["pitch"]) % 128**4
        phrases.add(phrase)
    octaves = (height - 68) / 12
    return np.array(
        [
            octaves,
            octaves**2,
            count / len(notes),
            np.log(level),
            np.log(sounding / seconds + 0.01),
            np.log(count / seconds),
            np.log(count / seconds) ** 2,
            repeats / count,
            steps / count,
            leaps / count,
            np.sqrt(rests / count),
            -np.sum(pitches * np.log(pitches + 1e-9)),
            np.log(len(phrases)),
            1.0 if 32 <= notes[0]["program"] < 40 else 0.0,  # a bass
        ]
    )


def _sung_share(onsets: np.ndarray, syllables: np.ndarray) -> float:
    """The geometric mean of the share of the syllables that have an onset, and of the onsets that have a syllable."""
    return float(np.sqrt(coinciding(onsets, syllables).mean() * coinciding(syllables, onsets).mean()))


def coinciding(times: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of the times, whether one of the sorted others falls with it."""
    return others.searchsorted(times + 2 * _TOGETHER) > others.searchsorted(times - 2 * _TOGETHER)
