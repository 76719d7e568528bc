"""The CUDA sources, ready for NVRTC. Needs no GPU."""

import re
from pathlib import Path

_FOLDER = Path(__file__).parent


def source(name: str) -> str:
    """A file with its headers pasted in, so that CuPy's cache of compiled code sees a change to any of them."""
    text = (_FOLDER / name).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda match: source(match[1]), text, flags=re.MULTILINE)


def options(**macros: int) -> tuple[str, ...]:
    return ("-std=c++17", *(f"-D{name}={int(value)}" for name, value in sorted(macros.items())))
