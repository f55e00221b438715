"""Random changes, accidents and kills agree with a plain model of the catalogue: of a table, and of a folder."""

import contextlib
import os
import threading
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import soundfile
from conftest import make_chroma

import coverfuse
from coverfuse.catalogue import approximate
from coverfuse.indexing import segmenting
from coverfuse.retrieval import shortlist

OPTIONS = {"modalities": "audio"}
ANCHOR = {"anchor": (500, "kept")}  # never touched, so that the reader always has an answer


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(count):
    """From this many changes to the disk on, this thread can make none: not even to tidy up, as after a real kill."""
    left, writer = [count], threading.get_ident()

    def guarded(call):
        def guard(*given, **options):
            left[0] -= threading.get_ident() == writer
            if left[0] < 0 and threading.get_ident() == writer:
                raise Killed
            return call(*given, **options)

        return guard

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


def table_of(model):
    rows = [(name, make_chroma(work, 0), 2.153, note) for name, (work, note) in model.items()]
    table = pd.DataFrame(rows, columns=["id", "chroma", "chroma_rate", "note"])
    return table.assign(role=[("original", "cover", None)[work % 3] for work, _ in model.values()])


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def is_in_any_file(folder, text):
    return any(text.encode() in data for data in contents(folder).values())


def check_refusals(folder, model, generator):
    """Another song's chroma under a known id, and any track for a folder whose card is lost, change no file."""
    before = contents(folder)
    name = generator.choice(sorted(model))
    with pytest.raises(coverfuse.InputError, match="with other recordings"):
        coverfuse.index(table_of({"new": (0, "new"), name: (model[name][0] + 1, "other")}), output=folder)
    assert contents(folder) == before
    copy = folder.with_name("copy")
    copy.mkdir(exist_ok=True)
    for file in copy.iterdir():
        file.unlink()
    before["model.json"] = before["model.json"][: generator.integers(len(before["model.json"]) - 2)]
    if generator.random() < 0.5:
        del before["model.json"]
    for name, data in before.items():
        (copy / name).write_bytes(data)
    with pytest.raises(coverfuse.InputError, match="the index is damaged"):
        coverfuse.index(table_of({"new": (0, "new")}), output=copy)
    assert contents(copy) == before


def read_back(folder, works):
    """By id: the work whose very chroma a track has, and its note."""
    queries = table_of({f"q{work}": (work, "") for work in works}).drop(columns="role")
    run = coverfuse.rank(folder, queries=queries, top="all", ranker="untrained").query("`audio.embedding` > 0.999")
    sounds = dict(zip(run["candidate"], run["query"].str[1:].astype(int), strict=True))
    return {name: (sounds.get(name), note) for name, note in coverfuse.load_tracks(folder)[["id", "note"]].to_numpy()}


def random_change(model, generator, step):
    """The arguments of `index`, and the model after it."""
    kind, there = generator.choice(["add", "add", "edit", "replace", "remove"]), sorted(model.keys() - ANCHOR)
    some = generator.choice(there, generator.integers(1, 6)).tolist() if there else []
    if kind == "add" or not there:
        new = {f"<{step}-{n}>": (int(generator.integers(12)), "new") for n in range(generator.integers(1, 12))}
        return {"tracks": table_of(new)}, model | new
    if kind == "remove":
        return {"remove": some}, {name: own for name, own in model.items() if name not in some}
    if kind == "edit":
        return {"tracks": {"id": list(set(some)), "note": f"edit {step}"}}, model | {
            n: (model[n][0], f"edit {step}") for n in some
        }
    new = {name: (int(generator.integers(12)), f"replaced {step}") for name in some}
    return {"tracks": table_of(new), "replace": True}, model | new


@pytest.mark.parametrize(("seed", "segment"), [(0, 8), (1, 8), (2, 10_000)])
def test_an_index_agrees_with_its_model(tmp_path, monkeypatch, seed, segment):
    monkeypatch.setattr(segmenting, "SEGMENT_SIZE", segment)
    monkeypatch.setattr(approximate, "EXACT", 16)
    monkeypatch.setattr(shortlist, "SEARCHED_IN_FULL", 12)
    monkeypatch.setattr(shortlist, "DEPTH", 6)
    folder, query = tmp_path / "index", table_of({"q": (500, "")}).drop(columns="role")
    generator, model, answers, done = np.random.default_rng(seed), dict(ANCHOR), [], threading.Event()
    coverfuse.index(table_of(model), output=folder, **OPTIONS)

    def keep_reading():
        while not done.wait(0.2):
            try:
                answers.append(coverfuse.rank(folder, queries=query, top=1)["candidate"][0])
            except Exception as error:
                answers.append(repr(error))

    (reader := threading.Thread(target=keep_reading)).start()
    try:
        for step in range(14):
            arguments, after = random_change(model, generator, step)
            if generator.random() < 0.5:
                with killed_after(generator.integers(25)):
                    coverfuse.index(**arguments, output=folder)
                found = read_back(folder, [*range(12), 500])
                assert all(found.get(name) in (model.get(name), after.get(name)) for name in {*found, *model, *after})
                arguments |= (
                    {"remove": [name for name in arguments["remove"] if name in found] or None}
                    if "remove" in arguments
                    else {}
                )
            coverfuse.index(**arguments, output=folder)
            assert not any(is_in_any_file(folder, name) for name in model.keys() - after.keys())
            model = after
            if step % 4 == 0:
                check_refusals(folder, model, generator)
            assert read_back(folder, [*range(12), 500]) == model
    finally:
        done.set()
        reader.join()
    assert set(answers) == {"anchor"}


@dataclass
class Song:
    """What the model knows of one recording."""

    name: str  # of its file
    tag: str | None = None  # the title in its file
    is_on_disk: bool = True
    typed: str | None = None  # the title that a table gave it
    indexed: tuple[str, str] | None = None  # its id, and the title that its file suggested, when it was last indexed


def write_song(folder, number, song):
    """Twelve seconds of the song's own notes."""
    pitches = 220 * 2 ** (np.random.default_rng(number).integers(24, size=24) / 12)
    with soundfile.SoundFile(folder / f"{song.name}.flac", "w", 16000, 1) as file:
        if song.tag:
            file.title = song.tag
        file.write(0.5 * np.sin(2 * np.pi * np.cumsum(pitches.repeat(8000)) / 16000))


def change_folder(folder, index, songs, generator, step):
    """Make one random move, in the folder or in the index, and in the model."""
    move = generator.choice(["new", "rename", "retag", "rename and retag", "delete", "type", "remove"])
    number = int(generator.choice([number for number, song in songs.items() if song.is_on_disk and number]))
    song = songs[number]
    file = folder / f"{song.name}.flac"
    if move == "new" or sum(song.is_on_disk for song in songs.values()) < 4:
        songs[100 + step] = Song(f"new{step}x")
        write_song(folder, 100 + step, songs[100 + step])
    elif move == "delete":
        file.unlink()
        song.is_on_disk = False
    elif move == "type" and song.indexed:
        song.typed = f"typed{step}x"
        coverfuse.index({"id": [song.indexed[0]], "title": [song.typed]}, output=index)
    elif move == "remove" and song.indexed:
        coverfuse.index(remove=[song.indexed[0]], output=index)
        assert not any(is_in_any_file(index, text) for text in (*song.indexed, song.typed) if text)
        song.indexed = song.typed = None
    else:
        file.unlink()
        song.name = f"renamed{step}x" if "rename" in move else song.name
        song.tag = f"tag{step}x" if "retag" in move else song.tag
        write_song(folder, number, song)


@pytest.mark.parametrize(("seed", "segment"), [(0, 3), (1, 10_000)])
def test_the_index_of_a_folder_agrees_with_its_model(tmp_path, monkeypatch, seed, segment):
    monkeypatch.setattr(segmenting, "SEGMENT_SIZE", segment)
    folder, index, generator = tmp_path / "songs", tmp_path / "index", np.random.default_rng(seed)
    folder.mkdir()
    songs = {number: Song(f"song{number}x") for number in range(6)}
    for number, song in songs.items():
        write_song(folder, number, song)
    for step in range(0, 36, 3):
        if generator.random() < 0.5:
            with killed_after(generator.integers(15)):
                coverfuse.index(folder, output=index, **OPTIONS)
        coverfuse.index(folder, output=index, **OPTIONS)
        for song in (song for song in songs.values() if song.is_on_disk):
            song.indexed = (song.name, song.tag or song.name)
        expected = [
            [song.indexed[0], song.typed or song.indexed[1], str(folder / f"{song.indexed[0]}.flac")]
            for song in songs.values()
            if song.indexed
        ]
        assert sorted(coverfuse.load_tracks(index)[["id", "title", "audio"]].to_numpy().tolist()) == sorted(expected)
        for offset in range(3):
            change_folder(folder, index, songs, generator, step + offset)
