"""Simulations of GPUs, ARM, macOS and Windows. They check what we ask of a platform, not what it then does."""

import os
import subprocess
import sys
import threading
import traceback
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import cli
from test_phonemes import tiny_phoneme_model
from torch.overrides import TorchFunctionMode
from whisper.model import ModelDimensions

import coverfuse
from coverfuse.features import resources
from coverfuse.features.audio import modality as audio_modality
from coverfuse.features.audio.xcover import new_model
from coverfuse.features.melody import modality as melody_modality
from coverfuse.features.speech import recogniser, requests
from coverfuse.models import devices, hub, sentences
from coverfuse.models.byte_products import byte_products, has_fast_bytes
from coverfuse.models.folders import save_weights, write_card
from coverfuse.models.whisper.network import Whisper
from coverfuse.models.whisper.packing import fastest_packer
from coverfuse.models.xcover import Design
from coverfuse.runtime.store import Store
from coverfuse.runtime.workers import Threads, tasks_on_a_gpu
from coverfuse.synthetic.performance import perform
from coverfuse.synthetic.songbook import SONGS

TINY = "openai/whisper-tiny"
CPU, MPS = torch.device("cpu"), torch.device("mps")
GB = 10**9


@pytest.fixture
def song():
    return perform(SONGS[0], 1)[: 10 * 16000], 16000


@pytest.mark.parametrize(("device", "is_shared"), [("mps", False), ("cuda:0", False), ("cpu", True)])
def test_one_thread_at_a_time_uses_an_accelerator(device, is_shared):
    entered = threading.Event()

    def enter():
        with devices.exclusive(torch.device(device)):
            entered.set()

    other = threading.Thread(target=enter)
    with devices.exclusive(torch.device(device)), devices.exclusive(torch.device(device)):
        other.start()
        assert entered.wait(30 if is_shared else 0.2) == is_shared
    assert entered.wait(30)


class AcceleratorRules(TorchFunctionMode):
    """Notes each torch call that is made without the accelerator's lock, or that gives float64, which MPS lacks."""

    # These work on tensors that are on the CPU whatever the device is, or that have not been moved to it yet.
    ON_THE_HOST = frozenset({"fingerprint", "byte_products", "load_head", "<module>"})
    # These too, except where they move a network to the device.
    BUILDERS = frozenset({"load_encoder", "CtcRecogniser.__init__"})

    def __init__(self):
        super().__init__()
        self.guarded, self.faults = set(), set()

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        name = function.__name__
        if name in ("__get__", "device", "_set_grad_enabled") or name.startswith("_parse"):
            return result
        frames = traceback.walk_stack(sys._getframe())
        callers = [f.f_code.co_qualname for f, _ in frames if f.f_globals.get("__name__", "").startswith("coverfuse.")]
        if not callers or self.ON_THE_HOST.intersection(callers):
            return result
        if devices._ACCELERATOR_LOCK._is_owned():
            self.guarded.add(callers[0])
            if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
                self.faults.add(f"{callers[0]} makes float64 by {name}")
        elif not self.is_on_the_host(name, callers):
            self.faults.add(f"{callers[0]} calls {name} without the lock")
        return result

    def is_on_the_host(self, name, callers):
        if self.BUILDERS.intersection(callers):
            return name != "to" or "from_pretrained" in [frame.name for frame in traceback.extract_stack()]
        return (callers[0], name) == ("chunk_inputs", "from_numpy")


def test_every_network_holds_the_lock_and_avoids_float64(song, tmp_path, monkeypatch):
    """The CPU stands in for the accelerator, and the workers' tasks run on this thread, where they are watched."""
    (tmp_path / "xcover").mkdir()
    whisper = resources.find_model(TINY, Store())
    design = Design("both", width=4)
    save_weights(new_model(design, whisper.path, "cpu"), tmp_path / "xcover")
    write_card(
        tmp_path / "xcover", "xcover", design=asdict(design), whisper=TINY, whisper_digest=whisper.weights_digest
    )
    ctc = tiny_phoneme_model(tmp_path / "ctc")
    tracks = pd.DataFrame({"id": ["a"], "audio": [song], "title": "Twinkle"})

    monkeypatch.setattr(devices, "_is_accelerator", lambda device: True)
    monkeypatch.setattr(Threads, "map", lambda self, work, items, *_, **__: map(work, items))
    loaders = audio_modality._load_network, melody_modality._network
    for loader in (requests._whisper_recogniser, sentences.shared_sentence_model, *loaders):
        loader.cache_clear()
    with AcceleratorRules() as rules:
        coverfuse.extract(tracks, models=tmp_path / "xcover", recogniser=ctc, device="cpu", store=tmp_path / "store")
        requests._whisper_recogniser.cache_clear()
        without_head = recogniser.WhisperRecogniser(whisper.path, None, "cpu")
        without_head.taps(song[0])
        without_head.states_for([song[0]])
        cross_encoder = sentences.load_cross_encoder(hub.locate(hub.SENTENCE_MODEL), "cpu")
        sentences.pair_logits(cross_encoder, ["a song"], ["another"])
    assert rules.faults == set()
    networks = "Whisper.encode _generate PhoneHead.forward KeyConv.forward CtcRecogniser.forward XCover.forward"
    assert rules.guarded >= {*networks.split(), "MelodyEncoder.forward", "embed_texts", "pair_logits"}


def whisper_of_size(width, heads, layers):
    whisper = object.__new__(Whisper)
    whisper.dims = ModelDimensions(80, 1500, width, heads, layers, 51865, 448, width, heads, layers)
    whisper.dtype = torch.float16
    return whisper


def test_batches_follow_the_size_of_the_model_and_of_the_device(monkeypatch):
    base, large = whisper_of_size(512, 8, 6), whisper_of_size(1280, 20, 32)

    def sizes(whisper, memory):
        monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: memory)
        return np.array(recogniser.batch_sizes(whisper, MPS))

    assert sizes(base, 80 * GB).tolist() == [32, 128]
    assert (sizes(base, 5 * GB) < sizes(base, 80 * GB)).all()
    assert (sizes(large, 16 * GB) < sizes(base, 16 * GB)).all()
    assert sizes(large, GB).tolist() == [1, 1]
    assert recogniser.batch_sizes(large, CPU) == (1, 64)


def test_the_estimate_of_a_windows_memory_is_not_too_low(song):
    whisper = Whisper(hub.locate(TINY), CPU, torch.float32)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        whisper.encode([song[0]])
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    peak = np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()
    assert whisper.encoding_bytes() / 10 < peak < whisper.encoding_bytes()


def test_the_size_of_a_batch_does_not_change_what_is_recognised():
    """On a CPU windows are encoded one at a time, so nothing else runs the batches that a GPU gets."""
    model = recogniser.WhisperRecogniser(hub.locate(hub.WHISPER), hub.BUNDLED / "phones-base", "cpu", torch.float32)
    medley = np.concatenate([perform(song, 1) for song in SONGS[:4]])[: 52 * 16000]
    alone = model.listen(medley, words=True)
    model.encoding_batch = 32
    together = model.listen(medley, words=True)
    assert list(together.pending) == list(alone.pending) == [(0, 19), (17, 36), (34, 52)]
    assert together.phones["numbers"].tolist() == alone.phones["numbers"].tolist()
    for span, window in alone.pending.items():
        torch.testing.assert_close(together.pending[span].states, window.states, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(("gpu", "weights", "tasks"), [(80, 0.8, 8), (16, 0.8, 6), (24, 3.6, 2), (4, 3.6, 1)])
def test_tasks_share_a_gpu_as_far_as_their_weights_fit(gpu, weights, tasks):
    assert tasks_on_a_gpu(gpu * GB, int(weights * GB)) == tasks


@pytest.mark.parametrize("instruction_set", ["DEFAULT", "SVE256"])
def test_arm_gets_no_x86_kernels_though_torch_names_its_engine_x86(instruction_set, monkeypatch):
    monkeypatch.setattr(torch.backends, "quantized", SimpleNamespace(engine="x86"))
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instruction_set)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    assert fastest_packer(CPU) is None
    assert not has_fast_bytes(worth_importing=True)


def test_a_torch_without_onednn_or_quantised_operators_computes_in_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(torch.ops, "quantized", SimpleNamespace())
    assert fastest_packer(CPU) is None
    assert devices.inference_dtype(CPU) == torch.float32


def test_products_of_bytes_are_exact_either_way():
    rows, columns = np.random.default_rng(0).integers(-127, 128, (2, 33, 288), np.int8)
    expected = rows.astype(np.int64) @ columns.astype(np.int64).T
    for fast in {False, has_fast_bytes(worth_importing=True)}:
        assert (byte_products(rows, columns, fast=fast) == expected).all()


ON_MACOS = """
import ctypes, sys, types
from coverfuse.models import lambdamart
lambdamart.sys = types.SimpleNamespace(platform="darwin")
order = []
sys.addaudithook(lambda event, arguments: event == "import" and order.append(arguments[0]))
threads = ctypes.c_int()
lambdamart._import_lightgbm().basic._LIB.LGBM_GetMaxThreads(ctypes.byref(threads))
print(*[name for name in order if name in ("torch", "lightgbm")][:2], threads.value)
"""


def test_on_macos_torch_is_loaded_before_lightgbm_which_keeps_to_one_thread():
    result = subprocess.run([sys.executable, "-c", ON_MACOS], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["torch", "lightgbm", "1"]


@pytest.mark.filterwarnings("ignore:.*symlinks")
def test_a_model_is_downloaded_and_found_again_without_symlinks(tmp_path, monkeypatch):
    """Windows allows them only to administrators and in developer mode."""

    def refuse(*_, **__):
        raise OSError("a required privilege is not held by the client")

    expected = resources.find_model(TINY, Store()).digest
    monkeypatch.setattr(os, "symlink", refuse)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    download = hub._download.__wrapped__
    folder = download(TINY)
    assert folder.is_relative_to(tmp_path)
    assert not any(file.is_symlink() for file in folder.iterdir())
    assert resources.find_model(folder, Store()).digest == expected
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert download(TINY) == folder


def test_git_on_windows_leaves_the_bundled_models_as_they_are():
    checkout = Path(__file__).parents[1]
    if not (checkout / ".git").exists():
        pytest.skip("this is not a git checkout")
    file = "models/bundled/nulls/model.json"
    as_on_windows = ["git", "-c", "core.autocrlf=true", "cat-file", "--filters", f"HEAD:{file}"]
    written = subprocess.run(as_on_windows, cwd=checkout, capture_output=True, check=True).stdout
    assert written.endswith(b"}\n")


def test_output_that_is_redirected_on_windows_keeps_every_script(tmp_path):
    """There, Python writes to a pipe or a file in the locale's code page."""
    table = pd.DataFrame({"id": ["歌", "ගී"], "phonemes": "r o r o j o r b o t"})
    table.to_csv(tmp_path / "tracks.csv", index=False)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = cli("rank", tmp_path / "tracks.csv", "--json", env=environment, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    assert "歌" in result.stdout
