"""Collections as people really have them, made from research data. One part trains and tunes, and the other reports.

No work is in both parts. The chroma encoder never trained on a query's work, and the phone head never on a cover.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import coverfuse
from coverfuse.eval.splits import assign_folds
from coverfuse.features.audio import FRAME_RATE
from coverfuse.features.decoding import RATE, decode
from coverfuse.features.text.cleaning import words_of
from coverfuse.finetuning.works import split_works
from coverfuse.recipes.chroma_encoder import is_reported
from coverfuse.synthetic.performance import perform
from coverfuse.synthetic.songbook import SONGS

SUNG = "audio,phonemes,lyrics"
_WORDY = (
    "lyrics.levenshtein",
    "lyrics.wer",
    "lyrics.sbert",
    "lyrics.romanised",
)  # they cannot tell a shared vocabulary
_QUERIES, _CROWD = 100, 2500


@dataclass(frozen=True)
class Condition:
    tracks: pd.DataFrame
    modalities: str
    alone: tuple[str, ...] = ()  # modalities that are also tried by themselves
    unfair: tuple[
        str, ...
    ] = ()  # modalities or features in which strangers were made to match, so that no null is fitted on them


def conditions(data: Path, *, report: bool) -> dict[str, Condition]:
    generator = np.random.default_rng(int(report))
    videos = youtube_part(data, report=report)
    videos["chroma"] = [np.load(file) for file in videos["chroma"]]
    heard = coverfuse.extract(videos, modalities="phonemes,lyrics")
    videos = videos.assign(lyrics=heard["lyrics"], phonemes=heard["phonemes"])
    other_words = pd.concat(pd.read_csv(file) for file in sorted((data / "jamendolyrics/lines").iterdir()))[
        "lyrics_line"
    ]

    def misheard(tracks: pd.DataFrame = videos) -> pd.DataFrame:
        return _ask(mishear(tracks, generator), generator)

    crowd = _crowd(data, generator, report=report)
    mumbled, limited = mishear(videos, generator, skew=1.7), _one_vocabulary(videos, generator)
    found = {
        "clean": Condition(_ask(videos, generator), f"{SUNG},metadata", ("metadata",)),
        "misheard": Condition(misheard(), SUNG, ("phonemes", "lyrics")),
        "misleading titles": Condition(misheard(swap_titles(videos, generator)), f"{SUNG},metadata", (), ("metadata",)),
        "translations and instrumentals": Condition(misheard(_translated(videos, other_words, generator)), SUNG),
        "a language that it mishears": Condition(_ask(mumbled, generator), SUNG, (), _WORDY),
        "one small vocabulary": Condition(_ask(limited, generator), SUNG, (), ("phonemes", *_WORDY)),
        "no titles": Condition(_ask(videos, generator), SUNG),
        "clips": Condition(mishear(_clips(videos, generator), generator), SUNG, ("audio",)),
        "one intro before all": Condition(misheard(_with_intro(videos, generator)), SUNG, ("audio",), ("audio",)),
        "long recordings": Condition(mishear(_joined(videos), generator), SUNG),
        "a crowd, by audio": Condition(crowd, "audio"),
        "a crowd, by titles": Condition(crowd, "metadata"),
    }
    return found if report else found | {"recordings": Condition(_recordings(data, generator), SUNG, ("phonemes",))}


def youtube_part(data: Path, *, report: bool) -> pd.DataFrame:
    tracks = coverfuse.load_tracks(data / "youtube-covers")
    return tracks[(assign_folds(tracks["work"], 3, salt="report") == 0) == report].reset_index(drop=True)


def swap_titles(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """A fifth of the titles are passed round, and another fifth are lost."""
    titles, fates = tracks["title"].to_numpy(object, copy=True), generator.random(len(tracks))
    titles[fates < 0.2] = generator.permutation(titles[fates < 0.2])
    titles[fates > 0.8] = None
    return tracks.assign(title=titles)


def mishear(tracks: pd.DataFrame, generator: np.random.Generator, skew: float = 1) -> pd.DataFrame:
    """With mistakes in the words and, independently, in the phones, as from audio.

    With a ``skew`` over 1, there are more, and they favour the commonest symbols, as in a language hardly known.
    """

    def garble(texts: pd.Series, least: float, worst: float) -> list[str]:
        tracks = [np.array(text.split(), object) for text in texts.fillna("")]
        symbols, counts = np.unique(np.concatenate(tracks), return_counts=True)
        garbled = []
        for track in tracks:
            wrong, dropped = generator.random((2, len(track))) < generator.uniform(least, worst) * np.array(
                [[1], [0.3]]
            )
            mistakes = generator.choice(symbols, len(track), p=counts**skew / (counts**skew).sum())
            garbled.append(" ".join(np.where(wrong, mistakes, track)[~dropped]))
        return garbled

    least = 0.3 * (skew > 1)
    # A word is wrong if any of its four or so phones is.
    lyrics = garble(tracks["lyrics"], 1 - (1 - least) ** 4, 1 - 0.5**4)
    return tracks.assign(phonemes=garble(tracks["phonemes"], least, 0.5), lyrics=lyrics)


def _ask(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Some are queries. A sixth of the works are not among the candidates, so their queries have no cover."""
    works = tracks["work"].unique()
    absent = tracks["work"].isin(generator.choice(works, len(works) // 6, replace=False))
    asked = generator.random(len(tracks)) < _QUERIES / len(tracks)
    return tracks.assign(role=np.where(absent, "query", np.where(asked, "both", "candidate")))[asked | ~absent]


def _translated(tracks: pd.DataFrame, lines: pd.Series, generator: np.random.Generator) -> pd.DataFrame:
    """A third of the tracks sing other words, and a quarter none."""
    words, fates = np.array(" ".join(lines.dropna()).split()), generator.random(len(tracks))
    starts = generator.integers(len(words) - 1500, size=len(tracks))
    others = pd.Series([" ".join(generator.choice(words[start : start + 1500], 200)) for start in starts])
    changed = tracks.assign(lyrics=tracks["lyrics"].mask(fates < 0.33, others).mask(fates > 0.75), phonemes=None)
    return changed.assign(phonemes=coverfuse.extract(changed, modalities="phonemes")["phonemes"])


def _one_vocabulary(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Every word is replaced by one of 100, always the same, so strangers share their words but not their lines."""
    words = [words_of(text) for text in tracks["lyrics"].fillna("")]
    distinct = sorted({word for track in words for word in track})
    swaps = dict(zip(distinct, generator.choice(generator.choice(distinct, 100), len(distinct)), strict=True))
    changed = tracks.assign(
        lyrics=[" ".join(map(swaps.__getitem__, track)) for track in words], phonemes=None, language="en"
    )
    return changed.assign(phonemes=coverfuse.extract(changed, modalities="phonemes")["phonemes"])


def _excerpt(track: pd.Series, seconds: float, generator: np.random.Generator) -> pd.Series:
    """The same share of its chroma, its words and its phones."""
    share = min(1, seconds * FRAME_RATE / len(track["chroma"]))
    start, excerpt = generator.uniform(0, 1 - share), track.copy()
    for column in ("chroma", "lyrics", "phonemes"):
        units = track[column] if column == "chroma" else track[column].split() if pd.notna(track[column]) else []
        kept = units[round(start * len(units)) : round((start + share) * len(units))]
        excerpt[column] = kept if column == "chroma" else " ".join(kept)
    return excerpt


def _clips(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Of each work, one version is there only as two clips, of 10 to 45 s."""
    firsts = ~tracks["work"].duplicated()
    clips = pd.DataFrame(
        [_excerpt(t, generator.uniform(10, 45), generator) for _, t in tracks[firsts].iterrows() for _ in "ab"]
    )
    clips = clips.assign(id=[f"clip {number}" for number in range(len(clips))], role="query")
    return pd.concat([clips, tracks[~firsts].assign(role="candidate")], ignore_index=True)


def _with_intro(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Tracks of any length, each after one of three intros of 8 s that sound like talk."""
    intros = (255 * generator.random((3, round(8 * FRAME_RATE), 12)) ** 2).astype(np.uint8)
    cut = pd.DataFrame([_excerpt(t, np.exp(generator.uniform(2.7, 6)), generator) for _, t in tracks.iterrows()])
    return cut.assign(chroma=[np.vstack([intros[generator.integers(3)], chroma]) for chroma in cut["chroma"]])


def _joined(tracks: pd.DataFrame) -> pd.DataFrame:
    """Concerts of 12 works, each given twice. The works' other versions are the candidates."""
    tracks = tracks.assign(
        work=assign_folds(tracks["work"], tracks["work"].nunique() // 12).astype(str),
        night=tracks.groupby("work").cumcount(),
    )
    concerts = [
        {"id": f"concert {work} {night}", "work": work, "chroma": np.vstack(songs["chroma"].tolist())}
        | {column: " ".join(songs[column].dropna()) for column in ("lyrics", "phonemes")}
        for (work, night), songs in tracks[tracks["night"] < 2].groupby(["work", "night"])
    ]
    singles = tracks[tracks["night"] >= 2].assign(role="candidate")
    return pd.concat([pd.DataFrame(concerts).assign(chroma_rate=FRAME_RATE), singles], ignore_index=True)


def _crowd(data: Path, generator: np.random.Generator, *, report: bool) -> pd.DataFrame:
    """Unseen SHS works among the tracks that the encoder trained on. Half of the queries have no cover."""
    tracks = coverfuse.load_tracks(data / "shs-chroma")
    reported, others = tracks[is_reported(tracks)], tracks[~is_reported(tracks)].reset_index(drop=True)
    trained, validation = (others.iloc[rows] for rows in split_works(others["work"]))
    unseen = reported if report else validation
    absent = assign_folds(unseen["work"], 2, salt="absent") == 0
    asked = generator.random(len(unseen)) < 550 / len(unseen)
    unseen = unseen.assign(role=np.where(absent, "query", np.where(asked, "both", "candidate")))[asked | ~absent]
    strangers = trained.sample(_CROWD - int((~absent).sum()), random_state=0).assign(role="candidate")
    return pd.concat([unseen, strangers], ignore_index=True)


def _recordings(data: Path, generator: np.random.Generator) -> pd.DataFrame:
    """Real covers and their clips among real strangers, and synthetic songs."""
    covers = coverfuse.load_tracks(data / "web-covers")
    songs = [file for name in ("jamendolyrics", "karaoke-songs") for file in sorted((data / name / "audio").iterdir())]
    rows: list[dict] = [{"work": file.stem, "audio": str(file)} for file in songs]
    for track in [*covers[["work", "audio"]].to_dict("records"), *rows[::2]]:
        samples = decode(track["audio"])
        clip = samples[generator.integers(max(1, len(samples) - 25 * RATE)) :][: generator.integers(15, 30) * RATE]
        rows.append({"work": track["work"], "audio": (clip, RATE), "role": "query", "source": track["audio"]})
    for number, song in enumerate(SONGS):
        rows += [{"work": song.title, "audio": (perform(song, 100 + 3 * number + n), RATE)} for n in range(3)]
    tracks = pd.concat([covers, pd.DataFrame(rows)], ignore_index=True)
    return tracks.assign(id=tracks.index)
