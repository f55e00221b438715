"""What it means to give an index a track that it has: typed cells, moved files, other recordings, new modalities."""

import json
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile
from conftest import make_chroma, make_tracks, pair_scores

import coverfuse
from coverfuse.catalogue.index import Index
from coverfuse.features import registry
from coverfuse.features.scorers import Cosine
from coverfuse.indexing import building, segmenting
from coverfuse.io.index_folder import card_checksum
from coverfuse.runtime.store import Store

AUDIO = {"modalities": "audio"}


@pytest.fixture
def library(songs, tmp_path):
    """Three songs side by side, named a, b and c."""
    (tmp_path / "library").mkdir()
    for work, name in enumerate("abc"):
        shutil.copy(songs / f"work{work}/take0.flac", tmp_path / f"library/{name}.flac")
    return tmp_path / "library"


@pytest.fixture
def index(tmp_path):
    return tmp_path / "index"


def cells(index):
    return coverfuse.load_tracks(index).set_index("id").sort_index()


def statuses(*tracks, **options):
    return dict(coverfuse.index(*tracks, **options).to_numpy())


def retag(file, **tags):
    samples, rate = soundfile.read(file, dtype="int16")
    with soundfile.SoundFile(file, "w", rate, 1) as opened:
        for name, value in tags.items():
            setattr(opened, name, value)
        opened.write(samples)


def as_release_2_saved_it(index):
    """Release 2 had no columns of suggestions or of pending modalities, and fewer facts in its card."""
    card = json.loads((index / "model.json").read_bytes())
    for file in [*index.glob("*.tracks.arrow"), *index.glob("*.spare.arrow")]:
        table = pa.ipc.open_file(file.read_bytes()).read_all()
        table = table.drop_columns([name for name in ("@suggested", "@pending") if name in table.column_names])
        file.unlink()
        with pa.OSFile(str(file), "wb") as opened, pa.ipc.new_file(opened, table.schema) as writer:
            writer.write(table)
        card["checksums"][file.name] = Store().file_digest(file)
    del card["reference_size"], card["has_default_modalities"]
    (index / "model.json").write_text(json.dumps(card | {"checksum": card_checksum(card)}))


@pytest.mark.parametrize("history", ["folder first", "table first", "release 2"])
def test_typed_cells_outrank_names_folders_and_tags(songs, tmp_path, index, history):
    folder = Path(shutil.copytree(songs, tmp_path / "songs", ignore=shutil.ignore_patterns("work2", "work3")))
    for file in folder.rglob("*.flac"):
        retag(file, title="Tagged", artist="Tagger")
    typed = {"title": "Typed", "artist": "Typist", "work": "mine", "dataset": "my set"}
    table = pd.DataFrame([typed | {"id": "work0/take0"}])
    if history == "table first":
        coverfuse.index(table, output=index, modalities="audio,metadata")
        coverfuse.index(folder, output=index)
    else:
        coverfuse.index(folder, output=index, modalities="audio,metadata")
        coverfuse.index(table, output=index)
    if history == "release 2":
        as_release_2_saved_it(index)
    assert set(statuses(folder, output=index).values()) == {"unchanged"}
    for name in ("take0", "take1"):
        retag(folder / f"work0/{name}.flac", title="Retagged", artist="Retagger")
    coverfuse.index(folder, output=index)
    assert cells(index).loc["work0/take0", list(typed)].to_dict() == typed
    assert cells(index).loc["work0/take1", ["title", "artist", "work"]].tolist() == ["Retagged", "Retagger", "work0"]
    assert coverfuse.rank(index, queries={"id": ["work0/take1"]}, top=1)["candidate"][0] == "work0/take0"


def test_typing_what_was_suggested_keeps_it(library, index):
    coverfuse.index(library, output=index, **AUDIO)
    assert statuses({"id": ["a"], "title": ["a"]}, output=index) == {"a": "unchanged"}
    retag(library / "a.flac", title="Tagged")
    coverfuse.index(library, output=index)
    assert cells(index).loc["a", "title"] == "a"


@pytest.mark.parametrize("table_first", [False, True])
def test_a_typed_id_outranks_a_files_name(library, index, table_first):
    table = {"id": ["ISRC1"], "audio": [library / "a.flac"]}
    for source in (table, library) if table_first else (library, table):
        coverfuse.index(pd.DataFrame(source) if source is table else source, output=index, **AUDIO)
    (library / "a.flac").rename(library / "z.flac")
    assert statuses(library, output=index) == {"ISRC1": "updated", "b": "unchanged", "c": "unchanged"}
    assert cells(index)["audio"].to_dict() == {
        name: str(library / f"{file}.flac") for name, file in (("ISRC1", "z"), ("b", "b"), ("c", "c"))
    }


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("retagged", [False, True])
def test_a_moved_file_is_one_track_and_a_lost_one_is_named(library, index, caplog, older, retagged):
    coverfuse.index(library, output=index, **AUDIO)
    coverfuse.index({"id": ["a"], "artist": ["Typist"]}, output=index)
    if older:
        as_release_2_saved_it(index)
    (library / "a.flac").rename(library / "new name.flac")
    if retagged:
        retag(library / "new name.flac", comment="moved by a library manager")
    (library / "b.flac").unlink()
    assert statuses(library, output=index) == {"new name": "updated", "c": "unchanged"}
    assert "the files of 'b' are gone" in caplog.text
    assert cells(index).index.tolist() == ["b", "c", "new name"]
    moved = cells(index).loc["new name", ["audio", "title", "artist"]].tolist()
    assert moved == [str(library / "new name.flac"), "new name", "Typist"]


def test_swapped_names_follow_their_recordings_and_a_copy_is_a_track(library, index):
    coverfuse.index(library, output=index, **AUDIO)
    coverfuse.index({"id": ["a", "b"], "note": ["was a", "was b"]}, output=index)
    for source, target in (("a", "x"), ("b", "a"), ("x", "b")):
        (library / f"{source}.flac").rename(library / f"{target}.flac")
    shutil.copy(library / "c.flac", library / "d.flac")
    assert statuses(library, output=index) == {"a": "updated", "b": "updated", "c": "unchanged", "d": "added"}
    assert cells(index)["note"].dropna().to_dict() == {"a": "was b", "b": "was a"}


def test_a_file_that_leaves_its_works_folder_loses_that_label(songs, tmp_path, index):
    folder = Path(shutil.copytree(songs, tmp_path / "songs", ignore=shutil.ignore_patterns("work2", "work3")))
    coverfuse.index(folder, output=index, **AUDIO)
    (folder / "work0/take0.flac").rename(folder / "loose.flac")
    (folder / "work0/take1.flac").rename(folder / "work1/take2.flac")
    coverfuse.index(folder, output=index)
    assert cells(index)["work"].fillna("").to_dict() == {"loose": ""} | {f"work1/take{n}": "work1" for n in range(3)}


def test_a_typed_title_outlasts_damage_to_its_tracks_arrays(library, index):
    coverfuse.index(library, output=index, **AUDIO)
    coverfuse.index({"id": ["a"], "title": ["Typed"]}, output=index)
    before = pair_scores(coverfuse.rank(index))
    for file in index.glob("*.arrays.arrow"):
        file.unlink()
    with pytest.raises(coverfuse.InputError, match="index these tracks again"):
        coverfuse.index({"id": list("abc"), "note": "no files"}, output=index)
    assert set(statuses(library, output=index).values()) == {"updated"}
    assert cells(index).loc["a", "title"] == "Typed"
    pd.testing.assert_series_equal(pair_scores(coverfuse.rank(index)), before, atol=1e-3)


def test_no_other_song_and_no_clip_takes_a_recordings_place(library, songs, index, tmp_path):
    from coverfuse.features.audio import FRAME_RATE
    from coverfuse.features.audio.chroma import chroma_from_audio
    from coverfuse.features.decoding import decode

    coverfuse.index(library, output=index, **AUDIO)
    coverfuse.index(make_tracks(1, 1).filter(["id", "chroma", "chroma_rate"]), output=index)
    before = coverfuse.rank(index)
    samples = decode(library / "a.flac")
    soundfile.write(tmp_path / "clip.flac", samples[: len(samples) * 7 // 8], 16000)
    chroma = {"chroma": make_chroma(5, 0), "chroma_rate": 2.153}
    for row in (
        {"id": "a", **chroma},
        {"id": "a", "audio": library / "a.flac", **chroma},
        {"id": "a", "audio": songs / "work0/take1.flac"},
        {"id": "a", "audio": tmp_path / "clip.flac"},
        {"id": "t0-0", "audio": library / "a.flac"},
    ):
        with pytest.raises(coverfuse.InputError, match="with other recordings"):
            coverfuse.index(pd.DataFrame([row]), output=index)
    pd.testing.assert_frame_equal(coverfuse.rank(index), before)
    its_chroma = pd.DataFrame([{"id": "a", "chroma": chroma_from_audio(samples), "chroma_rate": FRAME_RATE}])
    assert statuses(its_chroma, output=index) == {"a": "updated"}
    soundfile.write(tmp_path / "b.mp3", decode(library / "b.flac"), 16000)
    assert statuses(pd.DataFrame([{"id": "b", "audio": tmp_path / "b.mp3"}]), output=index) == {"b": "updated"}


def test_the_tracks_of_a_cue_sheet_move_with_their_album(library, index, tmp_path):
    folder = tmp_path / "albums"
    folder.mkdir()
    parts = [soundfile.read(library / f"{name}.flac")[0][: 15 * 16000] for name in "ab"]
    soundfile.write(folder / "album.flac", np.concatenate(parts), 16000)
    sheet = "".join(f'TRACK 0{n + 1} AUDIO\nTITLE "Song {n}"\nINDEX 01 00:{15 * n:02}:00\n' for n in range(2))
    (folder / "album.cue").write_text('FILE "album.flac" WAVE\n' + sheet)
    first, _ = statuses(folder, output=index, **AUDIO)
    coverfuse.index({"id": [first], "title": ["Typed"]}, output=index)
    moved = folder.rename(tmp_path / "moved")
    (moved / "album.cue").rename(moved / "renamed.cue")
    retag(moved / "album.flac", comment="retagged")
    assert list(statuses(moved, output=index).values()) == ["updated"] * 2
    (moved / "box").mkdir()
    for name in ("album.flac", "renamed.cue"):
        (moved / name).rename(moved / "box" / name)
    assert list(statuses(moved, output=index).values()) == ["updated"] * 2
    assert cells(index)["title"].tolist() == ["Typed", "Song 1"]
    assert set(cells(index)["audio"]) == {str(moved / "box/album.flac")}


def test_an_unreadable_file_does_not_join_a_track(tracks, index, tmp_path):
    coverfuse.index(tracks.filter(["id", "title"]), output=index, modalities="audio,metadata")
    (tmp_path / "noise.mp3").write_text("not audio")
    with pytest.warns(coverfuse.SkippedFileWarning, match="noise.mp3"):
        done = statuses(pd.DataFrame([{"id": "t0-0", "audio": tmp_path / "noise.mp3"}]), output=index)
    assert done == {"t0-0": "skipped"}
    assert "audio" not in cells(index)


@pytest.mark.parametrize("roles", [["original", "cover", "cover"], ["original"] * 3])
def test_originals_are_in_the_catalogue(index, roles):
    table = make_tracks(4).assign(role=roles * 4)
    assert set(statuses(table, output=index, **AUDIO).values()) == {"added"}
    pipeline = coverfuse.Pipeline(coverfuse.Config(**AUDIO))
    for source in (index, table):
        run = pipeline.rank(pipeline.open(source), make_tracks(1, 4)[3:], top=3)
        assert set(run["candidate"]) == {"t0-0", "t0-1", "t0-2"}


def test_a_line_of_spaces_among_the_ids_to_remove_is_ignored(tracks, index, tmp_path):
    coverfuse.index(tracks[:6], output=index, **AUDIO)
    (tmp_path / "ids.csv").write_text("id\nt0-0\n   \nt0-1\n\t\n")
    assert statuses(remove=tmp_path / "ids.csv", output=index) == {"t0-0": "removed", "t0-1": "removed"}


class Vectors(coverfuse.Modality):
    name, columns = "vectors", ("vector",)

    def represent(self, collection):
        return {"vector": list(collection.tracks["vector"])}

    def scorers(self, collection):
        return [Cosine(coverfuse.Feature("cosine"), collection.array("vector"))]


def test_arrays_from_a_tables_cells_outlast_edits_and_rebuilds(index):
    table = pd.DataFrame({"id": list("abcde"), "vector": list(np.random.default_rng(0).random((5, 8)))})
    options = {"output": index, "modalities": Vectors()}
    coverfuse.index(table, **options)
    coverfuse.index({"id": ["b"], "note": ["edited"]}, **options)
    coverfuse.index(remove=["a"], **options)
    indexed, direct = (coverfuse.rank(source, modalities=Vectors()) for source in (index, table[1:]))
    pd.testing.assert_series_equal(pair_scores(indexed, "vectors.cosine"), pair_scores(direct, "vectors.cosine"))


def mean_chroma(recording):
    return {"mean": np.load(recording.track["chroma"]).mean(0)}


class Profile(coverfuse.Modality):
    """Stands in for a modality of a later release. It reads files, and counts a statistic over the catalogue."""

    name, columns, features = "profile", ("chroma",), (coverfuse.Feature("cosine"),)

    def requests(self, collection):
        return [coverfuse.Request("profile", 1, collection.has("chroma"), mean_chroma, "chroma", network=False)]

    def represent(self, collection):
        means = collection.parts("profile", "mean")
        centre = collection.statistics.get("profile.centre", lambda rows: np.mean([means[row] for row in rows], 0))
        return {"vector": [None if mean is None else mean - centre for mean in means]}

    def scorers(self, collection):
        return [Cosine(self.features[0], collection.array("vector"))]


@pytest.fixture
def release_profile(monkeypatch):
    def release():
        module = types.SimpleNamespace(Profile=Profile)
        monkeypatch.setattr(registry, "BUILT_IN", (*registry.BUILT_IN, "profile"))
        monkeypatch.setitem(sys.modules, "coverfuse.features.profile.modality", module)

    return release


@pytest.fixture
def chroma_files(tracks_file, tmp_path):
    table = coverfuse.load_tracks(shutil.copytree(tracks_file.parent, tmp_path / "files"))
    return table.filter(["id", "chroma", "chroma_rate"])[:18]


def modalities_of(index):
    return Index.open(index, Store()).basis.modalities


def profile_scores(index, queries):
    run = coverfuse.rank(index, queries=queries[["id"]], top="all", ranker="untrained", modalities="profile")
    return run.dropna(subset="profile.cosine").set_index(["query", "candidate"]).sort_index()


@pytest.mark.parametrize("older", [False, True])
def test_a_later_modality_comes_with_the_files_that_are_given_again(
    chroma_files, tmp_path, release_profile, monkeypatch, older
):
    index, there = tmp_path / "index", chroma_files[3:]
    if older:  # the built-in modalities of release 2
        monkeypatch.setattr(registry, "BUILT_IN", ("audio", "phonemes", "lyrics", "metadata"))
    coverfuse.index(chroma_files[:17], output=index)
    if older:
        as_release_2_saved_it(index)
    release_profile()
    assert statuses(chroma_files[17:], output=index) == {"t5-2": "added"}
    assert statuses({"id": ["t1-0"], "note": ["edited"]}, output=index) == {"t1-0": "updated"}
    assert "profile" not in modalities_of(index)
    assert coverfuse.rank(index, queries=make_tracks(1, 4)[3:], top=1)["candidate"][0].startswith("t0-")

    for file in chroma_files["chroma"][:3]:
        Path(file).unlink()
    assert set(statuses(there[:4], output=index).values()) == {"updated"}
    done = coverfuse.index(chroma_files, output=index)["status"].tolist()
    assert done == ["unchanged"] * 7 + ["updated"] * 11
    assert set(statuses(chroma_files, output=index).values()) == {"unchanged"}
    assert len(cells(index)) == 18

    coverfuse.index(there, output=tmp_path / "fresh")
    grown, fresh = (profile_scores(folder, there) for folder in (index, tmp_path / "fresh"))
    assert len(fresh) == 15 * 14
    pd.testing.assert_frame_equal(grown.filter(like="profile."), fresh.filter(like="profile."), atol=1e-3)


def test_a_later_modalitys_cohort_is_of_tracks_that_have_it(chroma_files, index, release_profile, monkeypatch):
    monkeypatch.setattr(building, "COHORT_SIZE", 3)
    monkeypatch.setattr(segmenting, "SEGMENT_SIZE", 6)
    coverfuse.index(chroma_files, output=index)
    release_profile()
    saved = Index.open(index, Store())
    last = chroma_files[chroma_files["id"].isin(saved.segments.ids[-4:])]
    coverfuse.index(last, output=index)
    saved = Index.open(index, Store())
    vectors = saved.segments.take("profile.vector", np.array(saved.basis.cohort))
    assert sum(vector is not None for vector in vectors) == 3


@pytest.mark.parametrize(("chosen", "older"), [("audio", False), ("audio", True), (registry.BUILT_IN, False)])
def test_an_index_of_chosen_modalities_grows_no_other(chroma_files, index, release_profile, chosen, older):
    coverfuse.index(chroma_files[:4], output=index, modalities=chosen)
    if older:
        as_release_2_saved_it(index)
    release_profile()
    assert set(statuses(chroma_files[:4], output=index).values()) == {"unchanged"}
    assert "profile" not in modalities_of(index)


def test_a_file_that_overwrote_an_indexed_one_is_not_taken_for_it(library, songs, index):
    shutil.copy(songs / "work1/take1.flac", library / "d.flac")
    coverfuse.index(library, output=index, **AUDIO)
    shutil.copy(songs / "work1/take1.flac", library / "a.flac")
    assert coverfuse.rank(index, queries=library / "a.flac")["candidate"][:2].tolist() == ["d", "b"]
    as_indexed = pair_scores(coverfuse.score(index, **AUDIO), "audio.embedding")
    assert as_indexed["a", "d"] < as_indexed["b", "d"] < 0.99
    (library / "a.flac").write_text("no audio")
    with pytest.warns(coverfuse.SkippedFileWarning), pytest.raises(coverfuse.InputError, match="no audio in it"):
        coverfuse.rank(index, queries=library / "a.flac")


def test_a_new_cue_sheet_replaces_the_album_and_keeps_what_was_typed(library, index, caplog):
    def write_cue(seconds):
        tracks = [f"TRACK {n:02} AUDIO\nINDEX 01 00:{start:02}:00" for n, start in enumerate((0, seconds), 1)]
        (library / "a.cue").write_text("\n".join(['FILE "a.flac" WAVE', *tracks]))

    coverfuse.index(library, output=index, **AUDIO)
    write_cue(6)
    assert statuses(library, output=index)["a"] == "removed"
    write_cue(8)
    coverfuse.index(library, output=index)
    assert cells(index)["audio_start"].dropna().to_dict() == {"a#01": 0, "a#02": 8}
    coverfuse.index(pd.DataFrame({"id": ["a#02"], "title": "Typed"}), output=index)
    write_cue(6)
    coverfuse.index(library, output=index)
    assert cells(index)["title"]["a#02"] == "Typed"
    assert "'a#02' are now cut differently" in caplog.text


def test_a_folder_is_the_same_by_way_of_its_parent(library, index, caplog, monkeypatch):
    coverfuse.index(library, output=index, **AUDIO)
    (library / "c.flac").unlink()
    monkeypatch.chdir(index)
    assert statuses("../library", output=index) == {"a": "unchanged", "b": "unchanged"}
    assert "the files of 'c' are gone" in caplog.text


def test_originals_are_searched_by_outside_queries_and_by_a_scan():
    tracks = make_tracks(6).assign(role=["original", "cover", "cover"] * 6)
    query = pd.DataFrame({"id": ["new"], "chroma": [make_chroma(2, 7)], "chroma_rate": 2.153})
    assert set(coverfuse.rank(tracks, queries=query, top=3, **AUDIO)["candidate"]) == {"t2-0", "t2-1", "t2-2"}
    assert coverfuse.scan(tracks[::3], queries=query, **AUDIO)["candidate"].tolist() == ["t2-0"]
    with pytest.raises(coverfuse.InputError, match="role of a candidate"):
        coverfuse.rank(tracks, queries=query.assign(role="cover"), **AUDIO)
