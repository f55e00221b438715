"""Rebuild the bundled ranker.

    python -m coverfuse.recipes.default_ranker YOUTUBE_COVERS/tracks.csv

It must serve collections unlike its own, so it also trains on copies of its data with titles swapped
between works, with words and phones misheard, and with whole modalities gone.
Its chroma encoder never saw these works.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import coverfuse
from coverfuse.data.inputs import read_inputs
from coverfuse.experiments.study import Study, study
from coverfuse.io.schema import modality_of
from coverfuse.models.hub import BUNDLED
from coverfuse.ranking.evidence import evidence
from coverfuse.ranking.examples import Examples
from coverfuse.runtime.config import Config


def swap_titles(tracks: pd.DataFrame, share: float = 0.2, seed: int = 0) -> pd.DataFrame:
    """The tracks, with the titles of a random ``share`` of them passed round among those."""
    chosen = tracks.sample(frac=share, random_state=seed).index
    swapped = tracks.copy()
    swapped.loc[chosen, "title"] = np.roll(tracks.loc[chosen, "title"], 1)
    return swapped


def mishear(tracks: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """The tracks with mistakes in their words and, independently, in their phones, as from audio.

    Phones that are pronounced from a transcript share its mistakes, which would teach that one of the two is enough.
    """
    heard, generator = coverfuse.extract(tracks, modalities="phonemes,lyrics"), np.random.default_rng(seed)

    def garble(texts: pd.Series, worst: float) -> list[str]:
        units = [np.array(text.split(), object) for text in texts.fillna("")]
        everything, garbled = np.concatenate(units), []
        for track in units:
            wrong, dropped = generator.random((2, len(track))) < generator.uniform(0, worst) * np.array([[1], [0.3]])
            garbled.append(" ".join(np.where(wrong, generator.choice(everything, len(track)), track)[~dropped]))
        return garbled

    # A word is wrong if any of its four or so phones is.
    return tracks.assign(phonemes=garble(heard["phonemes"], 0.5), lyrics=garble(heard["lyrics"], 1 - 0.5**4))


def study_of(tracks: pd.DataFrame, modalities: str | None = None) -> Study:
    config = Config(modalities=modalities)
    return study(config, read_inputs(config, tracks))


def main(table: Path) -> None:
    tracks = coverfuse.load_tracks(table)
    found = study_of(tracks)
    clean, pairs = found.examples.table, ["query", "candidate"]
    spoiled = study_of(swap_titles(tracks), "metadata").examples.table
    misheard = study_of(mishear(tracks), "phonemes,lyrics").examples.table

    def without(*modalities: str) -> pd.DataFrame:
        return clean[[column for column in clean if modality_of(column) not in modalities]]

    copies = {
        "everything": clean,
        "titles swapped": without("metadata").merge(spoiled, on=pairs, how="left"),
        "no metadata": without("metadata"),
        "audio alone": without("metadata", "lyrics", "phonemes"),
        "misheard": without("metadata", "lyrics", "phonemes").merge(misheard, on=pairs, how="left"),
    }
    repeated = found.examples.take(np.tile(np.arange(len(clean)), len(copies)))
    offsets = np.repeat(np.arange(len(copies)) * len(tracks), len(clean))
    examples: Examples = replace(repeated, table=pd.concat(copies.values()), queries=repeated.queries + offsets)
    ranker = coverfuse.Ranker().fit_examples(examples, found.manifest, found.labels.size)
    held_out = np.split(ranker.held_out_scores_, len(copies))
    for (name, copy), scores in zip(copies.items(), held_out, strict=True):
        trained, untrained = (found.metrics(s)["map"].mean() for s in (scores, evidence(copy, found.modalities).sum(1)))
        print(f"{name}: cross-validated MAP {trained:.3f}, training-free {untrained:.3f}")
    ranker.held_out_scores_ = held_out[0]
    found.describe(ranker)
    ranker.save(BUNDLED / "ranker")


if __name__ == "__main__":
    typer.run(main)
