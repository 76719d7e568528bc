"""Compiling ahead: what a server rehearses, the list of CUDA variants, and the process that fills the caches."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kmdr_service import KMDRClassifier
from kmdr_service.backends import get_backend, has_gpu
from kmdr_service.cluster import precompile
from tests.support import oracle
from tests.support.processes import ROOT, clean_environment, wait_until

FIRST_JOB = """
import sys, numba, numpy as np
from kmdr_service.cluster import rehearsal
def loaded():
    found = (it for name, module in list(sys.modules.items()) if "kmdr" in name for it in vars(module).values())
    return {(it.__name__, kinds) for it in found if numba.extending.is_jitted(it) for kinds in it.signatures}
rehearsal.rehearse("cpu")
before = loaded()
rehearsal._fit("cpu", 2500, 10, 2, np.float32, n_subsamples=2)
rehearsal._fit("cpu", 2500, 10, 2, np.float64, refine=True)
print(*sorted(name for name, _ in loaded() - before), end="")
"""


def test_after_the_rehearsal_an_ordinary_job_loads_no_more_code():
    done = subprocess.run([sys.executable, "-c", FIRST_JOB], cwd=ROOT, env=clean_environment(), capture_output=True)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr


def compilers():
    return [it for it in psutil.Process().children() if it.is_running() and precompile.__name__ in it.cmdline()]


def test_one_process_fills_a_cache_once_and_ends_with_its_server(monkeypatch, tmp_path):
    monkeypatch.setattr(precompile.jit, "cache_folder", lambda: tmp_path)
    backend, others = get_backend("cpu"), compilers()
    with precompile.precompiling(backend), precompile.precompiling(backend):
        [child] = wait_until(lambda: set(compilers()).difference(others))
        assert child.nice() == 19
    assert not child.is_running()

    monkeypatch.setattr("kmdr_service.cluster.rehearsal.rehearse_everything_on_the_cpu", lambda: None)
    precompile.precompile("cpu")
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("the cache is full"))
    with precompile.precompiling(backend):
        pass


def test_every_cuda_file_has_variants_and_they_go_to_the_cache(monkeypatch, tmp_path):
    variants = pytest.importorskip("kmdr_service.backends.cuda.variants")
    listed = {file for architecture in ("80", "90a") for file, _ in variants.every_variant(architecture)}
    assert listed == {path.name for path in Path(variants.__file__).parent.glob("kernels/*.cu")}
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    variants.compile_variants("80", [it for it in variants.every_variant("80") if it[0] == "weigh.cu"])
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.cubin")] == [b"\x7fELF"] * 2


@pytest.mark.filterwarnings("ignore")
def test_fits_on_a_gpu_ask_only_for_listed_variants(monkeypatch):
    if not has_gpu():
        pytest.skip("no GPU")
    from kmdr_service.backends.cuda import compiler, launch, variants

    asked, cached_cubin = [], compiler.cached_cubin
    monkeypatch.setattr(compiler, "cached_cubin", lambda *given: asked.append(given[::2]) or cached_cubin(*given))
    launch.kernels.cache_clear()
    for features, params in [(5, {}), (70, {"probability": True}), (200, {"refine": True}), (5, {"gamma": 1e4})]:
        X, y = oracle.noisy_classes(9000, features)
        KMDRClassifier(device="cuda", **params).fit(X, y + (X[:, 1] > 1)).predict(X)
    listed = variants.every_variant(launch.architecture())
    assert asked and not [variant for variant in asked if variant not in listed]
