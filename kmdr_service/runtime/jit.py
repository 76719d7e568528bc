"""Numba's decorators, with the settings that all compiled CPU code shares and with their types kept."""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from kmdr_service.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_njit = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)
_IMPORT = re.compile(r"^from (kmdr_service[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def compiled(function: Function, **options: bool) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk if a folder can be written."""
    dispatcher, name = _njit(nogil=True, **options)(function), function.__qualname__
    # Numba notices only a new date or size of the function's own file, and fails on a cache that names a class which
    # has moved. It names the cache after the function, so each version of the source gets its own.
    function.__qualname__ = f"{name}.{_source_digest(function.__module__)}"
    with suppress(RuntimeError):  # there is no such folder
        dispatcher._cache = _OptionalCache(function)
    function.__qualname__ = name
    return cast(Function, dispatcher)


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A full disk or a cut-off file costs a compilation, and no more."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(*arguments)


def cache_folder() -> Path | None:
    """Where compiled code of this package is kept, if anywhere."""
    with suppress(RuntimeError):
        return Path(FunctionCache(read_only).cache_path)
    return None


@cache
def package_digest() -> str:
    """Changes with any of the package's sources, with Numba, and with the kind of processor."""
    digest = hashlib.sha256(repr((numba.__version__, cpu_target.target_context.codegen().magic_tuple())).encode())
    for path in sorted((_ROOT / "kmdr_service").rglob("*")):
        if path.suffix in (".py", ".cu", ".cuh"):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


@cache
def _source_digest(module: str) -> str:
    """Of a module and all that it imports from this package, whose functions and constants end up in its code."""
    modules = [module]
    for name in modules:
        modules += sorted(_read_module(name)[1].difference(modules))
    return hashlib.sha256("".join(_read_module(name)[0] for name in modules).encode()).hexdigest()[:12]


@cache
def _read_module(name: str) -> tuple[str, set[str]]:
    """Its source, or nothing if there is no such module, and the names that it imports."""
    path = _ROOT.joinpath(*name.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    source = path.read_text("utf-8") if path.is_file() else ""
    imported = set()
    for home, members in _IMPORT.findall(source):
        is_package = _ROOT.joinpath(*home.split(".")).is_dir()
        imported |= {home, *(f"{home}.{member}" for member in re.findall(r"\w+", members) if is_package)}
    return source, imported


def borrowing(function: Function) -> Function:
    """`compiled`, without allocation or reference counts: in a short loop their atomic operations cost most."""
    return compiled(function, _nrt=False)


def inlined(function: Function) -> Function:
    """For helpers of `compiled` functions."""
    return cast(Function, _njit(forceinline=True)(function))


def routine(function: Function) -> Function:
    """`borrowing`, for callers in compiled code only. An entry from Python would double the time to compile it."""
    return cast(Function, _njit(no_cpython_wrapper=True, _nrt=False)(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


def read_only(array: Array) -> Array:
    """A C-ordered view that cannot be written, so that mapped files and plain arrays share one compilation."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
