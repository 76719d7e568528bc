"""A folder for CuPy's compiled kernels, without which it cannot even be imported."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def cupy_cache() -> Path:
    ensure_cupy_cache()
    folder = Path(os.environ.get("CUPY_CACHE_DIR") or Path.home() / ".cupy" / "kernel_cache")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def ensure_cupy_cache() -> None:
    """Where the home folder cannot be written, kernels are kept only for as long as this process runs."""
    if os.environ.get("CUPY_CACHE_DIR"):
        return
    try:
        usual = Path.home() / ".cupy" / "kernel_cache"
        usual.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=usual).close()
    except (OSError, RuntimeError):  # the second: there is no home
        os.environ["CUPY_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="kmdr-kernels-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
