"""A real Ray cluster of two nodes on loopback."""

import socket

import numpy as np
import pandas as pd
import pytest
import soundfile

import coverfuse
from coverfuse.features.scorers import Cosine
from coverfuse.runtime import workers
from coverfuse.runtime.store import Store


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray on loopback
    monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or a busy machine starves the workers
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def test_a_cluster_that_loses_a_worker_gives_the_local_result(cluster, songs, tmp_path, monkeypatch):
    import psutil  # Ray brings it

    class Spectrum(coverfuse.Modality):
        name, columns = "spectrum", ("audio",)

        def requests(self, collection):
            def extract(recording):
                return {"bins": np.abs(np.fft.rfft(recording.samples[:160_000].reshape(-1, 64))).mean(0)}

            return [coverfuse.Request("spectrum", 1, collection.has("audio"), extract)]

        def scorers(self, collection):
            return [Cosine(coverfuse.Feature("cosine"), collection.parts("spectrum", "bins"))]

    tracks = pd.concat([coverfuse.load_tracks(songs), pd.DataFrame({"id": ["bad"], "audio": __file__})])
    options, stored, killed, put = {"modalities": ["audio", "melody", "phonemes", Spectrum()]}, [], [], Store.put

    def kill_halfway(store, kind, key, arrays):
        stored.append(kind.startswith("phones-"))
        if sum(stored) == 4 and not killed:
            raylet = psutil.Process(cluster.list_all_nodes()[1].all_processes["raylet"][0].process.pid)
            killed.extend(child for child in raylet.children() if child.cmdline()[0].startswith("ray::"))
            for worker in (child for child in killed if "Agent" not in child.cmdline()[0]):
                worker.kill()
        put(store, kind, key, arrays)

    with pytest.warns(coverfuse.SkippedFileWarning, match="test_cluster.py"):
        local = coverfuse.rank(tracks, **options)
    monkeypatch.setattr(Store, "put", kill_halfway)
    monkeypatch.setattr("coverfuse.runtime.workers.Threads.map", None)  # nothing may run here
    with pytest.warns(coverfuse.SkippedFileWarning, match="test_cluster.py"):
        spread = coverfuse.rank(tracks, ray=cluster.address, store=tmp_path, **options)
    assert killed
    assert spread["spectrum.cosine"].notna().all()
    assert spread[["query", "candidate"]].equals(local[["query", "candidate"]])
    np.testing.assert_allclose(spread.filter(like="."), local.filter(like="."), atol=0.01)


def test_only_networks_ask_for_a_gpu_and_share_it(cluster, songs, tmp_path, monkeypatch):
    """The GPU is one that Ray is told of. Nothing runs on it."""
    import ray

    cluster.add_node(num_cpus=1, num_gpus=1, node_ip_address="127.0.0.1", object_store_memory=200 << 20)

    def note(recording):
        share = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
        return {"seen": np.array([share, "samples" in vars(recording)], float)}

    class Probe(coverfuse.Modality):
        name, columns, seen = "probe", ("audio",), {}

        def requests(self, collection):
            rows = collection.has("audio")
            return [coverfuse.Request("plain", 1, rows, note, network=False), coverfuse.Request("net", 1, rows, note)]

        def represent(self, collection):
            self.seen |= {name: collection.parts(name, "seen")[0].tolist() for name in ("plain", "net")}
            return {}

        def scorers(self, collection):
            return []

    options = {"ray": cluster.address, "store": tmp_path / "store"}
    coverfuse.extract(songs / "work0", modalities=Probe(), **options)
    assert Probe.seen == {"plain": [0, 0], "net": [1 / 8, 1]}  # the audio came decoded
    coverfuse.index(sorted(songs.glob("*/take0.flac")), output=tmp_path / "index", modalities="audio", **options)
    played = np.tile(soundfile.read(songs / "work2/take1.flac")[0], 2), 16000
    assert coverfuse.scan(tmp_path / "index", queries=played, **options)["candidate"].tolist() == ["work2/take0"]

    # At a hundredth of the real sizes: half of a GPU of 8 GB holds two processes that each have 1.2 GB of weights.
    class LargeProbe(Probe):
        def models(self, collection):
            return {"network": collection.find_model(tmp_path / "large.pt")}

    (tmp_path / "large.pt").write_bytes(bytes(12_000_000))
    monkeypatch.setattr(workers, "_GPU_TASK_OVERHEAD", 5_000_000)
    monkeypatch.setattr(workers, "_gpu_memory", lambda: 80_000_000)
    coverfuse.extract(songs / "work1", modalities=LargeProbe(), **options)
    assert Probe.seen == {"plain": [0, 0], "net": [1 / 2, 1]}


def test_a_cluster_that_is_not_there_is_refused_at_once(tracks):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(coverfuse.InputError, match="no Ray cluster answers"):
            coverfuse.rank(tracks, ray=f"127.0.0.1:{closed.getsockname()[1]}")
