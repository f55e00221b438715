"""Collections with the flaws of real ones, made from research data: clips, wrong titles, misheard words and more.

The data has two parts. One is for training and tuning, and the other for reported results, and no work is in both.
The chroma encoder never trained on a query's work, and the phone head never on a cover.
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

_WITHOUT_METADATA = "audio,phonemes,lyrics"
_WITH_METADATA = "audio,phonemes,lyrics,metadata"
# The features that cannot tell a shared vocabulary from shared lines.
_VOCABULARY_FEATURES = ("lyrics.levenshtein", "lyrics.wer", "lyrics.sbert", "lyrics.romanised")

_QUERY_COUNT = 100  # on average, in a condition that samples its queries
_CROWD_QUERY_COUNT = 550  # on average
_CROWD_CANDIDATE_COUNT = 2500

_MAX_PHONE_ERROR_RATE = 0.5
_MIN_SKEWED_PHONE_ERROR_RATE = 0.3  # in a language that the recogniser hardly knows; otherwise the least is 0
_DELETIONS_PER_SUBSTITUTION = 0.3
_PHONES_PER_WORD = 4  # roughly

_TRANSLATION_WORDS = 200  # in the lyrics of a "translated" track
_TRANSLATION_SOURCE_WORDS = 1500  # the stretch of other songs' lyrics from which those are drawn
_SMALL_VOCABULARY = 100  # words
_CLIPS_PER_WORK = 2
_INTRO_COUNT = 3
_INTRO_SECONDS = 8
_WORKS_PER_CONCERT = 12
_NIGHTS_PER_CONCERT = 2
_SYNTHETIC_VERSIONS = 3  # of each song of the songbook


@dataclass(frozen=True)
class Condition:
    """A collection, and how to rank it."""

    tracks: pd.DataFrame
    modalities: str
    alone: tuple[str, ...] = ()  # modalities that are also tried by themselves
    # Modalities or features in which non-covers were made to match. No null distribution is fitted on them.
    not_for_nulls: tuple[str, ...] = ()


def conditions(data: Path, *, report: bool) -> dict[str, Condition]:
    """Build every condition, by name, from the reporting part of the data if ``report``, else the training part.

    They share one random generator, so a change to their order changes them all.
    """
    generator = np.random.default_rng(int(report))
    videos = _load_videos(data, report=report)
    line_files = sorted((data / "jamendolyrics/lines").iterdir())
    unrelated_lines = pd.concat(pd.read_csv(file) for file in line_files)["lyrics_line"]

    def with_queries(tracks: pd.DataFrame) -> pd.DataFrame:
        return _choose_queries(tracks, generator)

    def misheard(tracks: pd.DataFrame) -> pd.DataFrame:
        return _mishear(tracks, generator)

    crowd = _crowd(data, generator, report=report)
    unknown_language = _mishear(videos, generator, skew=1.7)
    small_vocabulary = _with_small_vocabulary(videos, generator)
    clean = with_queries(videos)
    noisy = with_queries(misheard(videos))
    wrong_titles = with_queries(misheard(_swap_titles(videos, generator)))
    translated = with_queries(misheard(_with_other_lyrics(videos, unrelated_lines, generator)))
    unknown_language = with_queries(unknown_language)
    small_vocabulary = with_queries(small_vocabulary)
    untitled = with_queries(videos)
    clips = misheard(_with_clips(videos, generator))
    shared_intro = with_queries(misheard(_with_intro(videos, generator)))
    concerts = misheard(_with_concerts(videos))

    by_name = {
        "clean": Condition(clean, _WITH_METADATA, alone=("metadata",)),
        "misheard": Condition(noisy, _WITHOUT_METADATA, alone=("phonemes", "lyrics")),
        "misleading titles": Condition(wrong_titles, _WITH_METADATA, not_for_nulls=("metadata",)),
        "translations and instrumentals": Condition(translated, _WITHOUT_METADATA),
        "a language that it mishears": Condition(
            unknown_language, _WITHOUT_METADATA, not_for_nulls=_VOCABULARY_FEATURES
        ),
        "one small vocabulary": Condition(
            small_vocabulary, _WITHOUT_METADATA, not_for_nulls=("phonemes", *_VOCABULARY_FEATURES)
        ),
        "no titles": Condition(untitled, _WITHOUT_METADATA),
        "clips": Condition(clips, _WITHOUT_METADATA, alone=("audio",)),
        "one intro before all": Condition(shared_intro, _WITHOUT_METADATA, alone=("audio",), not_for_nulls=("audio",)),
        "long recordings": Condition(concerts, _WITHOUT_METADATA),
        "a crowd, by audio": Condition(crowd, "audio"),
        "a crowd, by titles": Condition(crowd, "metadata"),
    }
    if not report:
        by_name["recordings"] = Condition(recordings(data, generator), _WITHOUT_METADATA, alone=("phonemes",))
    return by_name


def youtube_part(data: Path, *, report: bool) -> pd.DataFrame:
    """Load the third of the youtube-covers works that is reported on if ``report``, and else the other two thirds."""
    tracks = coverfuse.load_tracks(data / "youtube-covers")
    in_report = assign_folds(tracks["work"], 3, salt="report") == 0
    return tracks[in_report == report].reset_index(drop=True)


def _load_videos(data: Path, *, report: bool) -> pd.DataFrame:
    """Load a part of youtube-covers, with each track's chroma, lyrics and phones in the table, ready to be changed."""
    videos = youtube_part(data, report=report)
    videos["chroma"] = [np.load(file) for file in videos["chroma"]]
    extracted = coverfuse.extract(videos, modalities="phonemes,lyrics")
    return videos.assign(lyrics=extracted["lyrics"], phonemes=extracted["phonemes"])


def _choose_queries(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Make some tracks queries. A sixth of the works are not among the candidates, so their queries have no cover."""
    works = tracks["work"].unique()
    absent_works = generator.choice(works, len(works) // 6, replace=False)
    is_absent = tracks["work"].isin(absent_works).to_numpy()
    is_query = generator.random(len(tracks)) < _QUERY_COUNT / len(tracks)
    return _with_roles(tracks, is_query, is_absent)


def _with_roles(tracks: pd.DataFrame, is_query: np.ndarray, is_absent: np.ndarray) -> pd.DataFrame:
    """Give each track its ``role``. One whose work is absent is no candidate, and is dropped unless it is a query."""
    role_if_present = np.where(is_query, "both", "candidate")
    roles = np.where(is_absent, "query", role_if_present)
    return tracks.assign(role=roles)[is_query | ~is_absent]


def _swap_titles(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Shuffle a fifth of the titles among their tracks, and remove another fifth."""
    titles = tracks["title"].to_numpy(object, copy=True)
    draws = generator.random(len(tracks))
    is_swapped = draws < 0.2
    titles[is_swapped] = generator.permutation(titles[is_swapped])
    titles[draws > 0.8] = None
    return tracks.assign(title=titles)


def _mishear(tracks: pd.DataFrame, generator: np.random.Generator, skew: float = 1) -> pd.DataFrame:
    """Add errors to the words and, independently, to the phones, as recognition from audio would.

    With a ``skew`` over 1 there are more errors, and they favour the commonest symbols, as in a language that the
    recogniser hardly knows.
    """
    min_phone_rate = _MIN_SKEWED_PHONE_ERROR_RATE if skew > 1 else 0.0
    phone_rates = (min_phone_rate, _MAX_PHONE_ERROR_RATE)
    word_rates = (_word_error_rate(min_phone_rate), _word_error_rate(_MAX_PHONE_ERROR_RATE))
    lyrics = _add_errors(tracks["lyrics"], word_rates, skew, generator)
    phonemes = _add_errors(tracks["phonemes"], phone_rates, skew, generator)
    return tracks.assign(phonemes=phonemes, lyrics=lyrics)


def _word_error_rate(phone_error_rate: float) -> float:
    """Return the chance that any of a word's phones is wrong."""
    return 1 - (1 - phone_error_rate) ** _PHONES_PER_WORD


def _add_errors(
    texts: pd.Series, rate_range: tuple[float, float], skew: float, generator: np.random.Generator
) -> list[str]:
    """Substitute and delete the symbols (words or phones) of each text, at a rate that is drawn for each text.

    A substitute is drawn in proportion to its count in all the texts, raised to the power ``skew``.
    """
    sequences = [np.array(text.split(), object) for text in texts.fillna("")]
    symbols, counts = np.unique(np.concatenate(sequences), return_counts=True)
    weights = counts**skew
    noisy_texts = []
    for sequence in sequences:
        substitution_draws, deletion_draws = generator.random((2, len(sequence)))
        error_rate = generator.uniform(*rate_range)
        substitutes = generator.choice(symbols, len(sequence), p=weights / weights.sum())
        substituted = np.where(substitution_draws < error_rate, substitutes, sequence)
        is_deleted = deletion_draws < error_rate * _DELETIONS_PER_SUBSTITUTION
        noisy_texts.append(" ".join(substituted[~is_deleted]))
    return noisy_texts


def _with_other_lyrics(tracks: pd.DataFrame, lines: pd.Series, generator: np.random.Generator) -> pd.DataFrame:
    """Give a third of the tracks words drawn from unrelated ``lines``, as if translated, and a quarter no words."""
    words = np.array(" ".join(lines.dropna()).split())
    draws = generator.random(len(tracks))
    translations = []
    for start in generator.integers(len(words) - _TRANSLATION_SOURCE_WORDS, size=len(tracks)):
        source_words = words[start : start + _TRANSLATION_SOURCE_WORDS]
        translations.append(" ".join(generator.choice(source_words, _TRANSLATION_WORDS)))
    is_translated = draws < 0.33
    is_instrumental = draws > 0.75
    lyrics = tracks["lyrics"].mask(is_translated, pd.Series(translations)).mask(is_instrumental)
    return _with_phones_from_lyrics(tracks.assign(lyrics=lyrics))


def _with_small_vocabulary(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Replace each word with one of 100, always the same one, so that non-covers share words but not lines."""
    words_by_track = [words_of(text) for text in tracks["lyrics"].fillna("")]
    distinct_words = sorted(set().union(*words_by_track))
    vocabulary = generator.choice(distinct_words, _SMALL_VOCABULARY)
    replacement_of = dict(zip(distinct_words, generator.choice(vocabulary, len(distinct_words)), strict=True))
    lyrics = []
    for words in words_by_track:
        lyrics.append(" ".join(replacement_of[word] for word in words))
    return _with_phones_from_lyrics(tracks.assign(lyrics=lyrics, language="en"))


def _with_phones_from_lyrics(tracks: pd.DataFrame) -> pd.DataFrame:
    extracted = coverfuse.extract(tracks.assign(phonemes=None), modalities="phonemes")
    return tracks.assign(phonemes=extracted["phonemes"])


def _random_excerpt(track: pd.Series, seconds: float, generator: np.random.Generator) -> pd.Series:
    """Cut a track's chroma to a random stretch of ``seconds``, and its words and phones to the same share of them."""
    share = min(1, seconds * FRAME_RATE / len(track["chroma"]))
    start = generator.uniform(0, 1 - share)

    def stretch_of(length: int) -> slice:
        return slice(round(start * length), round((start + share) * length))

    excerpt = track.copy()
    excerpt["chroma"] = track["chroma"][stretch_of(len(track["chroma"]))]
    for column in ("lyrics", "phonemes"):
        symbols = track[column].split() if pd.notna(track[column]) else []
        excerpt[column] = " ".join(symbols[stretch_of(len(symbols))])
    return excerpt


def _with_clips(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Replace each work's first version with two clips of 10 to 45 s, which are the queries."""
    is_first_version = ~tracks["work"].duplicated()
    excerpts = []
    for _, track in tracks[is_first_version].iterrows():
        for _clip in range(_CLIPS_PER_WORK):
            excerpts.append(_random_excerpt(track, generator.uniform(10, 45), generator))
    clips = pd.DataFrame(excerpts).assign(id=[f"clip {number}" for number in range(len(excerpts))], role="query")
    candidates = tracks[~is_first_version].assign(role="candidate")
    return pd.concat([clips, candidates], ignore_index=True)


def _with_intro(tracks: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Cut tracks to random lengths, and put before each one of three intros of 8 s, whose chroma is like talk's."""
    noise = generator.random((_INTRO_COUNT, round(_INTRO_SECONDS * FRAME_RATE), 12))
    intros = (255 * noise**2).astype(np.uint8)
    excerpts = []
    for _, track in tracks.iterrows():
        seconds = np.exp(generator.uniform(2.7, 6))  # from 15 to 400
        excerpts.append(_random_excerpt(track, seconds, generator))
    chromas = []
    for excerpt in excerpts:
        intro = intros[generator.integers(_INTRO_COUNT)]
        chromas.append(np.vstack([intro, excerpt["chroma"]]))
    return pd.DataFrame(excerpts).assign(chroma=chromas)


def _with_concerts(tracks: pd.DataFrame) -> pd.DataFrame:
    """Join versions of 12 works into a concert, which is given on two nights. The other versions are candidates.

    A concert's programme counts as one work, which each of its songs has too.
    """
    programme_count = tracks["work"].nunique() // _WORKS_PER_CONCERT
    programmes = assign_folds(tracks["work"], programme_count).astype(str)
    version_numbers = tracks.groupby("work").cumcount()
    tracks = tracks.assign(work=programmes, night=version_numbers)
    in_concert = tracks["night"] < _NIGHTS_PER_CONCERT

    concerts = []
    for (programme, night), songs in tracks[in_concert].groupby(["work", "night"]):
        concerts.append(
            {
                "id": f"concert {programme} {night}",
                "work": programme,
                "chroma": np.vstack(songs["chroma"].tolist()),
                "lyrics": " ".join(songs["lyrics"].dropna()),
                "phonemes": " ".join(songs["phonemes"].dropna()),
                "chroma_rate": FRAME_RATE,
            }
        )
    singles = tracks[~in_concert].assign(role="candidate")
    return pd.concat([pd.DataFrame(concerts), singles], ignore_index=True)


def _crowd(data: Path, generator: np.random.Generator, *, report: bool) -> pd.DataFrame:
    """Mix SHS works that the encoder never saw with distractors that it trained on. Half the queries have no cover."""
    tracks = coverfuse.load_tracks(data / "shs-chroma")
    in_report = is_reported(tracks)
    encoder_tracks = tracks[~in_report].reset_index(drop=True)
    training_rows, validation_rows = split_works(encoder_tracks["work"])  # as the encoder's training split them
    unseen = tracks[in_report] if report else encoder_tracks.iloc[validation_rows]

    is_absent = assign_folds(unseen["work"], 2, salt="absent") == 0
    is_query = generator.random(len(unseen)) < _CROWD_QUERY_COUNT / len(unseen)
    distractor_count = _CROWD_CANDIDATE_COUNT - int((~is_absent).sum())
    distractors = encoder_tracks.iloc[training_rows].sample(distractor_count, random_state=0).assign(role="candidate")
    return pd.concat([_with_roles(unseen, is_query, is_absent), distractors], ignore_index=True)


def recordings(data: Path, generator: np.random.Generator) -> pd.DataFrame:
    """Collect tracks with audio: real covers, unrelated real songs, clips of both, and synthetic songs."""
    covers = coverfuse.load_tracks(data / "web-covers")
    unrelated: list[dict] = []
    for dataset in ("jamendolyrics", "karaoke-songs"):
        unrelated += [{"work": file.stem, "audio": str(file)} for file in sorted((data / dataset / "audio").iterdir())]

    clips = []
    for track in [*covers[["work", "audio"]].to_dict("records"), *unrelated[::2]]:
        samples = decode(track["audio"])
        first_sample = generator.integers(max(1, len(samples) - 25 * RATE))
        seconds = generator.integers(15, 30)
        clip = samples[first_sample : first_sample + seconds * RATE]
        clips.append({"work": track["work"], "audio": (clip, RATE), "role": "query", "source": track["audio"]})

    synthetic = []
    for number, song in enumerate(SONGS):
        for version in range(_SYNTHETIC_VERSIONS):
            seed = 100 + _SYNTHETIC_VERSIONS * number + version
            synthetic.append({"work": song.title, "audio": (perform(song, seed), RATE)})
    tracks = pd.concat([covers, pd.DataFrame([*unrelated, *clips, *synthetic])], ignore_index=True)
    return tracks.assign(id=tracks.index)
