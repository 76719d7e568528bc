"""Hardware that we lack, mocked at the driver's edge."""

import os
from contextlib import closing

import dask.config
import numpy as np
import pytest
from distributed import Client

from kmdr_service import KMDRClassifier, backends
from kmdr_service.backends import get_backend, has_gpu
from kmdr_service.backends.driver import find_driver
from kmdr_service.cli import main
from kmdr_service.cluster.local import start_local_cluster
from kmdr_service.cluster.mig import mig_instances
from kmdr_service.cluster.start import ClusterHandle
from kmdr_service.errors import DeviceUnavailable
from kmdr_service.service.settings import Settings
from tests.support import oracle
from tests.support.hardware import H100, P100, V100, divide_a_gpu, machine  # noqa: F401

# ruff: noqa: F811 - the fixture
X, Y = oracle.noisy_classes(300, 2)


@pytest.mark.parametrize(
    ("card", "software", "cause"),
    [
        (V100, {"cuda": 12, "cupy": 12}, "compute capability 7.0 and the kernels need 7.5"),
        (P100, {"cuda": 12, "cupy": 0}, "compute capability 6.0"),
        (H100, {"cuda": 12}, "install the 'gpu-cu12' extra in a new environment"),
        (H100, {"cuda": 12, "cupy": 0}, "comes with the 'gpu-cu12' extra"),
        (H100, {"cupy": 0}, "comes with the 'gpu' extra"),
        (H100, {"cuda": 11}, "update it to 525"),
    ],
)
def test_an_unusable_gpu_gives_the_cpu_and_the_cause(machine, capsys, caplog, card, software, cause):
    machine(card, **software)
    with pytest.warns(UserWarning, match=f"not the {card[0]}.*{cause}"):
        report = KMDRClassifier(n_subsamples=2).fit(X, Y).report_
    assert report["device"] == "cpu" and "gpu_unused" in report["warning_codes"]
    assert caplog.text.count(cause) == 1
    assert "gpu_unused" not in KMDRClassifier(n_subsamples=2, device="cpu").fit(X, Y).report_["warning_codes"]
    with pytest.raises(DeviceUnavailable, match=cause):
        get_backend("cuda")
    assert main(["doctor"]) == 1
    printed = capsys.readouterr()
    assert card[0] in printed.out and cause in printed.err


def test_the_command_line_warns_once(machine, tmp_path, capsys, caplog):
    machine(V100, cuda=12, cupy=12)
    np.savez(tmp_path / "rows.npz", X=X, y=Y)
    assert main(["train", str(tmp_path / "rows.npz"), "-o", str(tmp_path / "model.kmdr")]) == 0
    assert (caplog.text + capsys.readouterr().err).count("not the Tesla V100") == 1


def test_a_local_clusters_workers_carry_the_warning(machine):
    machine(V100, cuda=12, cupy=12)
    with closing(ClusterHandle(workers=1, dashboard_port=0)) as cluster:
        cluster.start()
        [worker] = cluster.describe()["workers"]
    assert worker["device"] == "cpu" and "not the Tesla V100" in worker["warning"]


def test_without_a_gpu_there_is_nothing_to_warn_of(machine, capsys):
    machine()
    assert get_backend().device == "cpu" and backends.unused_gpu() is None
    assert main(["doctor"]) == 0
    assert "the driver shows no GPU" in capsys.readouterr().out


@pytest.mark.parametrize(("cuda", "cupy"), [(12, 12), (13, 12), (13, 13)])
def test_the_backend_is_that_of_the_current_device(machine, monkeypatch, cuda, cupy):
    runtime = machine(H100, V100, ("T4", (7, 5)), cuda=cuda, cupy=cupy)
    monkeypatch.setattr(backends, "_backend", lambda gpu: gpu)
    for runtime.current, expected in enumerate([0, None, 2]):
        assert get_backend() == expected


def test_caches_are_kept_for_each_device(monkeypatch):
    launch = pytest.importorskip("kmdr_service.backends.cuda.launch")

    class Device:
        compute_capability = property(lambda _: {7: "90", 8: "75"}[launch.current_device()])

    monkeypatch.setattr(launch.cupy.cuda, "Device", Device)
    for number, architecture in [(7, "90a"), (8, "75"), (7, "90a")]:
        monkeypatch.setattr(launch, "current_device", lambda number=number: number)
        assert launch.architecture() == architecture


def test_a_gpu_for_one_process_is_left_to_the_worker(machine):
    machine(H100)
    assert Settings(device="cuda").own_device == "cuda"
    assert Settings(device="cuda", serving_device="cpu").own_device == "cpu"
    machine(H100, mode=3)
    assert Settings(device="cuda").own_device == Settings(device="auto").own_device == "cpu"
    assert Settings(device="cuda", scheduler="tcp://127.0.0.1:1").own_device == "cuda"


def test_each_mig_instance_gets_a_worker_that_asks_nvml_nothing(monkeypatch):
    divide_a_gpu(monkeypatch, {0: "MIG-a", 3: "MIG-b"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-b")
    assert mig_instances() == ["MIG-b"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    def look():
        return os.environ["CUDA_VISIBLE_DEVICES"], dask.config.get("distributed.diagnostics.nvml")

    with (
        dask.config.set({"distributed.diagnostics.nvml": True}),
        start_local_cluster("cuda", None, 0) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert sorted(client.run(look).values()) == [("MIG-a", False), ("MIG-b", False)]


def test_the_doctor_tries_the_real_device(device, capsys):
    if device == "cpu" and has_gpu():
        pytest.skip("it takes the GPU")
    assert main(["doctor"]) == 0
    assert f"{device} ({get_backend(device).description}), which solved" in capsys.readouterr().out
    if device == "cuda":
        import cupy

        gpu = find_driver().gpus[0]
        assert gpu.name == get_backend(device).description
        assert "".join(map(str, gpu.capability)) == cupy.cuda.Device().compute_capability


def test_a_model_outlives_a_change_of_the_current_device():
    cupy = pytest.importorskip("cupy")
    if not has_gpu() or cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    first = KMDRClassifier(random_state=0, device="cuda").fit(X, Y)
    scores = first.decision_function(X)
    with cupy.cuda.Device(1):
        np.testing.assert_array_equal(first.decision_function(X), scores)
        second = KMDRClassifier(random_state=0, device="cuda").fit(X, Y)
        np.testing.assert_allclose(second.decision_function(X), scores, atol=1e-2)
