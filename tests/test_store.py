"""Nothing is computed twice, and nothing is overwritten."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import cli

import coverfuse
from coverfuse.features import decoding
from coverfuse.retrieval import pair_scores
from coverfuse.runtime.store import Store


@pytest.fixture
def folder(songs, tmp_path):
    return Path(shutil.copytree(songs, tmp_path / "songs"))


@pytest.fixture
def decoded(monkeypatch):
    """The files decoded since it was last cleared."""
    files, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda path: files.append(Path(path).name) or decode(path))
    return files


def test_only_new_edited_or_damaged_tracks_cost_anything(folder, tmp_path, decoded):
    def cost():
        decoded.clear()
        coverfuse.extract(folder, modalities="audio", store=tmp_path / "store")
        return len(decoded)

    assert [cost(), cost()] == [8, 0]
    (folder / "work0").rename(folder / "renamed")
    assert cost() == 0
    song = (folder / "work1/take0.flac").read_bytes()
    (folder / "work1/new.flac").write_bytes(song[: len(song) // 2])  # truncated, and still playable
    assert cost() == 1
    status = (folder / "work1/take0.flac").stat()
    (folder / "work1/take0.flac").write_bytes(song[:-9] + bytes(9))
    os.utime(folder / "work1/take0.flac", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cost() == 1
    for entry in (tmp_path / "store").glob("v1/chroma-" + "?" * 16 + "/*/*"):
        entry.write_bytes(entry.read_bytes()[:-20])
    assert [cost(), cost()] == [9, 0]


def test_what_the_user_supplies_is_not_computed(songs, decoded, tracks):
    table = tracks.head(2).assign(audio=[songs / "work0/take0.flac", songs / "work0/take1.flac"])
    assert coverfuse.extract(table)["lyrics"].tolist() == table["lyrics"].tolist()
    assert decoded == []


def test_unreadable_files_are_named_and_the_rest_go_on(folder, tmp_path):
    (folder / "work0/empty.mp3").touch()
    (folder / "work1/text.wav").write_text("not audio")
    result = cli("rank", folder, "--modalities", "audio", "-o", tmp_path / "run.csv")
    assert result.returncode == 3
    assert "empty.mp3" in result.stderr
    assert "text.wav" in result.stderr
    assert len(pd.read_csv(tmp_path / "run.csv")) == 8 * 7


def test_outputs_never_replace_inputs_or_strangers(tracks_file):
    with pytest.raises(coverfuse.InputError, match="also an input"):
        coverfuse.rank(tracks_file, output=tracks_file)
    with pytest.raises(coverfuse.InputError, match="not empty"):
        coverfuse.train(tracks_file, output=tracks_file.parent)


def test_entries_come_back_as_they_went_in(tmp_path):
    store, arrays = Store(tmp_path), {"a": np.arange(6).reshape(2, 3).T, "empty": np.zeros(0, np.float16)}
    store.put("kind", "key", arrays)
    np.testing.assert_equal(store.get("kind", "key"), arrays)
    assert store.get("other", "key") is None


def test_pair_scores_are_kept_until_a_track_changes(tracks, tmp_path, monkeypatch):
    monkeypatch.setattr(pair_scores, "_WORTH_KEEPING", 100)
    scored, score = [], pair_scores._score_pairs
    monkeypatch.setattr(pair_scores, "_score_pairs", lambda *given: scored.append(1) or score(*given))
    first = coverfuse.score(tracks, modalities="phonemes", store=tmp_path)
    scored.clear()
    assert coverfuse.score(tracks, modalities="phonemes", store=tmp_path).equals(first)
    assert not scored
    tracks.loc[0, "lyrics"] = tracks["lyrics"][9]
    assert not coverfuse.score(tracks, modalities="phonemes", store=tmp_path).equals(first)
    assert scored
