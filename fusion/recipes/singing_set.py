"""The phone head's training set: remixes of real songs, synthetic singing over music, and talk to ignore."""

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
from coverfuse.io.timed_lyrics import TALK, read_timed_lyrics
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
# Of the karaoke songs, one singer's are for training and tuning, and the two other singers' for reporting.
_KARAOKE_SINGER, KARAOKE_TUNING = "jonathan-coulton", ("jonathan-coulton-not-about-you",)
LANGUAGES = "en es fr de it pt nl sv pl ru uk cs el fi hu tr ar fa hi bn si ta zh ja ko vi id".split()
TUNING_LANGUAGES = ["ro", "bg", "ms"]
_PIPER_LANGUAGES = "en es fr de it pt el si ja id hi".split()
SECONDS = 45
Line = tuple[float, float, str]  # start, end, text


class SingingSet:
    """Writes clips into ``folder``. Each is seeded by its name, and one that exists is kept."""

    def __init__(self, jamendo: Path, karaoke: Path, talk: Path, soundfont: Path, folder: Path):
        self.soundfont, self.folder = soundfont, folder
        self.talk = [decode(file) for file in sorted(talk.iterdir())]
        self.lines = _read_jamendo(jamendo) | _read_karaoke(karaoke)
        english = [name for name in self.lines if name.startswith(_KARAOKE_SINGER) and name not in KARAOKE_TUNING]
        self.training, self.tuning = (list(TRAINING_SONGS), english), [*TUNING_SONGS, *KARAOKE_TUNING]
        others = [name for name in _read_karaoke(karaoke) if not name.startswith(_KARAOKE_SINGER)]
        self.reporting = [*REPORTING_SONGS, *others]
        self.audio = {name: decode(self.lines[name]["audio"].iloc[0]) for name in (*TRAINING_SONGS, *english)}
        self.lyrics: dict[str, list[str]] = {}
        for name in sorted(self.lines.keys() - {*self.tuning, *self.reporting}):
            self.lyrics.setdefault(self.lines[name]["language"].iloc[0], []).extend(self.lines[name]["text"].unique())
        self.interludes = np.concatenate([piece for name in self.audio for piece in self._interludes(name)])
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, clips: int, spoken: int) -> pd.DataFrame:
        """The table of timed lines that ``coverfuse finetune phonemes`` reads.

        The ``spoken`` clips are talk whose words are known. Its phones are as quick as rap's.
        """
        tables = [self._clip(number, "train") for number in trange(clips, desc="singing", disable=None)]
        tables += [self._clip(number, "spoken").assign(split="train") for number in range(spoken)]
        tables += [self._clip(number, "validation") for number in range(3)]
        for split, names in (("train", self.audio), ("validation", self.tuning), ("test", self.reporting)):
            tables += [self.lines[name].assign(split=split) for name in names]
        return pd.concat(tables)

    def _clip(self, number: int, split: str) -> pd.DataFrame:
        path = (self.folder / f"{split}-{number}.flac").resolve()
        if not path.with_suffix(".csv").exists():
            generator = np.random.default_rng([number, ("validation", "train", "spoken").index(split)])
            if split == "train":
                language, audio, lines = self._training_clip(number, generator)
            elif split == "spoken":
                language = ("es", "fr", "de", "en")[number % 4]
                audio, lines = self._synthetic(language, generator, sings=False)
            else:
                language = TUNING_LANGUAGES[number % len(TUNING_LANGUAGES)]
                audio, lines = self._synthetic(language, generator)
            audio = _equalise(audio, generator)
            soundfile.write(path, audio / np.abs(audio).max() * generator.uniform(0.3, 0.99), RATE)
            table = pd.DataFrame(lines or [(0, SECONDS, "")], columns=["start", "end", "text"])
            table.assign(audio=path, language=language, split=split).to_csv(path.with_suffix(".csv"), index=False)
        return pd.read_csv(path.with_suffix(".csv"), keep_default_na=False)

    def _training_clip(self, number: int, generator: np.random.Generator) -> tuple[str, np.ndarray, list[Line]]:
        """Of 20 clips, 1 is an instrumental, 1 is talk, 10 are real songs and 8 are synthetic singing."""
        if number % 20 == 0:
            return "en", self._backing(generator, lead=True), []
        if number % 20 == 10:
            return "en", self._talk_with_music(generator), [(0, SECONDS, TALK)]
        if number % 2:
            songs = self.training[number // 2 % 2]
            name = songs[number // 4 % len(songs)]
            language, (audio, lines) = self.lines[name]["language"].iloc[0], self._remix(name, generator)
        else:
            common = generator.random() < 0.62
            language = str(generator.choice(["en", "en", "es", "fr", "de", "de"] if common else LANGUAGES[4:]))
            audio, lines = self._synthetic(language, generator)
        return language, *self._interrupt(_unit_power(audio), lines, generator)

    def _interrupt(
        self, audio: np.ndarray, lines: list[Line], generator: np.random.Generator
    ) -> tuple[np.ndarray, list[Line]]:
        """Sometimes with talk over the song, or in place of a part of it, as a presenter's would be."""
        kind, start = generator.random(), generator.uniform(-8, SECONDS - 4)
        start, end = max(start, 0), min(start + generator.uniform(9, 16), SECONDS)
        if kind < 0.12:
            span = slice(int(start * RATE), int(end * RATE))
            audio[span] += self._talk(generator)[span] * 10 ** (generator.uniform(-10, 2) / 20)
            lines = [*lines, (start, end, TALK)]
        elif kind < 0.37:
            lost = [line for line in lines if line[0] < end and line[1] > start]
            start, end = min([start, *(line[0] for line in lost)]), max([end, *(line[1] for line in lost)])
            span = slice(int(start * RATE), int(end * RATE))
            audio[span] = self._talk_with_music(generator)[span] * 10 ** (generator.uniform(-10, 3) / 20)
            lines = [*(line for line in lines if line not in lost), (start, end, TALK)]
        return audio, lines

    def _talk_with_music(self, generator: np.random.Generator) -> np.ndarray:
        level = 10 ** (generator.uniform(-20, -3) / 20) if generator.random() < 0.5 else 0
        return self._talk(generator) + level * self._backing(generator, lead=generator.random() < 0.5)

    def _talk(self, generator: np.random.Generator) -> np.ndarray:
        """A clip's worth of speech with a power of 1: recorded, or from the voices that also sing."""
        if generator.random() < 0.6:
            recording = self.talk[generator.integers(len(self.talk))]
            speech = recording[generator.integers(max(1, len(recording) - SECONDS * RATE)) :][: 2 * SECONDS * RATE]
            speech = soxr.resample(speech, RATE * generator.uniform(0.75, 1.1), RATE)
        else:
            language = str(generator.choice(["en", "en", "en", "es", "fr", "de"]))
            speaker = str(
                generator.choice(speakers.PIPER_VOICES if generator.random() < 0.5 else speakers.ESPEAK_VARIANTS)
            )
            texts = self._texts(language, generator)
            speech = np.concatenate(
                [speakers.speak(f"{next(texts)} {next(texts)}.", language, speaker, generator) for _ in range(4)]
            )
        speech = _unit_power(np.resize(speech, SECONDS * RATE))
        return _unit_power(
            reverberate(speech, generator.uniform(0.2, 1.5), max(0, generator.uniform(-0.3, 0.3)), generator)
        )

    def _synthetic(
        self, language: str, generator: np.random.Generator, *, sings: bool = True
    ) -> tuple[np.ndarray, list[Line]]:
        piper = language in _PIPER_LANGUAGES and generator.random() < (0.85 if language == "en" else 0.4)
        speaker = str(generator.choice(speakers.PIPER_VOICES if piper else speakers.ESPEAK_VARIANTS))
        style = Style(*generator.uniform([0, 0.88, 0.02, 0.01], [0.7, 1.18, 0.2, 0.05]))
        register, hold = generator.uniform(46, 65), np.exp(generator.uniform(-0.1, 0.8))
        doubled = generator.random() < 0.2
        voice, lines = np.zeros(SECONDS * RATE, np.float32), []
        now = generator.exponential(1.5)
        for text in self._texts(language, generator):
            sung = speakers.speak(text, language, speaker, generator)
            if sings:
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
            lines.append((now, now + len(sung) / RATE, text if sings else f"{TALK} {text}"))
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
        speed, song = np.exp(generator.uniform(-0.2, 0.2)), self.lines[name][["start", "end", "text"]].to_numpy()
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
        for start, end in zip([0, *lines["end"] + 0.7], [*lines["start"] - 0.3, len(audio) / RATE - 3], strict=True):
            if end - start > 2:
                yield audio[int(start * RATE) : int(end * RATE)] / audio.std()


def _read_jamendo(folder: Path) -> dict[str, pd.DataFrame]:
    """Each song's timed lines. Most have no audio, and lend only their words."""
    lines = {}
    for song in pd.read_csv(folder / "songs.csv").itertuples():
        audio = str((folder / song.audio).resolve()) if isinstance(song.audio, str) else None
        timed = pd.read_csv(folder / song.lines).dropna().set_axis(["start", "end", "text"], axis=1)
        lines[song.id] = timed.assign(audio=audio, language=song.language)
    return lines


def _read_karaoke(folder: Path) -> dict[str, pd.DataFrame]:
    songs = read_timed_lyrics(folder / "lines.csv").drop(columns="split").groupby("audio")
    return {Path(str(audio)).stem: lines for audio, lines in songs}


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
