"""Rebuild the bundled melody encoder.

    python -m coverfuse.recipes.melody_encoder LAKH POP909 PICOGEN DATA_FOLDER SOUNDFONT WORK_FOLDER SONGS...

The first three are clones of the repositories that the model's card names, and SONGS are folders of real songs as
MP3. It trains in several runs, each from the one before. A killed run goes on from its last checkpoint.
"""

import hashlib
import itertools
import logging
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer
from anyascii import anyascii

import coverfuse
from coverfuse.data.provenance import merge_records, training_record
from coverfuse.eval.splits import assign_folds
from coverfuse.features.arrays import digest
from coverfuse.features.collection import Recording
from coverfuse.features.midi.lead import marked_part, melodic_parts
from coverfuse.features.midi.score import read_score
from coverfuse.finetuning.melody import training_arrays, version_pairs
from coverfuse.finetuning.melody_examples.arranging import Arranger, textures_of
from coverfuse.finetuning.melody_examples.batches import draw_batch
from coverfuse.finetuning.melody_examples.recordings import Recordings, Track
from coverfuse.finetuning.melody_examples.songs import Song, song_of
from coverfuse.models.folders import CARD, WEIGHTS, WORK, save_weights, write_card
from coverfuse.models.hub import BUNDLED
from coverfuse.models.melody_encoder import Design, MelodyEncoder, load_encoder
from coverfuse.models.training.loop import Schedule
from coverfuse.models.training.melody import losses, train_melody_encoder
from coverfuse.recipes.melody_lead import lakh_scores
from coverfuse.recipes.melody_timbres import sampled_timbres
from coverfuse.runtime.config import Config
from coverfuse.runtime.workers import resources_for

# Steps and learning rate. The first run is on synthetic arrangements alone: real recordings need an encoder's labels.
RUNS = ((4700, 5e-3), (3200, 3e-3), (5200, 3e-3), (7500, 2.5e-3))
# The PiCoGen clips that a search by chroma finds nearest to a recording of Covers80, the first two well apart.
_NEAR_COVERS80 = ("19/test_3", "21/test_4", "27/test_4", "21/test_2", "5/test_4", "3/test_3")
_PIANO_COVERS = ("midi", "kr", "chord", "our")
_FEWEST_NOTES = 40
_TEXTURE_FRAMES = 700  # from each recording
_VALIDATION_BATCHES = 10


@dataclass(frozen=True)
class Material:
    """What is trained on, or what is validated on. ``versions`` are pairs of positions in ``tracks``."""

    songs: list[Song]
    tracks: list[Track]
    versions: list[tuple[int, int]]
    textures: np.ndarray


def is_reported(anthems: pd.DataFrame) -> np.ndarray:
    """The fixed third of the anthems' works that is never trained or tuned on."""
    return assign_folds(anthems["work"], 3, salt="report") == 0


def marked_songs(lakh: Path, pop909: Path, data: Path) -> pd.DataFrame:
    """The MIDI files whose lyrics or track names mark their tune: ``audio``, ``work``, ``held_out`` and ``song``."""
    pop = ((f"pop909/{path.stem}", path, read_score(path)) for path in sorted(pop909.glob("POP909/*/*.mid")))
    rows: list[dict[str, Any]] = []
    for work, path, score in itertools.chain(pop, lakh_scores(lakh, data)):
        parts = melodic_parts(score)
        if parts and marked_part(score, parts) is not None:
            rows.append({"audio": str(path), "work": work, "song": song_of(score)})
    songs = pd.DataFrame([row for row in rows if len(row["song"].tune) >= _FEWEST_NOTES])
    return songs.assign(held_out=assign_folds(songs["work"], 20, salt="melody") == 0)


def real_songs(folders: list[Path], pop909: Path, data: Path) -> pd.DataFrame:
    """Whole songs, each followed by its transcription in POP909 if it has one. A tenth are held out."""
    index = pd.read_excel(pop909 / "POP909" / "index.xlsx", engine="calamine")
    transcriptions = dict(zip(index["name"].map(_plain), index["song_id"], strict=True))
    covers80 = {_plain(folder.name) for folder in (data / "covers80" / "covers32k").iterdir()}
    rows: list[dict[str, Any]] = []
    for path in sorted(path for folder in folders for path in folder.rglob("*.mp3")):
        work = _plain(path.stem.split(" - ")[0])
        if work not in covers80:
            rows.append({"audio": str(path), "work": work, "is_band": True})
    transcribed = sorted({row["work"] for row in rows} & transcriptions.keys())
    for work in transcribed:
        path = pop909 / "POP909" / f"{transcriptions[work]:03}" / f"{transcriptions[work]:03}.mid"
        rows.append({"audio": str(path), "work": work, "is_band": False})
    songs = pd.DataFrame(rows)
    return songs.assign(held_out=assign_folds(songs["work"], 10, salt="report") == 0)


def piano_covers(picogen: Path) -> pd.DataFrame:
    """Real clips, each followed by its machine-made piano covers. A sixth are held out."""
    root = picogen / "docs" / "assets" / "listenning_test_for_demo"

    def work_of(folder: Path) -> str:
        """Folders repeat, so a clip is known by its content."""
        return hashlib.md5((folder / "song.mp3").read_bytes(), usedforsecurity=False).hexdigest()[:12]

    folders = {work_of(path.parent): path.parent for path in sorted(root.rglob("song.mp3"), reverse=True)}
    clips = pd.DataFrame(
        {"audio": str(folder / f"{name}.mp3"), "work": work, "is_band": name == "song"}
        for work, folder in folders.items()
        for name in ("song", *_PIANO_COVERS)
    )
    clips["held_out"] = assign_folds(clips["work"], 6, salt="report") == 0
    return clips[~clips["work"].isin([work_of(root / folder) for folder in _NEAR_COVERS80])]


def anthems(data: Path) -> pd.DataFrame:
    """The anthems that are not reported on. A fifth of them are held out."""
    tracks = coverfuse.load_tracks(data / "anthems" / "tracks.csv")
    tracks = tracks[~is_reported(tracks)]
    return tracks.assign(is_band=False, held_out=assign_folds(tracks["work"], 5, salt="validation") == 0)


def material_of(songs: pd.DataFrame, recordings: pd.DataFrame) -> Material:
    """Read the recordings. Where a work has one by a band, only pairs with that are aligned."""
    tracks = [Track(**training_arrays(Recording({"audio": path}, set()))) for path in recordings["audio"]]
    is_band = recordings["is_band"].to_numpy()
    has_band = recordings.groupby("work")["is_band"].transform("any").to_numpy()
    pairs = version_pairs(recordings["work"].to_numpy(str))
    versions = [(first, second) for first, second in pairs if is_band[first] or not has_band[first]]
    textures = textures_of([track.spectrum[:_TEXTURE_FRAMES] for track in itertools.compress(tracks, is_band)])
    return Material(songs["song"].tolist(), tracks, versions, textures)


def record_of(songs: pd.DataFrame, recordings: pd.DataFrame) -> dict[str, Any]:
    """What the card says of the training data: every file's hash, and the anthems' works."""
    store = resources_for(Config()).cache
    files = pd.concat([songs[["audio"]], recordings[["audio"]]], ignore_index=True)
    named = recordings.dropna(subset="id")
    return merge_records([training_record(files, ["audio"], store), training_record(named, [], store)])


def train_run(
    encoder: MelodyEncoder, training: Material, held_out: Material, timbres: np.ndarray, schedule: Schedule, rate: float
) -> None:
    """Have the encoder align and label the real recordings afresh, unless it is new, and train it."""

    def sources(material: Material) -> tuple[Arranger, Recordings | None]:
        recordings = Recordings(encoder, material.tracks, material.versions) if schedule.seed else None
        return Arranger(material.songs, timbres, material.textures), recordings

    training_sources = sources(training)
    arranger, recordings = sources(held_out)
    generator = np.random.default_rng(0)
    synthetic = [draw_batch(arranger, None, generator) for _ in range(_VALIDATION_BATCHES)]
    real = [draw_batch(None, recordings, generator) for _ in range(_VALIDATION_BATCHES if recordings else 0)]

    def validate() -> float:
        # The real labels are the starting encoder's own, and would favour it. Only the loss on stretches counts there.
        terms = [losses(encoder, batch).sum() for batch in synthetic] + [losses(encoder, batch)[-1] for batch in real]
        return -float(torch.stack(terms).sum()) / _VALIDATION_BATCHES

    torch.set_flush_denormal(True)
    train_melody_encoder(encoder, lambda draws: draw_batch(*training_sources, draws), validate, schedule, rate=rate)


def _plain(title: object) -> str:
    """A title in lower-case Latin letters, so that Chinese characters and their pinyin are alike."""
    return re.sub("[^a-z0-9]", "", anyascii(str(title)).lower())


def main(lakh: Path, pop909: Path, picogen: Path, data: Path, soundfont: Path, work: Path, songs: list[Path]) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    midi = marked_songs(lakh, pop909, data)
    recordings = pd.concat([real_songs(songs, pop909, data), piano_covers(picogen), anthems(data)], ignore_index=True)
    training, held_out = (
        material_of(midi[midi["held_out"] == side], recordings[recordings["held_out"] == side])
        for side in (False, True)
    )
    timbres = sampled_timbres(soundfont)
    record = record_of(midi, recordings)
    torch.manual_seed(0)
    encoder = MelodyEncoder(Design())
    for number, (steps, rate) in enumerate(RUNS):
        output = work / f"run-{number}"
        if not (output / CARD).exists():
            schedule = Schedule(steps, output / WORK / "checkpoint.pt", digest(record), checks=10, seed=number)
            train_run(encoder, training, held_out, timbres, schedule, rate)
            save_weights(encoder, output)
            write_card(output, "melody", design=asdict(encoder.design), runs=number + 1, trained_on=record)
        encoder = load_encoder(output, "cpu")
    for name in (WEIGHTS, CARD):
        shutil.copy(output / name, BUNDLED / "melody")


if __name__ == "__main__":
    typer.run(main)
