"""The public pipeline, what it takes in place of paths, and how modalities and models are found."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from conftest import make_tracks, pair_scores
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import coverfuse
from coverfuse import Config, InputError, Pairs, Pipeline
from coverfuse.features.resources import find_model
from coverfuse.models import hub, lambdamart
from coverfuse.retrieval import shortlist
from coverfuse.runtime.store import Store


@pytest.mark.parametrize("on_disk", [False, True])
def test_threads_share_a_pipeline_and_get_what_rank_gives(tmp_path, on_disk):
    tracks, queries = make_tracks(12, 2), make_tracks(12)[2::3].reset_index(drop=True)
    coverfuse.index(tracks, output=tmp_path)
    pipeline = Pipeline()
    catalogue = pipeline.open(tmp_path if on_disk else tracks)
    expected, limits = coverfuse.rank(tracks, queries=queries, top=5), threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        runs = pd.concat(pool.map(lambda row: pipeline.rank(catalogue, queries[row : row + 1], top=5), queries.index))
    pd.testing.assert_frame_equal(runs.reset_index(drop=True), expected, atol=0.01)
    assert threadpool_info() == limits
    assert coverfuse.evaluate(pipeline.rank(catalogue), tracks)["map"][0] == 1


def test_the_stages_make_the_table_that_score_returns(tracks):
    pipeline = Pipeline(Config(modalities="phonemes"), "untrained")
    catalogue = pipeline.extract(tracks)
    (table,) = pipeline.score(catalogue, pipeline.shortlist(catalogue, np.arange(len(catalogue))))
    table[["query", "candidate"]] = catalogue.ids.to_numpy()[table[["query", "candidate"]]]
    expected = coverfuse.score(tracks, modalities="phonemes")
    assert pair_scores(table, "phonemes@summary").tolist() == pair_scores(expected, "phonemes@summary").tolist()


def test_a_config_is_frozen_and_checked():
    with pytest.raises(FrozenInstanceError):
        Config().jobs = 3
    with pytest.raises(InputError, match=r"not a coverfuse\.Modality"):
        Config(modalities="json:loads")
    with pytest.raises(InputError, match="'nowhere:Thing' cannot be imported"):
        Config(modalities="nowhere:Thing")


@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from([0, 1, 2, 3, 4_999_999]))), st.integers(1, 5))
def test_pairs_behave_as_a_set_of_tuples(listed, size):
    pairs = Pairs(*np.array(listed, int).reshape(-1, 2).T)
    batches = [list(zip(b.queries, b.candidates, strict=True)) for b in Pairs.union([pairs, pairs]).batches(size)]
    assert [pair for batch in batches for pair in batch] == sorted({(q, c) for q, c in listed if q != c})
    assert sum(len({q for q, _ in batch}) for batch in batches) == len({q for q, c in listed if q != c})
    assert pairs.has_repeats() == (len(set(listed)) < len(listed))


def test_files_and_waveforms_are_one_thing(songs):
    files = sorted(songs.glob("work[01]/*.flac"))
    samples = [soundfile.read(file, dtype="float32")[0] for file in files]
    stereo = [(44100, (soxr.resample(s, 16000, 44100) * 2**14).astype(np.int16)[:, None].repeat(2, 1)) for s in samples]
    table = pd.DataFrame({"id": range(4), "audio": samples, "audio_rate": 16000})
    sources = (files, [(s, 16000) for s in samples], dict(zip("abcd", stereo, strict=True)), table)
    scores = [pair_scores(coverfuse.rank(source, modalities="audio"), "audio.maxmean") for source in sources]
    assert scores[0].index[0] == ("work0/take0", "work0/take1")
    for other in scores[1:]:
        assert other.to_numpy() == pytest.approx(scores[0].to_numpy(), abs=0.02)
    assert coverfuse.compare((samples[0], 16000), files[1], modalities="audio,phonemes")["verdict"][0] == "cover"
    for bare in (samples[0], table.drop(columns="audio_rate")):
        with pytest.raises(InputError, match=r"give \(samples, rate\)"):
            coverfuse.load_tracks(bare)


def test_scores_may_be_dicts_and_arrays():
    tracks = pd.DataFrame({"id": list("abcd"), "work": list("xxyy")})
    vectors = np.array([[1, 0, 0], [1, 0.2, 0], [0, 1, 0], [0.1, 1, 0.3]])
    matrix = vectors @ vectors.T
    nested = {q: dict(zip("abcd", row, strict=True)) for q, row in zip("abcd", matrix, strict=True)}
    for source in (nested, vectors, dict(zip("abcd", vectors, strict=True))):
        assert coverfuse.rerank(source, tracks=tracks, top=1)["candidate"].tolist() == list("badc")
    assert coverfuse.rank(tracks, scores={"m": -matrix}, distance="m", top=1)["candidate"].tolist() == list("badc")
    results = coverfuse.evaluate({"one": nested, "two": nested}, qrels={"a": {"b": 0, "d": 1}})
    assert results["map"].tolist() == [0.5, 0.5]


PLUGIN = """
import numpy as np, coverfuse

class Years(coverfuse.Scorer):
    features = (coverfuse.Feature("near"),)
    def __init__(self, years):
        self.years, self.present = years, ~np.isnan(years)
    def score(self, queries, candidates):
        return -abs(self.years[queries] - self.years[candidates])[:, None]
    def search(self, queries):
        return -abs(self.years[queries, None] - self.years)

class Year(coverfuse.Modality):
    name, columns = "year", ("year",)
    def scorers(self, collection):
        return [Years(collection.tracks["year"].to_numpy(float))]
"""


def test_an_installed_modality_is_a_name_and_searches_an_index(tmp_path, monkeypatch):
    (tmp_path / "years_plugin.py").write_text(PLUGIN)
    (tmp_path / "years-1.dist-info").mkdir()
    (tmp_path / "years-1.dist-info/METADATA").write_text("Name: years\nVersion: 1\n")
    (tmp_path / "years-1.dist-info/entry_points.txt").write_text("[coverfuse.modalities]\nyear = years_plugin:Year\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(shortlist, "SEARCHED_IN_FULL", 50)
    coverfuse.index(pd.DataFrame({"id": range(300), "year": range(300)}), modalities="year", output=tmp_path / "index")
    query = pd.DataFrame({"id": ["q"], "year": 250.2, "title": "x"})
    assert set(coverfuse.rank(tmp_path / "index", queries=query, top=2)["candidate"]) == {"250", "251"}


@pytest.fixture
def cache_without_tokenizer(tmp_path, monkeypatch):
    """A Hugging Face cache with the sentence model's weights and configuration alone."""
    whole = hub.locate(hub.SENTENCE_MODEL)
    folder = tmp_path / "hub" / whole.relative_to(whole.parents[2])
    folder.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (folder / name).symlink_to((whole / name).resolve())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    hub._download.cache_clear()
    yield folder, whole
    hub._download.cache_clear()


def test_an_incomplete_model_is_completed_or_refused(cache_without_tokenizer, monkeypatch):
    folder, whole = cache_without_tokenizer
    with pytest.raises(InputError, match="lacks its tokenizer"):
        hub.locate(str(folder))
    with monkeypatch.context() as offline:
        offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match=r"incomplete|cannot be downloaded"):
            hub.locate(hub.SENTENCE_MODEL)
    assert hub.locate(hub.SENTENCE_MODEL) == folder
    assert find_model(folder, Store()).digest == find_model(whole, Store()).digest


def test_a_digest_covers_the_tokenizer_and_only_one_copy_of_the_weights(tmp_path):
    for name, text in {"config.json": '{"vocab_size": 2}', "vocab.txt": "a\nb", "model.safetensors": "w"}.items():
        (tmp_path / name).write_text(text)
    digest = find_model(tmp_path, Store()).digest
    shutil.copy(tmp_path / "model.safetensors", tmp_path / "model.fp32-00001-of-00002.safetensors")
    assert find_model(tmp_path, Store()).digest == digest
    (tmp_path / "vocab.txt").write_text("b\na")
    assert find_model(tmp_path, Store()).digest != digest
    (tmp_path / "model.safetensors").rename(tmp_path / "model-00001-of-00002.safetensors")
    with pytest.raises(InputError, match="lacks its PyTorch weights"):
        find_model(tmp_path, Store())


def test_lightgbm_keeps_to_one_thread_on_macos(monkeypatch):
    import ctypes

    library, threads = lambdamart._import_lightgbm().basic._LIB, ctypes.c_int()
    monkeypatch.setattr(sys, "platform", "darwin")
    lambdamart._import_lightgbm()
    library.LGBM_GetMaxThreads(ctypes.byref(threads))
    library.LGBM_SetMaxThreads(-1)
    assert threads.value == 1
