"""Every CUDA kernel compiles with NVRTC, for Hopper and for older GPUs. This needs no GPU."""

from pathlib import Path

import pytest

from kmdr_service.backends.cuda import sources

nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")

EVERY_KIND = [{"KIND": kind, "PRECISE": precise} for kind in range(4) for precise in (0, 1)]
EITHER_PRECISION = [{"PRECISE": 0}, {"PRECISE": 1}]
VARIANTS = {
    "load.cu": EVERY_KIND,
    "tiles.cu": EVERY_KIND,
    "split.cu": EVERY_KIND[3:6],
    "narrow_sums.cu": [{"KIND": steps % 4, "STEPS": steps, "STRIPS": 4 if steps <= 4 else 2} for steps in range(1, 9)],
    "smo.cu": [
        {"PRECISE": precise, "UNIT_DIAGONAL": unit, "EACH": 4 + 4 * unit, "MOST_THREADS": 512}
        for precise in (0, 1)
        for unit in (0, 1)
    ],
    "weigh.cu": EITHER_PRECISION,
    "join.cu": EITHER_PRECISION,
    "ranking.cu": [{}],
}


def compile_for(architecture, file, macros):
    program = nvrtc.createProgram(sources.source(file), file, [], [])
    try:
        nvrtc.compileProgram(program, (*sources.options(**macros), f"-arch=sm_{architecture}"))
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


def test_every_file_is_listed():
    assert {path.name for path in Path(sources.__file__).parent.glob("*.cu")} == set(VARIANTS)


@pytest.mark.parametrize("file", VARIANTS)
def test_compiles_for_hopper(file):
    assert all(compile_for(90, file, macros).startswith(b"\x7fELF") for macros in VARIANTS[file])


@pytest.mark.parametrize("architecture", [75, 80])
@pytest.mark.parametrize("file", VARIANTS)
def test_compiles_for_older_gpus(file, architecture):
    assert compile_for(architecture, file, VARIANTS[file][0]).startswith(b"\x7fELF")
