"""Reading and writing a model in any format."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.models.checks import check_model
from kmdr_service.formats.models.kmdr import kmdr_pieces, read_kmdr
from kmdr_service.formats.models.libsvm import is_libsvm_model, libsvm_lines, read_libsvm_model
from kmdr_service.model.model import Model

ModelFormat = Literal["kmdr", "libsvm", "onnx"]


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write our own format. The file appears whole or not at all."""
    export_model(model, "kmdr", path)


def export_model(model: Model, format: ModelFormat, path: str | os.PathLike[str]) -> None:
    """Write `model`, or raise InvalidInput, with the way round, if the format cannot hold it."""
    check_model(model)
    if format == "kmdr":
        _write_whole(Path(path), kmdr_pieces(model))
    elif format == "libsvm":
        _write_whole(Path(path), libsvm_lines(model))
    elif format == "onnx":
        from kmdr_service.formats.models.onnx import onnx_bytes  # onnx is slow to import

        _write_whole(Path(path), [onnx_bytes(model)])
    else:
        raise InvalidInput(f"format: {format!r} is none of kmdr, libsvm and onnx")


def read_model(path: str | os.PathLike[str], name: str | None = None) -> Model:
    """Read our own format or a LIBSVM model file. Nothing in the file is trusted, and nothing is unpickled.

    A refusal calls the file `name`, by default its own.
    """
    name = name or Path(path).name
    with open(path, "rb") as file:
        start = file.read(32)
        file.seek(0)
        is_libsvm = is_libsvm_model(start)
        if not is_libsvm and start[8:9] != b"{":
            raise InvalidInput(
                f"{name} is neither a KMDR model file nor a LIBSVM model file, which starts with svm_type"
            )
        try:
            model = read_libsvm_model(file) if is_libsvm else read_kmdr(Path(path), int.from_bytes(start[:8], "little"))
            check_model(model)
        except InvalidInput as error:
            raise type(error)(f"cannot use {name} as a {'LIBSVM ' if is_libsvm else ''}model file: {error}") from None
    return model


def _write_whole(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # name the file that was asked for
    finally:
        partial.unlink(missing_ok=True)
