"""Public-domain tunes and words: two lines each of songs from the nineteenth century or before."""

from dataclasses import dataclass

import numpy as np

_SEMITONES_ABOVE_C = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}


@dataclass(frozen=True)
class Song:
    """A song to synthesise, written in C major."""

    title: str
    language: str
    lines: tuple[tuple[str, str], ...]  # each line's words, and its tune as ``parse_notes`` reads it


def parse_notes(notation: str) -> tuple[np.ndarray, np.ndarray]:
    """Parse a tune into its notes' pitches, in semitones above C, and their lengths, in beats.

    ``E`` lasts one beat, ``E2`` two and ``E.5`` half of one. ``e`` is an octave lower, and ``E'`` an octave higher.
    """
    pitches = []
    beats = []
    for note in notation.split():
        letter = note[0]
        pitch = _SEMITONES_ABOVE_C[letter.upper()]
        if letter.islower():
            pitch -= 12
        if "'" in note:
            pitch += 12
        pitches.append(pitch)
        length = note[1:].replace("'", "")
        beats.append(float(length or 1))
    return np.array(pitches), np.array(beats)


SONGS = (
    Song("Twinkle, Twinkle, Little Star", "en", (
        ("twinkle twinkle little star, how I wonder what you are", "C C G G A A G2 F F E E D D C2"),
        ("up above the world so high, like a diamond in the sky", "G G F F E E D2 G G F F E E D2"),
    )),
    Song("Mary Had a Little Lamb", "en", (
        ("Mary had a little lamb, little lamb, little lamb", "E D C D E E E2 D D D2 E G G2"),
        ("Mary had a little lamb, its fleece was white as snow", "E D C D E E E E D D E D C4"),
    )),
    Song("London Bridge", "en", (
        ("London bridge is falling down, falling down, falling down", "G1.5 A.5 G F E F G2 D E F2 E F G2"),
        ("London bridge is falling down, my fair lady", "G1.5 A.5 G F E F G2 D2 G2 E C3"),
    )),
    Song("Amazing Grace", "en", (
        ("amazing grace, how sweet the sound, that saved a wretch like me", "g C2 E E2 D C2 a g2 g C2 E E2 D G3"),
        ("I once was lost but now am found, was blind but now I see", "E G2 E E2 D C2 a g2 g C2 E E2 D C3"),
    )),
    Song("Auld Lang Syne", "en", (
        ("should old acquaintance be forgot and never brought to mind", "g C1.5 C.5 C E D1.5 C.5 D E C1.5 C.5 E G A3"),
        ("should old acquaintance be forgot and days of auld lang syne", "A G1.5 E.5 E C D1.5 C.5 D E C1.5 a.5 a g C3"),
    )),
    Song("Jingle Bells", "en", (
        ("jingle bells, jingle bells, jingle all the way", "E E E2 E E E2 E G C1.5 D.5 E4"),
        ("oh what fun it is to ride in a one horse open sleigh", "F F F1.5 F.5 F E E E.5 E.5 G G F D C4"),
    )),
    Song("Frère Jacques", "fr", (
        ("frère Jacques, frère Jacques, dormez-vous, dormez-vous", "C D E C C D E C E F G2 E F G2"),
        ("sonnez les matines, sonnez les matines, ding dang dong",
         "G.5 A.5 G.5 F.5 E C G.5 A.5 G.5 F.5 E C C g C2 C g C2"),
    )),
    Song("Ode an die Freude", "de", (
        ("Freude, schöner Götterfunken, Tochter aus Elysium", "E E F G G F E D C C D E E1.5 D.5 D2"),
        ("wir betreten feuertrunken, Himmlische, dein Heiligtum", "E E F G G F E D C C D E D1.5 C.5 C2"),
    )),
)  # fmt: skip
