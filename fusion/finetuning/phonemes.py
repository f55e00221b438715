"""``finetune phonemes``: the phone head, or a wav2vec2, from songs with timed lines."""

import logging
from collections.abc import Callable
from dataclasses import asdict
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
from coverfuse.features.resources import Model
from coverfuse.features.speech.recogniser import WhisperRecogniser
from coverfuse.features.speech.requests import encoder_fingerprint, fitting_head
from coverfuse.finetuning.saving import save_model, schedule_for
from coverfuse.finetuning.sung_windows import cut_windows, timed_phones
from coverfuse.io.tables import Source
from coverfuse.io.timed_lyrics import read_timed_lyrics
from coverfuse.models.folders import WORK, save_weights
from coverfuse.models.hub import WHISPER, portable_name
from coverfuse.models.training import ctc as ctc_training
from coverfuse.runtime.config import Config
from coverfuse.runtime.workers import resources_for

Recognise = Callable[[np.ndarray], Arrays]
log = logging.getLogger(__name__)


def finetune(
    data: Source,
    output: Path,
    config: Config,
    *,
    steps: int = 2000,
    minutes: float = 300,
    from_scratch: bool = False,
) -> pd.DataFrame:
    """Returns the phone error rate by language, before and after, on the test songs or else the validation ones."""
    resources = resources_for(config)
    cache, device = resources.cache, config.device
    lines = _split(read_timed_lyrics(data), minutes)
    lines["digest"] = lines["audio"].map({audio: cache.file_digest(audio) for audio in lines["audio"].unique()})
    training, validation, test = (lines[lines["split"] == name] for name in ("train", "validation", "test"))
    reported = test if len(test) else validation
    torch.manual_seed(0)
    base = resources.find_model(config.recogniser or config.whisper or WHISPER)
    schedule = schedule_for(output, steps, digest(lines.drop(columns="audio").to_csv()), base.digest, from_scratch)
    folder = output / WORK / base.digest
    parent: Model | None
    write: Callable[[Path], object]
    facts: dict[str, Any]
    if config.recogniser:
        from coverfuse.features.speech.ctc_checkpoint import CtcRecogniser

        parent, ctc = base, CtcRecogniser(base, device, training=True)
        before = error_rates(reported, lambda samples: ctc.recognise(samples, None, None))
        ctc.adopt_inventory()
        windows = [cut_windows(part, folder, np.asarray) for part in (training, validation)]
        ctc_training.train_wav2vec2(ctc.model, ctc.forward, windows[0], windows[1], schedule)
        after = error_rates(reported, lambda samples: ctc.recognise(samples, None, None))
        kind, write, facts = "recogniser", ctc.save, {}
    else:
        parent = None if from_scratch else fitting_head(base, resources)
        recogniser = WhisperRecogniser(base.path, None, device)
        recogniser.head = head = recogniser.make_head(parent.path if parent else None)
        before = error_rates(reported, lambda samples: recogniser.listen(samples, words=False).phones)
        windows = [cut_windows(part, folder, recogniser.taps) for part in (training, validation)]
        ctc_training.train_head(head, windows[0], windows[1], schedule)
        after = error_rates(reported, lambda samples: recogniser.listen(samples, words=False).phones)
        kind, write = "phonemes", lambda staging: save_weights(head, staging)
        facts = {
            "whisper": portable_name(base.name),
            "encoder": encoder_fingerprint(base, cache),
            "design": asdict(head.design),
        }
    results = after.rename(columns={"error_rate": "error_rate_after"})
    results.insert(3, "error_rate_before", before["error_rate"])
    heard = lines.loc[lines["split"] != "test", ["audio"]].drop_duplicates()
    records = [training_record(heard, ["audio"], cache), parent.card.get("trained_on", {}) if parent else {}]
    about = f"Recognises sung phones. It was trained with CTC for {steps} steps on top of {Path(base.name).name}."
    return save_model(output, kind, write, about=about, results=results, records=records, **facts)


def _split(lines: pd.DataFrame, minutes: float) -> pd.DataFrame:
    """Hold out a tenth of each language's songs, unless the table says which, and cap the rest."""
    songs = lines.groupby("audio", sort=False).agg({"language": "first", "split": "first", "end": "max"})
    songs["split"] = songs["split"].replace("", "train")
    if not (songs["split"] == "validation").any():
        free = songs[songs["split"] == "train"]
        groups = [group for _, group in free.groupby("language") if len(group) > 1] or [free]
        for group in groups:
            songs.loc[group.index[assign_folds([Path(a).name for a in group.index], 10) == 0], "split"] = "validation"
    training = songs[songs["split"] == "train"]
    if training.empty:
        raise InputError("training needs at least two songs, as one is held out for validation")
    over = training.index[training.groupby("language")["end"].cumsum() - training["end"] >= 60 * minutes]
    if len(over):
        log.info("%d songs are over the cap of %g minutes for each language, and are not used", len(over), minutes)
    return lines.assign(split=lines["audio"].map(songs["split"]))[~lines["audio"].isin(over)]


def error_rates(lines: pd.DataFrame, recognise: Recognise) -> pd.DataFrame:
    """By language: the phone error rate of whole songs, and phones a second inside and outside their lines."""
    rows = []
    for audio, song in lines.groupby("audio"):
        samples, timed = decode(str(audio)), timed_phones(song)
        heard, truth = recognise(samples), [phone for *_, phones in timed for phone in phones]
        # Line times are a little loose, so half a second on either side belongs to neither.
        grid = np.arange(0, len(samples) / RATE, 0.1)
        within = [
            np.any([grid < 0, *((a - pad <= grid) & (grid < b + pad) for a, b, _ in timed)], 0) for pad in (0, 0.5)
        ]
        counts = np.bincount((heard["times"] * 10).astype(int).clip(max=len(grid) - 1), minlength=len(grid))
        errors = Levenshtein.distance(heard["numbers"].tolist(), truth)
        sung, unsung = within[0], ~within[1]
        language, heard_counts = song["language"].iloc[0] or "unknown", (counts[sung].sum(), counts[unsung].sum())
        rows.append((language, 1, len(truth), errors, *heard_counts, sung.sum(), unsung.sum()))
    columns = ["language", "songs", "phones", "errors", "in_sung", "in_unsung", "sung", "unsung"]
    sums = pd.DataFrame(rows, columns=columns).groupby("language").sum()
    sums.loc["all"] = sums.sum()
    rates = {
        "error_rate": sums["errors"] / sums["phones"],
        "sung_phones_a_second": 10 * sums["in_sung"] / sums["sung"],
        "instrumental_phones_a_second": 10 * sums["in_unsung"] / sums["unsung"],
    }
    return sums[["songs", "phones"]].assign(**rates).reset_index()
