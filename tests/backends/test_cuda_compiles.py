"""Every CUDA kernel compiles with NVRTC, for Hopper and for older GPUs. This needs no GPU."""

from pathlib import Path

import pytest

from kmdr_service.backends.kernels import SLOPE

compiler = pytest.importorskip("kmdr_service.backends.cuda.compiler")

EVERY_KIND = [{"KIND": kind, "PRECISE": precise} for kind in range(SLOPE + 1) for precise in (0, 1)]
EITHER_PRECISION = [{"PRECISE": 0}, {"PRECISE": 1}]
VARIANTS = {
    "load.cu": EVERY_KIND[3:6],
    "tiles.cu": EVERY_KIND[2:],
    "split.cu": EVERY_KIND[3:6],
    "narrow_sums.cu": [{"KIND": steps % 6, "STEPS": steps} for steps in (1, 2, 3, 4, 6)],
    "hopper_sums.cu": [{"KIND": steps % 6, "STEPS": steps, "FRAGMENTS": 1, "TILE": 128} for steps in (1, 4, 8)],
    "hopper_tiles.cu": [{"KIND": kind} for kind in (2, 4)],
    "voting.cu": [{}],
    "smo.cu": [
        {"PRECISE": i % 2, "UNIT_DIAGONAL": i // 2, "EACH": 4 + i // 2 * 4, "SELECTION": i % 3, "TWO_SUMS": i == 1}
        for i in range(4)
    ],
    "sparse.cu": [macros | {"GOLDEN": 0x9E3779B1} for macros in EVERY_KIND[3:6] + EVERY_KIND[8:9]],
    "weigh.cu": EITHER_PRECISION,
    "join.cu": EITHER_PRECISION,
    "ranking.cu": [{}],
    "cells.cu": [{}],
}


def test_every_file_is_listed():
    assert {path.name for path in Path(compiler.__file__).parent.glob("kernels/*.cu")} == set(VARIANTS)


@pytest.mark.parametrize("file", VARIANTS)
def test_compiles_for_hopper(file):
    assert all(compiler.compile_cubin(file, "90a", macros).startswith(b"\x7fELF") for macros in VARIANTS[file])


@pytest.mark.parametrize("architecture", ["75", "80"])
@pytest.mark.parametrize("file", sorted(set(VARIANTS) - {"hopper_sums.cu", "hopper_tiles.cu"}))
def test_compiles_for_older_gpus(file, architecture):
    assert compiler.compile_cubin(file, architecture, VARIANTS[file][0]).startswith(b"\x7fELF")
