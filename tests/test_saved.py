"""What was saved keeps its meaning: by earlier releases (tests/saved), and across changes to a modality."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import make_chroma, make_tracks, pair_scores
from safetensors.numpy import load_file, save_file

import coverfuse
from coverfuse import Feature, InputError, Ranker
from coverfuse.features.phonemes import modality as phonemes
from coverfuse.features.scorers import Cosine
from coverfuse.models.chroma_encoder import embed, load_encoder
from coverfuse.models.hub import BUNDLED
from coverfuse.synthetic.performance import perform
from coverfuse.synthetic.songbook import SONGS

SAVED = Path(__file__).parent / "saved"
INDEX, RANKER = SAVED / "demo-index-1", SAVED / "demo-ranker-1"  # of the demo's songs, whose audio is not there
RELEASED_MAP = {None: 1.0, "audio": 1.0, "phonemes": 0.8889, "lyrics": 0.7591, "metadata": 0.8208}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_ranker_of_outside_scores_gives_its_old_scores():
    expected = pd.read_csv(SAVED / "ranker-1/scores.csv")
    scores = Ranker.load(SAVED / "ranker-1").predict(expected.drop(columns="score"))
    assert scores == pytest.approx(expected["score"], abs=1e-4)


def test_an_index_of_phones_finds_its_track():
    query = pd.DataFrame({"id": ["new"], "phonemes": "r o r o r o j o r b o t"})
    run = coverfuse.rank(SAVED / "index-1", queries=query, ranker="untrained")
    assert run["candidate"].tolist()[0] == "boat"
    assert run["phonemes.tfidf"][0] > 0.3


SHORT_LYRICS = pytest.mark.xfail(strict=True, reason="0.69: the null asks more of two garbled lines than a cohort did")


@pytest.mark.parametrize(
    "modality", [None, "audio", "phonemes", pytest.param("lyrics", marks=SHORT_LYRICS), "metadata"]
)
def test_an_old_index_and_ranker_rank_as_well_as_they_did(modality):
    before = contents(INDEX)
    run = coverfuse.rank(INDEX, queries=coverfuse.load_tracks(INDEX)[["id"]], ranker=RANKER, modalities=modality)
    assert run["seen_in_training"].all()
    assert coverfuse.evaluate(run, INDEX, include_seen=True)["map"][0] > RELEASED_MAP[modality] - 0.01
    assert contents(INDEX) == before


RELEASED_MAP_2 = {None: 1.0, "audio": 1.0, "phonemes": 0.8461, "lyrics": 0.7158, "metadata": 0.7691}


@pytest.mark.parametrize("modality", RELEASED_MAP_2)
def test_an_index_and_ranker_of_format_2_rank_as_well_as_they_did(modality):
    index, ranker = SAVED / "demo-index-2", SAVED / "demo-ranker-2"
    before = contents(index)
    run = coverfuse.rank(index, queries=coverfuse.load_tracks(index)[["id"]], ranker=ranker, modalities=modality)
    assert coverfuse.evaluate(run, index, include_seen=True)["map"][0] > RELEASED_MAP_2[modality] - 0.01
    assert contents(index) == before
    if modality is None:
        released = pair_scores(pd.read_csv(ranker / "scores.csv", dtype={"query": str, "candidate": str}))
        assert pair_scores(run)[released.index].to_numpy() == pytest.approx(released.to_numpy(), abs=0.01)


def test_an_old_index_is_converted_in_place_and_grows(tmp_path):
    folder = Path(shutil.copytree(INDEX, tmp_path / "index"))
    query = {"new": (perform(SONGS[0], 77), 16000)}
    read = coverfuse.rank(folder, queries=query, top="all")
    assert set(read["candidate"][:3]) == {"00", "01", "02"}
    assert (
        read.drop(columns=["metadata.name"], errors="ignore").filter(regex="^(audio|phon|lyr)")[:3].notna().any().all()
    )

    assert set(coverfuse.index(folder, output=folder)["status"]) == {"unchanged"}
    assert json.loads((folder / "model.json").read_bytes())["format"] == 2
    pd.testing.assert_frame_equal(coverfuse.rank(folder, queries=query, top="all"), read)
    pd.testing.assert_frame_equal(
        coverfuse.load_tracks(folder)[["id", "work", "title"]], coverfuse.load_tracks(INDEX)[["id", "work", "title"]]
    )
    assert coverfuse.index(query, output=folder)["status"].tolist() == ["added"]


def test_an_old_ranker_is_saved_anew_without_loss(tmp_path):
    Ranker.load(RANKER).save(tmp_path)
    tracks = make_tracks(5)
    pd.testing.assert_frame_equal(coverfuse.rank(tracks, ranker=tmp_path), coverfuse.rank(tracks, ranker=RANKER))


def change_the_features(monkeypatch):
    """Phonemes as a later release might have them: another weight, and a second feature in one scorer."""
    added, score = Feature("length", 5.0), phonemes.PhoneLevenshtein.score
    start = phonemes.PhoneLevenshtein.__init__

    def with_two_features(self, phones):
        start(self, phones)
        self.features = (*self.features, added)

    monkeypatch.setattr(phonemes, "TFIDF", replace(phonemes.TFIDF, weight=9.0))
    monkeypatch.setattr(phonemes.Phonemes, "features", (*phonemes.Phonemes.features, added))
    monkeypatch.setattr(phonemes.PhoneLevenshtein, "__init__", with_two_features)
    monkeypatch.setattr(
        phonemes.PhoneLevenshtein, "score", lambda s, q, c: np.c_[score(s, q, c), -abs(s.lengths[q] - s.lengths[c])]
    )


def test_later_weights_and_features_move_no_saved_score(tracks, tmp_path, monkeypatch):
    others, options = make_tracks(8, first=50), {"modalities": "phonemes"}
    coverfuse.train(tracks, folds=2, output=tmp_path / "ranker", **options)
    coverfuse.index(others, output=tmp_path / "index", **options)

    def scores(source, ranker):
        return pair_scores(coverfuse.rank(source, queries=others[["id"]], ranker=ranker, **options)).to_numpy()

    trained, untrained = scores(others, tmp_path / "ranker"), scores(others, "untrained")
    change_the_features(monkeypatch)
    assert scores(others, "untrained") != pytest.approx(untrained, abs=0.01)
    assert scores(others, tmp_path / "ranker") == pytest.approx(trained, abs=1e-4)
    assert scores(tmp_path / "index", tmp_path / "ranker") == pytest.approx(trained, abs=1e-4)
    assert scores(tmp_path / "index", "untrained") == pytest.approx(scores(others, "untrained"), abs=1e-4)


class Letters(coverfuse.Modality):
    name, columns, features = "letters", ("title",), (Feature("cosine"),)

    def represent(self, collection):
        return {"counts": [np.bincount(list(title.encode()), minlength=128) for title in collection.text("title")]}

    def scorers(self, collection):
        return [Cosine(self.features[0], collection.arrays["counts"])]


def test_another_version_of_a_modality_is_refused_unless_it_upgrades(tracks, tmp_path):
    class Roots(Letters):
        version = 2

        def represent(self, collection):
            return {"counts": list(np.sqrt(super().represent(collection)["counts"]))}

    class UpgradedRoots(Roots):
        oldest_version = 1

        def upgrade(self, collection, version):
            return {"counts": list(np.sqrt(collection.arrays["counts"]))}

    ranker, query = coverfuse.train(tracks, modalities=Letters(), folds=2), make_tracks(1, 4)[3:]
    coverfuse.index(tracks, modalities=Letters(), output=tmp_path)
    for source, options in ((tracks, {"ranker": ranker}), (tmp_path, {})):
        with pytest.raises(InputError, match="version 1 of the letters modality, but this run has version 2"):
            coverfuse.rank(source, queries=query, modalities=Roots(), **options)
    indexed, direct = (coverfuse.rank(s, queries=query, modalities=UpgradedRoots()) for s in (tmp_path, tracks))
    assert pair_scores(indexed).to_numpy() == pytest.approx(pair_scores(direct).to_numpy(), abs=1e-4)


def test_an_old_chroma_encoder_computes_what_it_did():
    saved = load_file(SAVED / "chroma-1/expected.safetensors")
    (found,) = embed(load_encoder(SAVED / "chroma-1", "cpu"), [make_chroma(0, 0)])
    assert (found["whole"].astype(float) * saved["whole"]).sum() > 0.995
    assert np.corrcoef(found["local"].ravel(), saved["local"].ravel())[0, 1] > 0.995


def test_an_old_phone_head_still_hears(tmp_path):
    """Of format 1's shape, made from today's weights."""
    card = json.loads((BUNDLED / "phones-base/model.json").read_bytes())
    weights = {
        name: w for name, w in load_file(BUNDLED / "phones-base/model.safetensors").items() if "blocks.4" not in name
    }
    save_file(weights | {name: weights[name][:-1] for name in ("bias", "leave.weight")}, tmp_path / "model.safetensors")
    (tmp_path / "model.json").write_text(
        json.dumps({name: card[name] for name in ("kind", "whisper", "encoder")} | {"format": 1})
    )
    heard = coverfuse.extract((perform(SONGS[0], 1), 16000), modalities="phonemes", models=tmp_path)
    assert heard["has_phonemes"][0]
