"""``finetune phonemes``: train the phone head on Whisper, or a wav2vec2, on songs with timed lines."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from rapidfuzz.distance import Levenshtein

from coverfuse.data.provenance import training_record
from coverfuse.errors import InputError
from coverfuse.eval.splits import assign_folds
from coverfuse.features.arrays import Arrays, digest
from coverfuse.features.decoding import RATE, decode
from coverfuse.features.resources import Cache, Model
from coverfuse.features.speech.recogniser import WhisperRecogniser
from coverfuse.features.speech.requests import encoder_fingerprint, fitting_head
from coverfuse.finetuning.saving import resumable_schedule, save_model
from coverfuse.finetuning.sung_windows import Line, cut_windows, timed_phones
from coverfuse.io.tables import Source
from coverfuse.io.timed_lyrics import read_timed_lyrics
from coverfuse.models.folders import WORK, save_weights
from coverfuse.models.hub import WHISPER, portable_name
from coverfuse.models.training import ctc as ctc_training
from coverfuse.models.training.loop import Schedule
from coverfuse.runtime.config import Config
from coverfuse.runtime.workers import resources_for

Recognise = Callable[[np.ndarray], Arrays]  # from samples to the ``numbers`` and ``times`` of their phones

_VALIDATION_FOLDS = 10  # one song in this many is held out
_TICKS_PER_SECOND = 10  # of the grid on which sung and instrumental time is counted
_LINE_MARGIN = 0.5  # seconds beside a line that count as neither sung nor instrumental, as line times are loose
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    """What either kind of training needs. The tables hold timed lines."""

    base: Model  # the Whisper or the wav2vec2 to build on
    training: pd.DataFrame
    validation: pd.DataFrame
    reported: pd.DataFrame  # the songs that the results are measured on
    schedule: Schedule
    window_folder: Path
    device: str


@dataclass(frozen=True)
class _Trained:
    """A trained model, ready to save, with its error rates before and after."""

    kind: str
    write_weights: Callable[[Path], object]
    before: pd.DataFrame
    after: pd.DataFrame
    card_fields: dict[str, Any] = field(default_factory=dict)


def finetune(
    data: Source,
    output: Path,
    config: Config,
    *,
    steps: int = 2000,
    minutes: float = 300,
    from_scratch: bool = False,
) -> pd.DataFrame:
    """Train and save a phone recogniser. Return its phone error rate by language, before and after.

    The rates are of the test songs or, if there are none, of the validation songs.
    """
    resources = resources_for(config)
    store = resources.cache
    lines = _assign_splits(read_timed_lyrics(data), minutes)
    audio_digests = {audio: store.file_digest(audio) for audio in lines["audio"].unique()}
    lines["digest"] = lines["audio"].map(audio_digests)
    validation = lines[lines["split"] == "validation"]
    test = lines[lines["split"] == "test"]

    torch.manual_seed(0)
    base = resources.find_model(config.recogniser or config.whisper or WHISPER)
    lines_digest = digest(lines.drop(columns="audio").to_csv())
    job = _Job(
        base=base,
        training=lines[lines["split"] == "train"],
        validation=validation,
        reported=test if len(test) else validation,
        schedule=resumable_schedule(output, steps, lines_digest, base.digest, from_scratch),
        window_folder=output / WORK / base.digest,
        device=config.device,
    )
    parent: Model | None
    if config.recogniser:
        parent = base
        trained = _train_wav2vec2(job)
    else:
        parent = None if from_scratch else fitting_head(base, resources)
        trained = _train_whisper_head(job, parent, store)

    results = trained.after.rename(columns={"error_rate": "error_rate_after"})
    results.insert(3, "error_rate_before", trained.before["error_rate"])
    used_songs = lines.loc[lines["split"] != "test", ["audio"]].drop_duplicates()
    parent_record = parent.card.get("trained_on", {}) if parent else {}
    return save_model(
        output,
        trained.kind,
        trained.write_weights,
        about=f"Recognises sung phones. It was trained with CTC for {steps} steps on top of {Path(base.name).name}.",
        results=results,
        records=[training_record(used_songs, ["audio"], store), parent_record],
        **trained.card_fields,
    )


def error_rates(lines: pd.DataFrame, recognise: Recognise) -> pd.DataFrame:
    """Measure, by language, the phone error rate of whole songs, and phones a second inside and outside their lines."""
    songs = [_count_song(str(audio), song_lines, recognise) for audio, song_lines in lines.groupby("audio")]
    sums = pd.DataFrame(songs).groupby("language").sum()
    sums.loc["all"] = sums.sum()
    rates = sums[["songs", "phones"]].assign(
        error_rate=sums["errors"] / sums["phones"],
        sung_phones_a_second=_TICKS_PER_SECOND * sums["sung_phones"] / sums["sung_ticks"],
        instrumental_phones_a_second=_TICKS_PER_SECOND * sums["instrumental_phones"] / sums["instrumental_ticks"],
    )
    return rates.reset_index()


def _train_wav2vec2(job: _Job) -> _Trained:
    from coverfuse.features.speech.ctc_checkpoint import CtcRecogniser

    recogniser = CtcRecogniser(job.base, job.device, training=True)

    def recognise(samples: np.ndarray) -> Arrays:
        return recogniser.recognise(samples, None, None)

    before = error_rates(job.reported, recognise)
    recogniser.adopt_inventory()
    training = cut_windows(job.training, job.window_folder, np.asarray)
    validation = cut_windows(job.validation, job.window_folder, np.asarray)
    ctc_training.train_wav2vec2(recogniser.model, recogniser.forward, training, validation, job.schedule)
    after = error_rates(job.reported, recognise)
    return _Trained("recogniser", recogniser.save, before, after)


def _train_whisper_head(job: _Job, parent: Model | None, store: Cache) -> _Trained:
    """Train a phone head on the frozen Whisper encoder, starting from the ``parent`` head if there is one."""
    recogniser = WhisperRecogniser(job.base.path, None, job.device)
    head = recogniser.make_head(parent.path if parent else None)
    recogniser.head = head

    def recognise(samples: np.ndarray) -> Arrays:
        return recogniser.listen(samples, words=False).phones

    before = error_rates(job.reported, recognise)
    training = cut_windows(job.training, job.window_folder, recogniser.taps)
    validation = cut_windows(job.validation, job.window_folder, recogniser.taps)
    ctc_training.train_head(head, training, validation, job.schedule)
    after = error_rates(job.reported, recognise)
    card_fields = {
        "whisper": portable_name(job.base.name),
        "encoder": encoder_fingerprint(job.base, store),
        "design": asdict(head.design),
    }
    return _Trained("phonemes", lambda folder: save_weights(head, folder), before, after, card_fields)


def _assign_splits(lines: pd.DataFrame, minutes: float) -> pd.DataFrame:
    """Fill in each line's ``split``, and drop the training songs past ``minutes`` of audio for each language."""
    songs = lines.groupby("audio", sort=False).agg({"language": "first", "split": "first", "end": "max"})
    songs["split"] = songs["split"].replace("", "train")
    if not (songs["split"] == "validation").any():
        held_out = _choose_validation_songs(songs[songs["split"] == "train"])
        songs.loc[held_out, "split"] = "validation"

    training = songs[songs["split"] == "train"]
    if training.empty:
        raise InputError("training needs at least two songs, as one is held out for validation")
    seconds_before = training.groupby("language")["end"].cumsum() - training["end"]
    over_cap = training.index[seconds_before >= 60 * minutes]
    if len(over_cap):
        log.info("%d songs are over the cap of %g minutes for each language, and are not used", len(over_cap), minutes)
    lines = lines.assign(split=lines["audio"].map(songs["split"]))
    return lines[~lines["audio"].isin(over_cap)]


def _choose_validation_songs(songs: pd.DataFrame) -> list[str]:
    """Return the paths of a tenth of the songs of each language that has several, or else of all the songs."""
    groups = [group for _, group in songs.groupby("language") if len(group) > 1] or [songs]
    chosen = []
    for group in groups:
        file_names = [Path(audio).name for audio in group.index]
        is_held_out = assign_folds(file_names, _VALIDATION_FOLDS) == 0
        chosen += group.index[is_held_out].tolist()
    return chosen


def _count_song(audio: str, song_lines: pd.DataFrame, recognise: Recognise) -> dict[str, Any]:
    """Recognise one song, and count its errors, and its recognised phones in sung and in instrumental time."""
    samples = decode(audio)
    lines = timed_phones(song_lines)
    recognised = recognise(samples)
    reference = [phone for line in lines for phone in line.phones]

    ticks = np.arange(0, len(samples) / RATE, 1 / _TICKS_PER_SECOND)
    is_sung = _within_lines(ticks, lines, margin=0)
    is_instrumental = ~_within_lines(ticks, lines, margin=_LINE_MARGIN)
    tick_of_phone = (recognised["times"] * _TICKS_PER_SECOND).astype(int).clip(max=len(ticks) - 1)
    phones_by_tick = np.bincount(tick_of_phone, minlength=len(ticks))
    return {
        "language": song_lines["language"].iloc[0] or "unknown",
        "songs": 1,
        "phones": len(reference),
        "errors": Levenshtein.distance(recognised["numbers"].tolist(), reference),
        "sung_phones": phones_by_tick[is_sung].sum(),
        "instrumental_phones": phones_by_tick[is_instrumental].sum(),
        "sung_ticks": is_sung.sum(),
        "instrumental_ticks": is_instrumental.sum(),
    }


def _within_lines(times: np.ndarray, lines: list[Line], margin: float) -> np.ndarray:
    """Return whether each time is inside a line, or within ``margin`` seconds of one."""
    within = np.zeros(len(times), bool)
    for line in lines:
        within |= (line.start - margin <= times) & (times < line.end + margin)
    return within
