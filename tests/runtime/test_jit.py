"""The compiled code's cache, and importing the package where it or the system is not as on a developer's machine."""

import errno
import os
import subprocess
import sys

import numba.core.caching
import pytest

from kmdr_service.data import moments
from kmdr_service.runtime import jit
from tests.support.processes import ROOT


def double(x):
    return 2 * x


def test_cached_machine_code_is_named_after_its_source():
    """Or else an upgrade would load code, and class names, from the release before."""
    assert jit._source_digest(moments.__name__) in moments._measure._cache._impl.filename_base
    assert moments._measure.py_func.__qualname__ == "_measure"


@pytest.mark.parametrize("changed", ["backends.cpu.smo", "backends.cpu.simd", "backends.kernels", "runtime.jit"])
def test_a_change_in_any_imported_module_changes_the_name(monkeypatch, changed):
    module, read = "kmdr_service.backends.cpu.smo", jit._read_module
    before = jit._source_digest(module)
    monkeypatch.setattr(jit, "_read_module", lambda it: (read(it)[0] + "#" * it.endswith(changed), read(it)[1]))
    assert jit._source_digest.__wrapped__(module) != before


def test_code_runs_where_no_folder_can_be_written(monkeypatch):
    def refuse(_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    assert jit.compiled(double)(2) == 4


def test_a_cut_off_cache_is_written_again(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    jit.compiled(double)(2)
    for path in sorted(tmp_path.rglob("*.nb?")):
        path.write_bytes(path.read_bytes()[:100])
        assert jit.compiled(double)(2) == 4
    again = jit.compiled(double)
    assert again(2) == 4 and again.stats.cache_hits


def test_the_estimators_and_commands_import_without_what_windows_lacks():
    program = """
import os, sys, importlib, concurrent.futures.thread, distributed, numba, pandas, sklearn.svm
del os.register_at_fork, os.fork
sys.modules.update(fcntl=None, resource=None)
from kmdr_service import *
from kmdr_service.cli import COMMANDS
import kmdr_service.service.check
for name in COMMANDS:
    importlib.import_module(f"kmdr_service.cli.commands.{name}")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert not done.returncode, done.stderr


def test_cupy_is_imported_though_home_cannot_be_written(tmp_path):
    pytest.importorskip("cupy")
    (tmp_path / "file").touch()
    environment = os.environ | {"HOME": str(tmp_path / "file"), "CUPY_CACHE_DIR": ""}
    program = "from kmdr_service.backends import get_backend; get_backend('auto'); import cupy"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
