"""Teaches the melody to the bundled nulls and ranker. Run it after ``default_ranker``, and after ``melody_encoder``.

    python -m coverfuse.recipes.melody_fusion DATA_FOLDER

The ranker's trees learnt from data that mostly has no audio, and so no melody. Real recordings with labels are too few
to grow trees on, so the melody gets one number: the weight with which its evidence adds to the ranker's score. A
pair that has no melody keeps its score.
"""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import coverfuse
from coverfuse.data.manifest import Manifest
from coverfuse.data.provenance import merge_records, training_record
from coverfuse.eval.splits import assign_folds
from coverfuse.features.decoding import RATE, decode
from coverfuse.io.schema import joint_owner, modality_of
from coverfuse.models.folders import read_card, write_card
from coverfuse.models.hub import BUNDLED
from coverfuse.ranking.calibration import Calibration, Calibrations
from coverfuse.ranking.evidence import untrained_scores
from coverfuse.ranking.nulls import NULLS
from coverfuse.recipes.hard_conditions import Condition, recordings
from coverfuse.recipes.melody_encoder import is_reported
from coverfuse.recipes.scoring import Scored, fit_nulls, score_conditions
from coverfuse.runtime.store import Store

MELODY = "melody"
_HEARD = "audio,melody,phonemes,lyrics"
_WEIGHTS = np.arange(0, 10, 0.25)  # that are tried
_TOLERANCE = 0.01  # the share by which the log loss may exceed its lowest
_CLIPS = 6  # of each real cover
_CLIP_SAMPLES = 15 * RATE


def hums_part(data: Path, *, report: bool) -> pd.DataFrame:
    """Return the hums, as queries, and the MIDI files of one half of the tunes."""
    tunes = coverfuse.load_tracks(data / "hums/tracks.csv").assign(role="candidate")
    hums = coverfuse.load_tracks(data / "hums/queries.csv").assign(role="query")
    works = tunes["work"][(assign_folds(tunes["work"], 2, salt="report") == 0) == report]
    tracks = pd.concat([tunes, hums], ignore_index=True)
    return tracks[tracks["work"].isin(works)].reset_index(drop=True)


def clips_among(songs: pd.DataFrame, covers: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Return the whole ``songs`` as candidates, and some clips of each of the ``covers`` as queries."""
    clips = []
    for track in covers.to_dict("records"):
        samples = decode(track["audio"])
        for _ in range(_CLIPS):
            start = generator.integers(max(1, len(samples) - _CLIP_SAMPLES))
            audio = samples[start : start + _CLIP_SAMPLES], RATE
            clips.append({"work": track["work"], "audio": audio, "role": "query", "source": track["audio"]})
    candidates = songs[songs["role"] != "query"].assign(role="candidate")
    tracks = pd.concat([candidates, pd.DataFrame(clips)], ignore_index=True)
    return tracks.assign(id=tracks.index)


def set_melody_weight(ranker: coverfuse.Ranker, weight: float) -> None:
    """Give the melody's evidence this weight. Its covers of covers count as much as those of the audio do."""
    fusion = ranker.fusion_
    diffusion = fusion.diffusion | {MELODY: fusion.diffusion["audio"]}
    ranker.fusion_ = replace(fusion, weights=fusion.weights | {MELODY: weight}, diffusion=diffusion)


def fit_weight(ranker: coverfuse.Ranker, parts: list[Scored]) -> float:
    """Find the least weight under which the ranker's log loss is close to its lowest. Each part counts the same.

    The loss is flat over a wide range, and the real covers are of only six works, so the modest end is the safer.
    """
    losses = np.zeros(len(_WEIGHTS))
    for number, weight in enumerate(_WEIGHTS):
        set_melody_weight(ranker, weight)
        for part in parts:
            chances = ranker.predict_proba(part.table, part.size)[np.arange(len(part.table)), part.relevant.astype(int)]
            losses[number] -= np.log(chances.clip(1e-9)).sum() / part.relevant.sum()
    return float(_WEIGHTS[losses <= (1 + _TOLERANCE) * losses.min()][0])


def with_melody_curves(calibrations: Calibrations, alone: Calibration) -> Calibrations:
    """Let each set of modalities keep its curve when the melody joins it, and give the melody ``alone`` its own."""
    curves = {kind: curve for kind, curve in calibrations.curves.items() if MELODY not in kind}
    for kind in list(filter(None, curves)):
        modalities = [name for name in kind.split("+") if name != "clip"]
        clip = ["clip"] if kind.endswith("clip") else []
        curves[joint_owner(*sorted([*modalities, MELODY]), *clip)] = curves[kind]
    return replace(calibrations, curves=curves | {MELODY: alone}).unbounded()


def fit_curve(scores: list[np.ndarray], parts: list[Scored]) -> Calibration:
    relevant = np.concatenate([part.relevant for part in parts])
    cover_shares = np.concatenate([np.full(len(part.table), part.share) for part in parts])
    return Calibration.fit(np.concatenate(scores), relevant, cover_shares)


def main(data: Path) -> None:
    """Fit the melody's nulls, its weight in the bundled ranker, and its curves, from the folder of data sets."""
    songs = recordings(data, np.random.default_rng(0))
    hums = hums_part(data, report=False)
    anthems = coverfuse.load_tracks(data / "anthems")
    # The encoder trained on these anthems, so they serve only as non-covers.
    for_nulls = {"songs": songs, "hums": hums, "anthems": anthems[~is_reported(anthems)]}
    fit_nulls({name: Condition(tracks, MELODY) for name, tracks in for_nulls.items()})

    clips = clips_among(songs, coverfuse.load_tracks(data / "web-covers"), np.random.default_rng(1))
    labelled = {"songs": songs, "clips": clips, "hums": hums}
    scored = dict(score_conditions({name: Condition(tracks, _HEARD) for name, tracks in labelled.items()}))
    for name in ("songs", "clips"):
        scored[f"{name}, without words"] = scored[name].alone("audio", MELODY)
    alone = [scored[name].alone(MELODY) for name in ("songs", "hums")]

    untrained = Calibrations.from_json(read_card(BUNDLED / NULLS)["untrained"])
    untrained_curve = fit_curve([untrained_scores(part.table, [MELODY]) for part in alone], alone)
    write_card(BUNDLED / NULLS, NULLS, untrained=asdict(with_melody_curves(untrained, untrained_curve)))

    ranker = coverfuse.Ranker.load(BUNDLED / "ranker")
    manifest = scored["songs"].manifest
    features = {column: feature for column, feature in manifest.features.items() if modality_of(column) == MELODY}
    models = {role: model for role, model in manifest.models.items() if modality_of(role) == MELODY}
    ranker.manifest_ |= Manifest({MELODY: manifest.versions[MELODY]}, features, models)
    ranker.features_ = list(dict.fromkeys([*ranker.features_, *features]))
    ranker.calibration_ = with_melody_curves(ranker.calibration_, untrained_curve)
    weight = fit_weight(ranker, list(scored.values()))
    set_melody_weight(ranker, weight)
    ranker_curve = fit_curve([ranker.predict(part.table) for part in alone], alone)
    ranker.calibration_ = with_melody_curves(ranker.calibration_, ranker_curve)
    ranker.trained_on_ = merge_records([ranker.trained_on_, training_record(hums, ["audio"], Store())])
    ranker.save(BUNDLED / "ranker")

    print(f"The melody's weight is {weight:.2f}. MAP on what that was fitted to, without the melody and with it:")
    for name, part in scored.items():
        others = part.alone("audio", "phonemes", "lyrics")
        before, after = (part.mean_average_precision(ranker.predict(table)) for table in (others.table, part.table))
        print(f"{name}: {before:.3f}, {after:.3f}")


if __name__ == "__main__":
    typer.run(main)
