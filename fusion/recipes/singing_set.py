"""The phone head's training set: synthetic singing over music, and remixes of five real songs."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr
from scipy import fft
from tqdm import trange

from coverfuse.features.decoding import RATE, decode
from coverfuse.recipes import band, speakers
from coverfuse.synthetic.singer import Phrase, Style, reverberate

# The ten JamendoLyrics songs with audio. The one German song reports, so no real German is trained on.
TRAINING_SONGS = (
    "confession-quesabe",
    "le-royaume-des-glous-glous-raoul-de-qsm",
    "mes-larmes-kobzx2z",
    "fantasma-los-rombos",
    "yuanan-miedo-yuanan",
)
TUNING_SONGS = ("seculaire-feat-nyme-saru", "te-amo-fabios-la-nueva-expresion-de-la-cancion")
REPORTING_SONGS = ("de-bonne-humeur-le-nez-tordu", "guayeteo-jhoyking", "veranderung-doromusis")
LANGUAGES = "en es fr de it pt nl sv pl ru uk cs el fi hu tr ar fa hi bn si ta zh ja ko vi id".split()
TUNING_LANGUAGES = ["ro", "bg", "ms"]
_PIPER_LANGUAGES = "en es fr de it pt el si ja id hi".split()
SECONDS = 30
Line = tuple[float, float, str]  # start, end, text


class SingingSet:
    """Writes 30 s clips into ``folder``. Each is seeded by its name, and one that exists is kept."""

    def __init__(self, jamendo: Path, soundfont: Path, folder: Path):
        self.jamendo, self.soundfont, self.folder = jamendo, soundfont, folder
        self.songs = pd.read_csv(jamendo / "songs.csv", index_col="id")
        self.lines = {name: pd.read_csv(jamendo / file).dropna() for name, file in self.songs["lines"].items()}
        self.audio = {name: decode(jamendo / self.songs.audio[name]) for name in TRAINING_SONGS}
        self.lyrics: dict[str, list[str]] = {}
        for name in self.songs.index.difference([*TUNING_SONGS, *REPORTING_SONGS]):
            self.lyrics.setdefault(self.songs.language[name], []).extend(self.lines[name].lyrics_line.unique())
        self.interludes = np.concatenate([piece for name in TRAINING_SONGS for piece in self._interludes(name)])
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, clips: int) -> pd.DataFrame:
        """The table of timed lines that ``coverfuse finetune phonemes`` reads."""
        tables = [self._clip(number, "train") for number in trange(clips, desc="singing", disable=None)]
        tables += [self._clip(number, "validation") for number in range(6)]
        return pd.concat(tables + [self.real_song(name, "validation") for name in TUNING_SONGS])

    def real_song(self, name: str, split: str) -> pd.DataFrame:
        audio = str((self.jamendo / self.songs.audio[name]).resolve())
        lines = self.lines[name].set_axis(["start", "end", "text"], axis=1)
        return lines.assign(audio=audio, language=self.songs.language[name], split=split)

    def _clip(self, number: int, split: str) -> pd.DataFrame:
        path = (self.folder / f"{split}-{number}.flac").resolve()
        if not path.with_suffix(".csv").exists():
            generator = np.random.default_rng([number, split == "train"])
            if split != "train":
                language = TUNING_LANGUAGES[number % len(TUNING_LANGUAGES)]
                audio, lines = self._synthetic(language, generator)
            elif number % 20 == 0:
                language, audio, lines = "en", self._backing(generator, lead=True), []
            elif number % 4 == 1:
                name = TRAINING_SONGS[number // 4 % len(TRAINING_SONGS)]
                language, (audio, lines) = self.songs.language[name], self._remix(name, generator)
            else:
                common = generator.random() < 0.62
                language = str(generator.choice(["en", "en", "es", "fr", "de"] if common else LANGUAGES[4:]))
                audio, lines = self._synthetic(language, generator)
            audio = _equalise(audio, generator)
            soundfile.write(path, audio / np.abs(audio).max() * generator.uniform(0.3, 0.99), RATE)
            table = pd.DataFrame(lines or [(0, SECONDS, "")], columns=["start", "end", "text"])
            table.assign(audio=path, language=language, split=split).to_csv(path.with_suffix(".csv"), index=False)
        return pd.read_csv(path.with_suffix(".csv"), keep_default_na=False)

    def _synthetic(self, language: str, generator: np.random.Generator) -> tuple[np.ndarray, list[Line]]:
        piper = language in _PIPER_LANGUAGES and generator.random() < (0.85 if language == "en" else 0.4)
        speaker = str(generator.choice(speakers.PIPER_VOICES if piper else speakers.ESPEAK_VARIANTS))
        style = Style(*generator.uniform([0, 0.88, 0.02, 0.01], [0.7, 1.18, 0.2, 0.05]))
        register, hold = generator.uniform(46, 65), np.exp(generator.uniform(-0.1, 0.8))
        rapped, doubled = piper and generator.random() < 0.2, generator.random() < 0.2
        voice, lines = np.zeros(SECONDS * RATE, np.float32), []
        now = generator.exponential(1.5)
        for text in self._texts(language, generator):
            sung = speakers.speak(text, language, speaker, generator)
            if not rapped:
                phrase = Phrase(sung)
                seconds = phrase.syllable_seconds
                seconds = seconds * hold * np.exp(generator.normal(0, 0.3, len(seconds)))
                seconds[-1] += generator.exponential(0.3)
                degrees = np.cumsum(generator.integers(-2, 3, len(seconds))).clip(-4, 7)
                pitches = register + 12 * (degrees // 7) + band.SCALE[degrees % 7]
                sung = phrase.sing(pitches, seconds, style, generator)
                if doubled:
                    second = phrase.sing(pitches + generator.choice([0, 4, -5, -12]), seconds, style, generator)
                    sung = sung + generator.uniform(0.3, 0.9) * np.roll(second, generator.integers(400))
            start = int(now * RATE)
            if start + len(sung) > len(voice):
                break
            voice[start : start + len(sung)] = sung / sung.std() * generator.uniform(0.75, 1.25)
            lines.append((now, now + len(sung) / RATE, text))
            now = lines[-1][1] + generator.exponential(3 if generator.random() < 0.1 else 0.35)
            if now > SECONDS - 1.5:
                break
        voice = reverberate(voice, generator.uniform(0.3, 2.0), generator.uniform(0, 0.4), generator)
        backing = self._backing(generator, lead=generator.random() < 0.3)
        return _equalise(voice, generator) + backing * 10 ** (generator.uniform(-18, 0) / 20), lines

    def _texts(self, language: str, generator: np.random.Generator) -> Iterator[str]:
        """Lines of real lyrics where we have them, else of common words."""
        lyrics = self.lyrics.get(language)
        while True:
            real = lyrics and generator.random() < 0.8
            text = (
                lyrics[generator.integers(len(lyrics))]
                if lyrics and real
                else speakers.random_line(language, generator)
            )
            yield " ".join(text.split()[:10])

    def _remix(self, name: str, generator: np.random.Generator) -> tuple[np.ndarray, list[Line]]:
        """Whole lines of a real song in a new order, at another speed, in another room, over more music."""
        speed, song = np.exp(generator.uniform(-0.2, 0.2)), self.lines[name].to_numpy()
        audio, lines, now = np.zeros(SECONDS * RATE, np.float32), [], generator.uniform(0, 1)
        number = generator.integers(len(song))
        while True:
            number = (number + 1) % len(song) if generator.random() < 0.7 else generator.integers(len(song))
            start, end, text = song[number]
            after = song[number + 1][0] if number + 1 < len(song) else end + 2
            piece = self.audio[name][int(start * RATE) : int(np.clip(after, end, end + 4) * RATE)]
            piece = soxr.resample(piece, RATE * speed, RATE)
            if now + (end - start) / speed > SECONDS:
                break
            audio[int(now * RATE) :][: len(piece)] = piece[: len(audio) - int(now * RATE)]
            lines.append((now, now + (end - start) / speed, text))
            now += len(piece) / RATE
        audio = reverberate(
            audio / (audio.std() + 1e-9), generator.uniform(0.3, 1.5), generator.uniform(0, 0.3), generator
        )
        return audio + self._backing(generator, lead=False) * 10 ** (generator.uniform(-30, -6) / 20), lines

    def _backing(self, generator: np.random.Generator, *, lead: bool) -> np.ndarray:
        """Music with a power of 1: the band, the real songs' interludes, or both."""
        music = np.zeros(SECONDS * RATE, np.float32)
        kind = generator.random()
        if kind < 0.75:
            music += _replay(_band(self.soundfont, int(generator.integers(60)), lead), generator)
        if kind > 0.55:
            music += _replay(self.interludes, generator)
        drive = generator.uniform(0.05, 1.0)
        return _unit_power(np.tanh(drive * _equalise(_unit_power(music), generator)))

    def _interludes(self, name: str) -> Iterator[np.ndarray]:
        lines, audio = self.lines[name], self.audio[name]
        for start, end in zip(
            [0, *lines.end_time + 0.7], [*lines.start_time - 0.3, len(audio) / RATE - 3], strict=True
        ):
            if end - start > 2:
                yield audio[int(start * RATE) : int(end * RATE)] / audio.std()


@functools.cache
def _band(soundfont: Path, number: int, lead: bool) -> np.ndarray:
    return band.play(SECONDS, soundfont, np.random.default_rng([number, lead]), lead=lead)


def _replay(music: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A clip's worth of music, from a random place and at a random speed."""
    music = np.roll(music, generator.integers(len(music)))[: 2 * SECONDS * RATE]
    music = soxr.resample(music, RATE * generator.uniform(0.75, 1.3), RATE)
    return _unit_power(np.resize(music, SECONDS * RATE))


def _unit_power(audio: np.ndarray) -> np.ndarray:
    return audio / (audio.std() + 1e-9)


def _equalise(audio: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A random tone colour, and sometimes the narrow band of an old or cheaply encoded recording."""
    spectrum = fft.rfft(audio)
    position = np.linspace(0, 1, len(spectrum))
    decibels = np.interp(np.sqrt(position), np.linspace(0, 1, 8), generator.normal(0, 3, 8))
    if generator.random() < 0.15:
        decibels -= 40 * ((position - generator.uniform(0.5, 0.95)) * 20).clip(0, 1)
    return fft.irfft(spectrum * 10 ** (decibels / 20), len(audio)).astype(np.float32)
