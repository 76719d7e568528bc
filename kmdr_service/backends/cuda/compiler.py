"""From the CUDA sources to machine code, with NVRTC. Needs no GPU.

CuPy's own route cannot target Hopper's warp-group instructions, and always flushes subnormals, which SMO's keys use.
"""

import hashlib
import os
import re
import tempfile
from pathlib import Path

from cupy_backends.cuda.libs import nvrtc

from kmdr_service.backends import kernels, qp, rounds, voting
from kmdr_service.runtime.cupy_cache import cupy_cache

_FOLDER = Path(__file__).parent / "kernels"

BLOCK_LIMIT = 4096  # variables of a QP in one thread block; a power of two
MOST_BLOCKS = 512  # thread blocks in a grid that runs over all variables
MATRIX_TILE = 128  # the side of a tile of the kernel matrix
SKETCH = 64  # coordinates to find neighbours in; wider rows are folded onto them with random signs, keeping distances
SETS = 16  # sets of coefficients that share one reading of the kernel matrix
STAGES, STAGE_STEPS = 6, 4  # of wide rows in Hopper's shared memory, and the steps of 16 features in each
BAND = 12  # rows of tiles that are made together, so that both sides stay in the cache

# Every constant that the CUDA code shares with Python.
_DEFINES = {
    **{name: value for module in (qp, rounds, voting) for name, value in vars(module).items() if name.isupper()},
    **{name: value for name, value in vars(kernels).items() if name.isupper() and name != "RADIAL"},
    "RADIAL_KINDS": sum(1 << code for code in kernels.RADIAL),
    "INDEX_MASK": BLOCK_LIMIT - 1,
    "MOST_BLOCKS": MOST_BLOCKS,
    "MATRIX_TILE": MATRIX_TILE,
    "SKETCH": SKETCH,
    "SETS": SETS,
    "STAGES": STAGES,
    "STAGE_STEPS": STAGE_STEPS,
    "BAND": BAND,
}


def source(file: str) -> str:
    """A file with its headers pasted in."""
    text = (_FOLDER / file).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda match: source(match[1]), text, flags=re.MULTILINE)


def compile_cubin(file: str, architecture: str, macros: dict[str, int]) -> bytes:
    """Machine code for one file of kernels/. `macros` are the options that its first comment lists."""
    defines = _DEFINES | {name: int(value) for name, value in macros.items()}
    options = ["-std=c++17", f"-arch=sm_{architecture}", *(f"-D{name}={value}" for name, value in defines.items())]
    program = nvrtc.createProgram(source(file), file, [], [])
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program)) + b"\0"  # CuPy drops the last byte, as if this were a string
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{file} did not compile:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


def cached_cubin(file: str, architecture: str, macros: dict[str, int]) -> Path:
    """The compiled file, kept beside CuPy's own kernels between runs."""
    folder, macros = cupy_cache(), {name: int(value) for name, value in macros.items()}
    identity = repr((source(file), architecture, sorted((_DEFINES | macros).items()), nvrtc.getVersion()))
    path = folder / f"kmdr-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.cubin"
    if not path.exists():
        cubin = compile_cubin(file, architecture, macros)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(cubin)
        os.replace(draft.name, path)
    return path
