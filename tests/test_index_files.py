"""What an index, a model's folder and the store do to files: on removal, after accidents, read-only, and on Windows."""

import errno
import gc
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import make_tracks
from test_index_edits import as_release_2_saved_it
from test_index_model import killed_after

import coverfuse
from coverfuse.catalogue import approximate
from coverfuse.catalogue.index import Index
from coverfuse.features.bags import keys_of
from coverfuse.indexing import building, segmenting
from coverfuse.io.atomic import writing_model
from coverfuse.io.index_folder import forget_indexes
from coverfuse.models import folders
from coverfuse.runtime import store as store_module
from coverfuse.runtime.store import Store

SAVED = Path(__file__).parent / "saved"
AUDIO = {"modalities": "audio"}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def holds(folder, trace):
    return any(trace in data for data in contents(folder).values())


def traces_of(index, row):
    """Bytes that only this track puts in an index: its cells, its arrays and the vector that it is searched by."""
    segments = index.segments
    track = segments.tracks(np.array([row])).iloc[0]
    traces = [track["secret"].encode(), track["title"].encode(), track["@chroma"].encode()]
    traces += [segments.take(column, np.array([row]))[0].tobytes() for column in ("audio.chroma", "audio.whole")]
    number = segments.starts.searchsorted(row, "right") - 1
    searched = segments.parts[number].searched("audio.embedding")
    return [*traces, searched["vectors"][searched["rows"] == row - segments.starts[number]].tobytes()]


@pytest.fixture
def large(monkeypatch):
    """Forty tracks then make an index of several segments, with a graph."""
    monkeypatch.setattr(segmenting, "SEGMENT_SIZE", 12)
    monkeypatch.setattr(building, "COHORT_SIZE", 4)
    monkeypatch.setattr(approximate, "EXACT", 16)


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize("row", [0, 8, 12], ids=["in the cohort", "in the statistics", "next after them"])
def test_nothing_of_a_removed_track_is_left(tmp_path, large, row, edited):
    tracks = make_tracks(40, 1).assign(secret=[f"secret-{n:03}" for n in range(40)])
    tracks["title"] = [f"Zq{chr(97 + n // 26)}{chr(97 + n % 26)}xylo" for n in range(40)]
    coverfuse.index(tracks, output=tmp_path, modalities="audio,metadata")
    index = Index.open(tmp_path, Store())
    name, traces = index.segments.ids[row], traces_of(index, row)
    (word,) = keys_of([traces[1].decode().lower()])
    assert all(holds(tmp_path, trace) for trace in traces)
    assert traces[-1] in index.approximate.arrays["audio.embedding@graph"].tobytes()
    assert (word in index.statistics["names.words"]["key"]) == (row < 12)
    if edited:
        coverfuse.index({"id": [name], "title": ["Another"], "secret": ["another"]}, output=tmp_path)
    coverfuse.index(remove=[name], output=tmp_path)
    index = Index.open(tmp_path, Store())
    assert not any(holds(tmp_path, trace) for trace in traces)
    assert word not in index.statistics["names.words"]["key"]
    assert index.segments.size == len(index.approximate.serials) == 39


def test_removing_a_later_track_rebuilds_nothing(tmp_path, large):
    coverfuse.index(make_tracks(40, 1), output=tmp_path, **AUDIO)
    before = Index.open(tmp_path, Store()).segments
    coverfuse.index(remove=[before.ids[30]], output=tmp_path)
    after = Index.open(tmp_path, Store()).segments
    assert [old.name == new.name for old, new in zip(before.parts, after.parts, strict=True)] == [1, 1, 0, 1]


def test_a_track_that_release_2_kept_in_its_cohort_goes_at_the_next_write(tmp_path):
    coverfuse.index(make_tracks(2).assign(secret=[f"secret-{n}" for n in range(6)]), output=tmp_path, **AUDIO)
    index = Index.open(tmp_path, Store())
    secret = index.segments.tracks()["secret"][0].encode()
    replace(index, segments=index.segments.without(np.array([0]))).save(tmp_path, Store())
    as_release_2_saved_it(tmp_path)
    assert holds(tmp_path, secret)
    assert len(coverfuse.index(output=tmp_path)) == 5
    assert not holds(tmp_path, secret)


def test_a_removal_reaches_the_stores_converted_copy(tmp_path):
    index, store = Path(shutil.copytree(SAVED / "index-1", tmp_path / "index")), tmp_path / "store"
    coverfuse.rank(index, store=store, ranker="untrained")
    assert holds(store, b"lamb")
    coverfuse.index(remove=["lamb"], output=index, store=store)
    assert not holds(store, b"lamb")
    assert not holds(index, b"lamb")


def test_what_a_kill_leaves_is_deleted_by_the_next_write(tmp_path):
    tracks = make_tracks(2).assign(secret=[f"secret-{n}" for n in range(6)])
    coverfuse.index(tracks, output=tmp_path / "whole", **AUDIO)
    outcomes = set()
    for moment in range(0, 22, 2):
        index = Path(shutil.copytree(tmp_path / "whole", tmp_path / str(moment)))
        with killed_after(moment):
            coverfuse.index(remove=["t0-0"], output=index)
        is_there = "t0-0" in set(coverfuse.load_tracks(index)["id"])
        outcomes.add((is_there, holds(index, b"secret-0")))
        coverfuse.index(remove=["t0-0"] if is_there else None, output=index)
        assert not holds(index, b"secret-0")
        assert len(list(index.glob("*.arrow"))) == 5
    assert {(True, True), (False, True)} <= outcomes


def test_a_killed_first_attempt_is_begun_again(tracks, tmp_path):
    with killed_after(4):
        coverfuse.index(tracks[:3], output=tmp_path, **AUDIO)
    assert list(tmp_path.glob("*.tracks.arrow"))
    assert not (tmp_path / "model.json").exists()
    assert len(coverfuse.index(tracks[:3], output=tmp_path, **AUDIO)) == 3
    assert len(list(tmp_path.glob("*.arrow"))) == 5


@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_an_index_whose_card_is_lost_is_refused_untouched(tracks, tmp_path, kept):
    coverfuse.index(tracks[:6], output=tmp_path, **AUDIO)
    card = (tmp_path / "model.json").read_bytes()
    (tmp_path / "model.json").unlink()
    if kept is not None:
        (tmp_path / "model.json").write_bytes(card[: int(kept * len(card))])
    before = contents(tmp_path)
    for call in (lambda: coverfuse.index(tracks[6:9], output=tmp_path, **AUDIO), lambda: coverfuse.rank(tmp_path)):
        with pytest.raises(coverfuse.InputError, match=r"the index is damaged \(model.json is (missing|unreadable)"):
            call()
    with pytest.raises(coverfuse.InputError), writing_model(tmp_path, "ranker"):
        pass
    assert contents(tmp_path) == before


def test_files_that_no_writer_accounted_for_stay(tracks, tmp_path, caplog):
    index = tmp_path / "index"
    coverfuse.index(tracks[:6], output=index, **AUDIO)
    coverfuse.index(tracks[6:9], output=tmp_path / "other", **AUDIO)
    foreign = [Path(shutil.copy(file, index)) for file in (tmp_path / "other").glob("*.arrow")]
    foreign += [index / f"{'0' * 32}.arrow", index / "notes.txt", index / ".unfinished/notes.txt"]
    (index / ".unfinished").mkdir()
    for file in foreign:
        file.touch()
    coverfuse.index(tracks[9:12], remove=["t0-0"], output=index)
    assert all(file.exists() for file in foreign)
    assert "not part of the index" in caplog.text


def test_saving_a_model_deletes_only_what_training_left(tmp_path):
    work = tmp_path / ".unfinished"
    (work / ("a" * 32)).mkdir(parents=True)
    for name in ("checkpoint.pt", "notes.txt", "a" * 32 + "/window.npy"):
        (work / name).touch()
    with pytest.raises(coverfuse.InputError, match="unfinished training"), writing_model(tmp_path, "ranker"):
        pass
    with writing_model(tmp_path, "chroma") as staging:
        folders.write_card(staging, "chroma")
    assert [file.name for file in work.iterdir()] == ["notes.txt"]


def test_a_folder_is_not_ours_for_having_a_subfolder_of_that_name(tmp_path):
    (tmp_path / ".unfinished/ready").mkdir(parents=True)
    for name in (".unfinished/ready/README.md", "README.md"):
        (tmp_path / name).write_text(name)
    before = contents(tmp_path)
    with pytest.raises(coverfuse.InputError, match="not empty"), writing_model(tmp_path, "chroma"):
        pass
    assert contents(tmp_path) == before


def make_read_only(monkeypatch, folder):
    """As a read-only disk would refuse. Permissions would not do, since they bind no superuser."""

    def guarded(call, writes):
        def guard(path, *arguments, **options):
            if isinstance(path, str | Path) and Path(path).is_relative_to(folder) and writes(*arguments, **options):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
            return call(path, *arguments, **options)

        return guard

    monkeypatch.setattr(os, "open", guarded(os.open, lambda flags, *_, **__: flags & (os.O_WRONLY | os.O_RDWR)))
    monkeypatch.setattr(Path, "open", guarded(Path.open, lambda mode="r", *_, **__: mode not in ("r", "rb")))
    mkdir = guarded(os.mkdir, lambda *_, **__: True)
    monkeypatch.setattr(os, "mkdir", mkdir)
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name), lambda *_, **__: True))


def test_a_read_only_store_is_done_without(tracks, tmp_path, monkeypatch, caplog):
    index, store = tmp_path / "index", tmp_path / "store"
    coverfuse.index(tracks, output=index, **AUDIO)
    query = make_tracks(1, 4)[3:]
    expected = coverfuse.rank(index, queries=query), coverfuse.rank(SAVED / "index-1", ranker="untrained")
    monkeypatch.setattr(store_module, "_SMALL_FILE", 0)
    make_read_only(monkeypatch, store)
    pd.testing.assert_frame_equal(coverfuse.rank(index, queries=query, store=store), expected[0])
    pd.testing.assert_frame_equal(coverfuse.rank(SAVED / "index-1", ranker="untrained", store=store), expected[1])
    assert coverfuse.index(query, output=index, store=store)["status"].tolist() == ["added"]
    assert len(coverfuse.index(output=index, store=store)) == len(tracks) + 1
    assert f"the store {store} is read-only" in caplog.text
    assert not store.exists()


def test_a_read_only_index_is_checked_but_not_changed(tracks, tmp_path, monkeypatch):
    whole, damaged = tmp_path / "disk/whole", tmp_path / "disk/damaged"
    coverfuse.index(tracks[:6], output=whole, **AUDIO)
    next(Path(shutil.copytree(whole, damaged)).glob("*.spare.arrow")).write_bytes(b"")
    make_read_only(monkeypatch, tmp_path / "disk")
    assert coverfuse.index(output=whole)["status"].tolist() == ["unchanged"] * 6
    with pytest.raises(coverfuse.InputError, match="the index is damaged"):
        coverfuse.index(output=damaged)
    with pytest.raises(coverfuse.InputError, match="is read-only"):
        coverfuse.index(tracks[6:9], output=whole)


def files_in_use():
    """The paths that this process has open or mapped."""
    mapped = {line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return mapped | {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}


@pytest.fixture
def windows(monkeypatch, tmp_path):
    """Simulates Windows, which renames, replaces and deletes no file that is open or mapped, nor a folder with one."""
    if not Path("/proc/self/maps").exists():
        pytest.skip("the simulation needs Linux's /proc")

    def guarded(call, count):
        def guard(*arguments, **options):
            for path in (Path(argument).resolve() for argument in arguments[:count]):
                is_watched = path.is_relative_to(tmp_path) and path.name != ".coverfuse-lock"
                if is_watched and any(Path(used).is_relative_to(path) for used in files_in_use()):
                    raise PermissionError(errno.EACCES, "the file is being used by another process", str(path))
            return call(*arguments, **options)

        return guard

    for name, count in (("replace", 2), ("rename", 2), ("unlink", 1)):
        monkeypatch.setattr(os, name, guarded(getattr(os, name), count))
    monkeypatch.setattr(folders, "_RETRY_SECONDS", (0,))
    monkeypatch.setattr(store_module, "_CTIME_IS_CREATION", True)


def test_on_windows_an_index_is_built_changed_and_cleared_of_old_files(tmp_path, windows, large):
    tracks = make_tracks(10).assign(secret=[f"secret-{n:02}" for n in range(30)])
    for change in ({"tracks": tracks[:20]}, {"tracks": tracks}, {"remove": tracks[:20]}):
        statuses = coverfuse.index(**change, output=tmp_path, **AUDIO)
        coverfuse.rank(tmp_path, queries=make_tracks(1, 4)[3:])
        card = json.loads((tmp_path / "model.json").read_bytes())
        assert {file.name for file in tmp_path.glob("*.arrow")} == set(card["checksums"])
    assert len(statuses) == 20
    assert not holds(tmp_path, b"secret-00")


def test_on_windows_a_file_that_a_reader_holds_is_named_and_deleted_later(tracks, tmp_path, windows, caplog):
    coverfuse.index(tracks[:6].assign(secret=[f"secret-{n}" for n in range(6)]), output=tmp_path, **AUDIO)
    catalogue = coverfuse.Pipeline().open(tmp_path)
    coverfuse.index(remove=["t0-0"], output=tmp_path)
    assert "may hold removed tracks" in caplog.text
    del catalogue
    forget_indexes()
    gc.collect()
    coverfuse.index(output=tmp_path)
    assert not holds(tmp_path, b"secret-0")


def test_on_windows_a_converted_copy_is_deleted_and_a_model_replaced(tmp_path, windows):
    test_a_removal_reaches_the_stores_converted_copy(tmp_path)
    for _ in range(2):
        coverfuse.Ranker.load(SAVED / "ranker-1").save(tmp_path / "ranker")
        coverfuse.Ranker.load(tmp_path / "ranker")
    assert not (tmp_path / "ranker/.unfinished").exists()


def test_on_windows_an_entry_that_is_being_read_may_be_put_again(tmp_path, windows, caplog):
    store, arrays = Store(tmp_path), {"a": np.arange(3)}
    store.put("kind", "key", arrays)
    with next(tmp_path.rglob("key")).open("rb"):
        store.put("kind", "key", arrays)
    np.testing.assert_equal(store.get("kind", "key"), arrays)
    assert len(contents(tmp_path)) == 1
    assert not caplog.text


def test_on_windows_a_replace_waits_for_a_reader(tmp_path, windows, monkeypatch):
    (tmp_path / "old").write_text("old")
    (tmp_path / "new").write_text("new")
    with (tmp_path / "old").open() as reader:
        monkeypatch.setattr(folders, "time", type("Clock", (), {"sleep": lambda _: reader.close()}))
        folders.replace_file(tmp_path / "new", tmp_path / "old")
    assert (tmp_path / "old").read_text() == "new"


def test_on_windows_new_tags_are_noticed_though_a_files_size_and_times_stay(tmp_path, windows, monkeypatch):
    song, store = tmp_path / "song.mp3", Store(tmp_path / "store")
    song.write_bytes(b"old tags" + bytes(1 << 20))
    status, before = song.stat(), store.file_digest(song)
    song.write_bytes(b"new tags" + bytes(1 << 20))
    stat = Path.stat
    monkeypatch.setattr(Path, "stat", lambda path, **options: status if path == song else stat(path, **options))
    assert store.file_digest(song) != before
