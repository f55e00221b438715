"""The default ranker in hard conditions, beside training-free fusion and the best single modality.

    python benchmarks/hard.py [--tuning]

Choose settings on the tuning part, by the cross-validation that recipes.default_ranker prints. Report the other.
COVERFUSE_DATA names the folder of data sets.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from coverfuse.eval.metrics import reliability
from coverfuse.io.schema import modalities_of
from coverfuse.ranking.evidence import untrained_scores
from coverfuse.recipes.hard_conditions import conditions
from coverfuse.recipes.scoring import score_conditions
from coverfuse.retrieval.rankers import default_ranker


def measure(part, ranker):
    table, relevant = part.table, part.relevant
    singles = [part.alone(name) for name in modalities_of(table)]
    chances = ranker.predict_proba(table, part.size)[:, 1]
    likely = chances >= 0.02  # the rest are nearly all pairs, and would hide any error
    bands, sure = reliability(chances[likely], relevant[likely]), chances >= 0.9
    return {
        "ranker": part.mean_average_precision(ranker.predict(table)),
        "training-free": part.mean_average_precision(untrained_scores(table, modalities_of(table))),
        "best modality": max(single.mean_average_precision(ranker.predict(single.table)) for single in singles),
        "calibration error": np.average(abs(bands["predicted"] - bands["observed"]), weights=bands["pairs"]),
        "precision at 0.9": relevant[sure].mean() if sure.any() else np.nan,
        "recall": relevant[sure].sum() / part.covers[table["query"].unique()].sum(),
    }


def main(tuning: bool = False):
    found = conditions(Path(os.environ["COVERFUSE_DATA"]), report=not tuning)
    results = pd.DataFrame({name: measure(part, default_ranker()) for name, part in score_conditions(found)}).T
    results.loc["mean"] = results.mean()
    print(results.to_markdown(floatfmt=".3f"))
    errors = 1 - results.loc["mean"]
    print(f"{1 - errors['ranker'] / errors['training-free']:.0%} less error than training-free fusion")


if __name__ == "__main__":
    typer.run(main)
