"""The compiled variants of the CUDA sources, listed so that they can be made before a job waits for them."""

import functools
from collections.abc import Iterable
from typing import get_args

from cupy_backends.cuda.libs import nvrtc

from kmdr_service.backends.cuda.compiler import cached_cubin
from kmdr_service.backends.kernels import EXPONENTIAL, LINEAR, POLY, RADIAL, RBF, SIGMOID, SLOPE
from kmdr_service.backends.qp import SECOND_ORDER, PairSelection
from kmdr_service.backends.sparse.rows import GOLDEN
from kmdr_service.runtime.threads import spread

Variant = tuple[str, dict[str, int]]  # a file of kernels/, and its macros
NARROW_STEPS = 8  # the widest rows that a warp can keep in registers
HOPPER = "90a"


def hopper_shape(steps: int) -> dict[str, int]:
    """For hopper_sums.cu: as many queries as the registers hold, since every block reads all the vectors."""
    fragments, tile = (4, 512) if steps == 1 else (2, 256) if steps <= 4 else (1, 128)
    return {"FRAGMENTS": fragments, "TILE": tile}


def for_rows(architecture: str, kind: int, steps: int, precise: bool) -> list[Variant]:
    """What an ordinary fit and its predictions load, for dense rows of so many steps of 16 features."""
    own = {"PRECISE": precise, "KIND": kind}
    found: list[Variant] = [("tiles.cu", own), ("ranking.cu", {})]
    if not precise and steps <= NARROW_STEPS:
        file, shape = ("hopper_sums.cu", hopper_shape(steps)) if architecture == HOPPER else ("narrow_sums.cu", {})
        found.append((file, {"KIND": kind, "STEPS": steps} | shape))
    elif not precise and architecture == HOPPER:
        found.append(("hopper_tiles.cu", own))
    found += _smo(kind, precise, SECOND_ORDER)
    found += [(file, {"PRECISE": precise}) for file in ("join.cu", "weigh.cu")]
    return [*found, ("split.cu", own), ("load.cu", own), ("voting.cu", {})]


def every_variant(architecture: str) -> list[Variant]:
    """The commonest first."""
    found: list[Variant] = []
    for kind in (RBF, LINEAR, EXPONENTIAL, POLY, SIGMOID, SLOPE):
        for steps in range(1, NARROW_STEPS + 2):
            found += for_rows(architecture, kind, steps, False)
        found += [*for_rows(architecture, kind, 1, True), ("cells.cu", {})]
        found += [("sparse.cu", {"PRECISE": precise, "KIND": kind, "GOLDEN": GOLDEN}) for precise in (False, True)]
    for selection in range(len(get_args(PairSelection))):
        found += [it for kind in (RBF, LINEAR) for precise in (False, True) for it in _smo(kind, precise, selection)]
    found += [(file, macros | {"TWO_SUMS": True}) for file, macros in _smo(RBF, False, SECOND_ORDER)]
    return list({repr(variant): variant for variant in found}.values())


def _smo(kind: int, precise: bool, selection: int) -> list[Variant]:
    macros = {"PRECISE": precise, "UNIT_DIAGONAL": kind in RADIAL, "SELECTION": selection}
    return [("smo.cu", macros | {"EACH": each}) for each in (4, 8)]


def compile_variants(architecture: str, variants: Iterable[Variant]) -> None:
    """Into the cache on disk, on all threads. Needs no GPU."""
    nvrtc.getVersion()  # loads it here: a thread that finds it half loaded fails for want of its built-ins
    waiting = iter(listed := list(variants))

    def work(*_: int) -> None:
        for file, macros in waiting:
            cached_cubin(file, architecture, macros)

    spread(work, len(listed), 1e9)


@functools.cache
def compile_for_rows(architecture: str, kind: int, steps: int) -> None:
    """A first fit then waits for the slowest of its files, and not for each in turn."""
    compile_variants(architecture, for_rows(architecture, kind, steps, False))
