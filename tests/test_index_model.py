"""Random adds, edits, removals and kills agree with a plain model of the catalogue, while a reader queries."""

import contextlib
import os
import threading

import numpy as np
import pandas as pd
import pytest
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
    return pd.DataFrame(rows, columns=["id", "chroma", "chroma_rate", "note"])


def read_back(folder, works):
    """By id: the work whose very chroma a track has, and its note."""
    queries = table_of({f"q{work}": (work, "") for work in works})
    run = coverfuse.rank(folder, queries=queries, top="all", ranker="untrained").query("`audio.embedding` > 0.999")
    sounds = dict(zip(run["candidate"], run["query"].str[1:].astype(int), strict=True))
    return {name: (sounds.get(name), note) for name, note in coverfuse.load_tracks(folder)[["id", "note"]].to_numpy()}


def random_change(model, generator, step):
    """The arguments of `index`, and the model after it."""
    kind, there = generator.choice(["add", "add", "edit", "replace", "remove"]), sorted(model.keys() - ANCHOR)
    some = generator.choice(there, generator.integers(1, 6)).tolist() if there else []
    if kind == "add" or not there:
        new = {f"t{step}-{n}": (int(generator.integers(12)), "new") for n in range(generator.integers(1, 12))}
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
    generator, model, answers, done = np.random.default_rng(seed), dict(ANCHOR), [], threading.Event()
    coverfuse.index(table_of(model), output=tmp_path, **OPTIONS)

    def keep_reading():
        while not done.wait(0.2):
            try:
                answers.append(coverfuse.rank(tmp_path, queries=table_of({"q": (500, "")}), top=1)["candidate"][0])
            except Exception as error:
                answers.append(repr(error))

    (reader := threading.Thread(target=keep_reading)).start()
    try:
        for step in range(14):
            arguments, after = random_change(model, generator, step)
            if generator.random() < 0.5:
                with killed_after(generator.integers(25)):
                    coverfuse.index(**arguments, output=tmp_path)
                found = read_back(tmp_path, [*range(12), 500])
                assert all(found.get(name) in (model.get(name), after.get(name)) for name in {*found, *model, *after})
                arguments |= (
                    {"remove": [name for name in arguments["remove"] if name in found] or None}
                    if "remove" in arguments
                    else {}
                )
            coverfuse.index(**arguments, output=tmp_path)
            model = after
            assert read_back(tmp_path, [*range(12), 500]) == model
    finally:
        done.set()
        reader.join()
    assert set(answers) == {"anchor"}
