"""The phone head's training set: remixes of real songs, synthetic singing over music, and talk to ignore."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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

# The ten JamendoLyrics songs with audio. The one German song is a test song, so no real German is trained on.
JAMENDO_TRAINING_SONGS = (
    "confession-quesabe",
    "le-royaume-des-glous-glous-raoul-de-qsm",
    "mes-larmes-kobzx2z",
    "fantasma-los-rombos",
    "yuanan-miedo-yuanan",
)
JAMENDO_VALIDATION_SONGS = ("seculaire-feat-nyme-saru", "te-amo-fabios-la-nueva-expresion-de-la-cancion")
JAMENDO_TEST_SONGS = ("de-bonne-humeur-le-nez-tordu", "guayeteo-jhoyking", "veranderung-doromusis")
# Of the karaoke songs, this singer's are for training and validation, and the two other singers' are test songs.
KARAOKE_TRAINING_SINGER = "jonathan-coulton"
KARAOKE_VALIDATION_SONGS = ("jonathan-coulton-not-about-you",)

# The languages of synthetic voices. One that is listed twice is drawn twice as often.
_COMMON_LANGUAGES = ["en", "en", "es", "fr", "de", "de"]
_OTHER_LANGUAGES = "it pt nl sv pl ru uk cs el fi hu tr ar fa hi bn si ta zh ja ko vi id".split()
_VALIDATION_LANGUAGES = ["ro", "bg", "ms"]  # never trained on
_TRANSCRIBED_TALK_LANGUAGES = ("es", "fr", "de", "en")
_BACKGROUND_TALK_LANGUAGES = ["en", "en", "en", "es", "fr", "de"]
_PIPER_LANGUAGES = "en es fr de it pt el si ja id hi".split()  # the rest are always spoken by espeak-ng

_CLIP_SECONDS = 45
_CLIP_SAMPLES = _CLIP_SECONDS * RATE
_CLIP_KINDS = ("validation", "train", "spoken")  # a kind's position is part of its clips' seeds
_VALIDATION_CLIPS = 3
_BAND_PIECES = 60  # different pieces of backing, with a solo and again without
_MAX_LINE_WORDS = 10
_MIN_INTERLUDE_SECONDS = 2


class Line(NamedTuple):
    """A line of a clip, with its times in seconds."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class _Singer:
    """How a synthetic voice sings throughout one clip."""

    style: Style
    tonic: float  # a MIDI pitch
    stretch: float  # how much longer a syllable is sung than spoken
    is_doubled: bool  # whether a second voice sings along


class SingingSet:
    """Writes training clips into ``folder``. Each is seeded by its name, and one that exists is kept.

    Attributes:
        lines: The timed lines of each real song, by name.
        training_audio: The samples of each real song that is trained on, by name.
        validation_songs: The names of the real songs that choose the checkpoint.
        test_songs: The names of the real songs that results are reported on.
    """

    def __init__(self, jamendo: Path, karaoke: Path, talk: Path, soundfont: Path, folder: Path):
        self.soundfont = soundfont
        self.folder = folder
        self.talk_recordings = [decode(file) for file in sorted(talk.iterdir())]
        jamendo_lines = _read_jamendo(jamendo)
        karaoke_lines = _read_karaoke(karaoke)
        self.lines = jamendo_lines | karaoke_lines

        singers_songs = [name for name in self.lines if name.startswith(KARAOKE_TRAINING_SINGER)]
        karaoke_training = [name for name in singers_songs if name not in KARAOKE_VALIDATION_SONGS]
        karaoke_test = [name for name in karaoke_lines if name not in singers_songs]
        self.training_songs_by_source = (list(JAMENDO_TRAINING_SONGS), karaoke_training)
        self.validation_songs = [*JAMENDO_VALIDATION_SONGS, *KARAOKE_VALIDATION_SONGS]
        self.test_songs = [*JAMENDO_TEST_SONGS, *karaoke_test]
        self.training_audio = {
            name: decode(self.lines[name]["audio"].iloc[0]) for name in (*JAMENDO_TRAINING_SONGS, *karaoke_training)
        }

        self.lyrics_by_language: dict[str, list[str]] = {}
        for name in sorted(self.lines.keys() - {*self.validation_songs, *self.test_songs}):
            self.lyrics_by_language.setdefault(self._language_of(name), []).extend(self.lines[name]["text"].unique())
        interludes: list[np.ndarray] = []
        for name, audio in self.training_audio.items():
            interludes.extend(_interludes(audio, self.lines[name]))
        self.interludes = np.concatenate(interludes)
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, clips: int, spoken: int) -> pd.DataFrame:
        """Write the clips, and return their timed lines and the real songs', as ``finetune phonemes`` reads them.

        Besides the ``clips``, there are ``spoken`` clips of talk whose words are known. Its phones are as quick as
        rap's.
        """
        tables = [self._write_clip(number, "train") for number in trange(clips, desc="singing", disable=None)]
        tables += [self._write_clip(number, "spoken").assign(split="train") for number in range(spoken)]
        tables += [self._write_clip(number, "validation") for number in range(_VALIDATION_CLIPS)]
        tables += [self.lines[name].assign(split="train") for name in self.training_audio]
        tables += [self.lines[name].assign(split="validation") for name in self.validation_songs]
        tables += [self.lines[name].assign(split="test") for name in self.test_songs]
        return pd.concat(tables)

    def _language_of(self, song: str) -> str:
        return self.lines[song]["language"].iloc[0]

    def _write_clip(self, number: int, kind: str) -> pd.DataFrame:
        """Write one clip's audio and timed lines, unless they exist, and return the lines."""
        audio_file = (self.folder / f"{kind}-{number}.flac").resolve()
        lines_file = audio_file.with_suffix(".csv")
        if not lines_file.exists():
            generator = np.random.default_rng([number, _CLIP_KINDS.index(kind)])
            if kind == "train":
                language, audio, lines = self._training_clip(number, generator)
            elif kind == "spoken":
                language = _TRANSCRIBED_TALK_LANGUAGES[number % len(_TRANSCRIBED_TALK_LANGUAGES)]
                audio, lines = self._synthetic_song(language, generator, sings=False)
            else:
                language = _VALIDATION_LANGUAGES[number % len(_VALIDATION_LANGUAGES)]
                audio, lines = self._synthetic_song(language, generator)
            audio = _equalise(audio, generator)
            peak = generator.uniform(0.3, 0.99)
            soundfile.write(audio_file, audio / np.abs(audio).max() * peak, RATE)
            table = pd.DataFrame(lines or [Line(0, _CLIP_SECONDS, "")])
            table.assign(audio=audio_file, language=language, split=kind).to_csv(lines_file, index=False)
        return pd.read_csv(lines_file, keep_default_na=False)

    def _training_clip(self, number: int, generator: np.random.Generator) -> tuple[str, np.ndarray, list[Line]]:
        """Make a clip, and return its language, samples and lines.

        Of every 20 clips, 1 is an instrumental, 1 is talk, 10 are real songs and 8 are synthetic singing.
        """
        if number % 20 == 0:
            return "en", self._backing(generator, lead=True), []
        if number % 20 == 10:
            return "en", self._talk_with_music(generator), [Line(0, _CLIP_SECONDS, TALK)]
        if number % 2:
            songs = self.training_songs_by_source[number // 2 % 2]  # the two sources take turns
            song = songs[number // 4 % len(songs)]
            language = self._language_of(song)
            audio, lines = self._remix(song, generator)
        else:
            languages = _COMMON_LANGUAGES if generator.random() < 0.62 else _OTHER_LANGUAGES
            language = str(generator.choice(languages))
            audio, lines = self._synthetic_song(language, generator)
        audio, lines = self._interrupt_with_talk(_unit_power(audio), lines, generator)
        return language, audio, lines

    def _interrupt_with_talk(
        self, audio: np.ndarray, lines: list[Line], generator: np.random.Generator
    ) -> tuple[np.ndarray, list[Line]]:
        """Mix talk over a part of the song (12% of the time), or put it in that part's place (25%), as on the radio."""
        draw = generator.random()
        start = generator.uniform(-8, _CLIP_SECONDS - 4)
        end = min(start + generator.uniform(9, 16), _CLIP_SECONDS)
        start = max(start, 0)
        if draw < 0.12:
            span = slice(int(start * RATE), int(end * RATE))
            talk = self._talk(generator)
            audio[span] += talk[span] * _random_gain(-10, 2, generator)
            return audio, [*lines, Line(start, end, TALK)]
        if draw < 0.37:
            # The talk grows to replace whole lines, so that none is left half sung.
            replaced = [line for line in lines if line.start < end and line.end > start]
            kept = [line for line in lines if line not in replaced]
            start = min([start, *(line.start for line in replaced)])
            end = max([end, *(line.end for line in replaced)])
            span = slice(int(start * RATE), int(end * RATE))
            talk = self._talk_with_music(generator)
            audio[span] = talk[span] * _random_gain(-10, 3, generator)
            return audio, [*kept, Line(start, end, TALK)]
        return audio, lines

    def _talk_with_music(self, generator: np.random.Generator) -> np.ndarray:
        """Make a clip of talk, half the time with quiet music under it."""
        music_gain = _random_gain(-20, -3, generator) if generator.random() < 0.5 else 0
        talk = self._talk(generator)
        music = self._backing(generator, lead=generator.random() < 0.5)
        return talk + music_gain * music

    def _talk(self, generator: np.random.Generator) -> np.ndarray:
        """Make a clip of speech with a power of 1: recorded, or from the synthetic voices that also sing."""
        speech = self._recorded_speech(generator) if generator.random() < 0.6 else self._synthetic_speech(generator)
        speech = _unit_power(np.resize(speech, _CLIP_SAMPLES))
        reverb_seconds = generator.uniform(0.2, 1.5)
        reverb_level = max(0, generator.uniform(-0.3, 0.3))  # half of the clips are dry
        return _unit_power(reverberate(speech, reverb_seconds, reverb_level, generator))

    def _recorded_speech(self, generator: np.random.Generator) -> np.ndarray:
        recording = self.talk_recordings[generator.integers(len(self.talk_recordings))]
        first_sample = generator.integers(max(1, len(recording) - _CLIP_SAMPLES))
        speech = recording[first_sample : first_sample + 2 * _CLIP_SAMPLES]
        return _change_speed(speech, generator.uniform(0.75, 1.1))

    def _synthetic_speech(self, generator: np.random.Generator) -> np.ndarray:
        """Speak four sentences, each of two lines."""
        language = str(generator.choice(_BACKGROUND_TALK_LANGUAGES))
        speaker = _random_speaker(generator, piper=generator.random() < 0.5)
        texts = self._random_texts(language, generator)
        sentences = [speakers.speak(f"{next(texts)} {next(texts)}.", language, speaker, generator) for _ in range(4)]
        return np.concatenate(sentences)

    def _synthetic_song(
        self, language: str, generator: np.random.Generator, *, sings: bool = True
    ) -> tuple[np.ndarray, list[Line]]:
        """Make a clip in which a synthetic voice sings, or else talks, over music. Return its samples and lines."""
        piper_share = 0.85 if language == "en" else 0.4
        speaker = _random_speaker(generator, piper=language in _PIPER_LANGUAGES and generator.random() < piper_share)
        singer = _random_singer(generator)

        vocals = np.zeros(_CLIP_SAMPLES, np.float32)
        lines = []
        start = generator.exponential(1.5)
        for text in self._random_texts(language, generator):
            sound = speakers.speak(text, language, speaker, generator)
            if sings:
                sound = _sing(sound, singer, generator)
            first_sample = int(start * RATE)
            if first_sample + len(sound) > len(vocals):
                break
            vocals[first_sample : first_sample + len(sound)] = sound / sound.std() * generator.uniform(0.75, 1.25)
            end = start + len(sound) / RATE
            lines.append(Line(start, end, text if sings else f"{TALK} {text}"))
            mean_pause = 3 if generator.random() < 0.1 else 0.35
            start = end + generator.exponential(mean_pause)
            if start > _CLIP_SECONDS - 1.5:
                break

        vocals = reverberate(vocals, generator.uniform(0.3, 2.0), generator.uniform(0, 0.4), generator)
        backing = self._backing(generator, lead=generator.random() < 0.3)
        vocals = _equalise(vocals, generator)
        return vocals + backing * _random_gain(-18, 0, generator), lines

    def _random_texts(self, language: str, generator: np.random.Generator) -> Iterator[str]:
        """Yield lines without end: mostly real lyrics if the language has any, and else common words."""
        lyrics = self.lyrics_by_language.get(language)
        while True:
            if lyrics and generator.random() < 0.8:
                text = lyrics[generator.integers(len(lyrics))]
            else:
                text = speakers.random_line(language, generator)
            yield " ".join(text.split()[:_MAX_LINE_WORDS])

    def _remix(self, song: str, generator: np.random.Generator) -> tuple[np.ndarray, list[Line]]:
        """Make a clip of a real song's whole lines: in a new order, at another speed, in a room, over more music."""
        speed = np.exp(generator.uniform(-0.2, 0.2))
        song_lines = [Line(*row) for row in self.lines[song][["start", "end", "text"]].to_numpy()]
        audio = np.zeros(_CLIP_SAMPLES, np.float32)
        lines = []
        start = generator.uniform(0, 1)
        position = generator.integers(len(song_lines))
        while True:
            keeps_order = generator.random() < 0.7
            position = (position + 1) % len(song_lines) if keeps_order else generator.integers(len(song_lines))
            line = song_lines[position]
            end = start + (line.end - line.start) / speed
            if end > _CLIP_SECONDS:
                break

            # A line brings along the pause that follows it, up to 4 s.
            next_start = song_lines[position + 1].start if position + 1 < len(song_lines) else line.end + 2
            pause_end = np.clip(next_start, line.end, line.end + 4)
            piece = _change_speed(self.training_audio[song][int(line.start * RATE) : int(pause_end * RATE)], speed)
            rest_of_clip = audio[int(start * RATE) :]
            rest_of_clip[: len(piece)] = piece[: len(rest_of_clip)]
            lines.append(Line(start, end, line.text))
            start += len(piece) / RATE

        audio = reverberate(_unit_power(audio), generator.uniform(0.3, 1.5), generator.uniform(0, 0.3), generator)
        backing = self._backing(generator, lead=False)
        return audio + backing * _random_gain(-30, -6, generator), lines

    def _backing(self, generator: np.random.Generator, *, lead: bool) -> np.ndarray:
        """Make a clip of music with a power of 1: the band (55%), the real songs' interludes (25%), or both."""
        music = np.zeros(_CLIP_SAMPLES, np.float32)
        draw = generator.random()
        if draw < 0.75:
            piece = _band_piece(self.soundfont, int(generator.integers(_BAND_PIECES)), lead)
            music += _random_clip(piece, generator)
        if draw > 0.55:
            music += _random_clip(self.interludes, generator)
        distortion = generator.uniform(0.05, 1.0)
        music = _equalise(_unit_power(music), generator)
        return _unit_power(np.tanh(distortion * music))


def _read_jamendo(folder: Path) -> dict[str, pd.DataFrame]:
    """Read each song's timed lines, by name. Most songs have no audio, and lend only their words."""
    lines = {}
    for song in pd.read_csv(folder / "songs.csv").itertuples():
        audio = str((folder / song.audio).resolve()) if isinstance(song.audio, str) else None
        timed_lines = pd.read_csv(folder / song.lines).dropna().set_axis(["start", "end", "text"], axis=1)
        lines[song.id] = timed_lines.assign(audio=audio, language=song.language)
    return lines


def _read_karaoke(folder: Path) -> dict[str, pd.DataFrame]:
    """Read each song's timed lines, by name."""
    songs = read_timed_lyrics(folder / "lines.csv").drop(columns="split").groupby("audio")
    return {Path(str(audio)).stem: lines for audio, lines in songs}


def _interludes(audio: np.ndarray, lines: pd.DataFrame) -> Iterator[np.ndarray]:
    """Yield the stretches of a song that lie well clear of its lines, scaled as if the song had a power of 1."""
    starts = [0, *(lines["end"] + 0.7)]
    ends = [*(lines["start"] - 0.3), len(audio) / RATE - 3]
    for start, end in zip(starts, ends, strict=True):
        if end - start > _MIN_INTERLUDE_SECONDS:
            yield audio[int(start * RATE) : int(end * RATE)] / audio.std()


def _random_speaker(generator: np.random.Generator, *, piper: bool) -> str:
    return str(generator.choice(speakers.PIPER_VOICES if piper else speakers.ESPEAK_VARIANTS))


def _random_singer(generator: np.random.Generator) -> _Singer:
    vibrato, formants, breath, glide = generator.uniform(low=[0, 0.88, 0.02, 0.01], high=[0.7, 1.18, 0.2, 0.05])
    return _Singer(
        style=Style(vibrato, formants, breath, glide),
        tonic=generator.uniform(46, 65),
        stretch=np.exp(generator.uniform(-0.1, 0.8)),
        is_doubled=generator.random() < 0.2,
    )


def _sing(speech: np.ndarray, singer: _Singer, generator: np.random.Generator) -> np.ndarray:
    """Sing a spoken line, with a note for each syllable, to a random walk on the major scale."""
    phrase = Phrase(speech)
    syllable_count = len(phrase.syllable_seconds)
    seconds = phrase.syllable_seconds * singer.stretch * np.exp(generator.normal(0, 0.3, syllable_count))
    seconds[-1] += generator.exponential(0.3)
    degrees = np.cumsum(generator.integers(-2, 3, syllable_count)).clip(-4, 7)
    pitches = singer.tonic + 12 * (degrees // 7) + band.MAJOR_SCALE[degrees % 7]
    first_voice = phrase.sing(pitches, seconds, singer.style, generator)
    if not singer.is_doubled:
        return first_voice

    semitones = generator.choice([0, 4, -5, -12])
    second_voice = phrase.sing(pitches + semitones, seconds, singer.style, generator)
    level = generator.uniform(0.3, 0.9)
    delay_samples = generator.integers(400)
    return first_voice + level * np.roll(second_voice, delay_samples)


@functools.cache
def _band_piece(soundfont: Path, number: int, lead: bool) -> np.ndarray:
    return band.play(_CLIP_SECONDS, soundfont, np.random.default_rng([number, lead]), lead=lead)


def _random_clip(music: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Cut a clip with a power of 1 from music, at a random place and a random speed. Short music is looped."""
    music = np.roll(music, generator.integers(len(music)))[: 2 * _CLIP_SAMPLES]
    music = _change_speed(music, generator.uniform(0.75, 1.3))
    return _unit_power(np.resize(music, _CLIP_SAMPLES))


def _change_speed(audio: np.ndarray, speed: float) -> np.ndarray:
    """Play audio ``speed`` times as fast, which changes its pitch too."""
    return soxr.resample(audio, RATE * speed, RATE)


def _random_gain(lowest_decibels: float, highest_decibels: float, generator: np.random.Generator) -> float:
    return 10 ** (generator.uniform(lowest_decibels, highest_decibels) / 20)


def _unit_power(audio: np.ndarray) -> np.ndarray:
    return audio / (audio.std() + 1e-9)


def _equalise(audio: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Apply a random tone colour, and sometimes the narrow band of an old or cheaply encoded recording."""
    spectrum = fft.rfft(audio)
    frequency = np.linspace(0, 1, len(spectrum))  # as a share of the Nyquist frequency
    band_decibels = generator.normal(0, 3, 8)
    decibels = np.interp(np.sqrt(frequency), np.linspace(0, 1, len(band_decibels)), band_decibels)
    if generator.random() < 0.15:
        cutoff = generator.uniform(0.5, 0.95)
        decibels -= 40 * ((frequency - cutoff) * 20).clip(0, 1)
    return fft.irfft(spectrum * 10 ** (decibels / 20), len(audio)).astype(np.float32)
