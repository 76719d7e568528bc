"""Our own model file: safetensors with a versioned JSON header; docs/migrating.md has its layout."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kmdr_service.arrays import Array, Matrix
from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.models.checks import check_width
from kmdr_service.formats.models.labels import StoredLabels, restore_labels, store_labels
from kmdr_service.model.model import Model, Task
from kmdr_service.preprocessing.preparation import Preparation, StoredStep
from kmdr_service.preprocessing.scaling import Scaling
from kmdr_service.runtime.memory import check_fits_memory
from kmdr_service.version import VERSION

FORMAT_VERSION = 4
MAX_HEADER_BYTES = 64 << 20
_TENSOR_TABLE_BYTES = 4096  # more than the rest of a safetensors header ever takes
_HEADER_KEY = "kmdr"
_CHECKSUM_KEY = "crc32"  # from version 2
_FLOAT_TENSORS = ("dual_coef", "intercept")
_INTEGER_TENSORS = ("class_sizes", "support")
_SPARSE_TENSORS = ("support_starts", "support_columns", "support_values")  # from version 3, for `support_vectors`
_SCALING_TENSORS = {"scaling_offset", "scaling_factor"}
_RUNS_TENSOR = "scaling_runs"  # from version 4
_OPTIONAL_TENSORS = ("sigmoids", "tie_order")
_DECISION_FIELDS = ("positive", "threshold", "predicts_likeliest")


class _Versioned(BaseModel):
    format_version: int


class _Header(_Versioned):
    model_config = ConfigDict(extra="forbid")

    package_version: str
    task: Task
    kernel: Kernel
    classes: StoredLabels | None
    columns: Columns
    # From version 2:
    preparation: list[StoredStep] = []
    positive: int = 1
    threshold: float | None = None
    predicts_likeliest: bool = True
    sparse_width: int | None = Field(default=None, ge=0)  # from version 3; None where the support vectors are dense
    report: dict[str, Any]


def kmdr_pieces(model: Model) -> list[bytes | memoryview]:
    vectors = model.support_vectors
    tensors = (
        dict(zip(_SPARSE_TENSORS, vectors.parts, strict=True)) if model.is_sparse else {"support_vectors": vectors}
    )
    tensors |= {name: getattr(model, name) for name in _FLOAT_TENSORS}
    tensors |= {name: getattr(model, name).astype(np.int64) for name in _INTEGER_TENSORS}
    tensors |= {name: tensor for name in _OPTIONAL_TENSORS if (tensor := getattr(model, name)) is not None}
    if model.scaling:
        tensors |= _scaling_tensors(model.scaling, in_runs=model.is_sparse)
    header = _Header(
        format_version=FORMAT_VERSION,
        package_version=VERSION,
        task=model.task,
        kernel=model.kernel,
        classes=None if model.classes is None else store_labels(model.classes),
        columns=model.columns,
        preparation=list(model.preparation.steps),
        **{name: getattr(model, name) for name in _DECISION_FIELDS},
        sparse_width=model.n_features if model.is_sparse else None,
        report=model.report,
    )
    text = header.model_dump_json()
    _check_header_size(len(json.dumps(text)) + _TENSOR_TABLE_BYTES)
    return _safetensors_pieces(tensors, {_HEADER_KEY: text, _CHECKSUM_KEY: checksum(text, tensors)})


def _scaling_tensors(scaling: Scaling, in_runs: bool) -> dict[str, Array]:
    """Neighbouring features that are scaled alike share an entry, so columns of zeros and hashed words take no room."""
    offset, factor = scaling.offset, scaling.factor
    if not in_runs:
        return {"scaling_offset": offset, "scaling_factor": factor}
    firsts = np.flatnonzero(np.append(True, (offset[1:] != offset[:-1]) | (factor[1:] != factor[:-1])))
    runs = np.diff(firsts, append=len(offset)).astype(np.int64)
    return {"scaling_offset": offset[firsts], "scaling_factor": factor[firsts], _RUNS_TENSOR: runs}


def _scaling_from(offset: Array, factor: Array, runs: Array | None) -> Scaling:
    if runs is None:
        return Scaling(offset, factor)
    if runs.dtype != np.int64 or not runs.shape == offset.shape == factor.shape == (len(runs),) or (runs < 1).any():
        raise InvalidInput(f"{_RUNS_TENSOR} is not a count of features for each entry of the scaling")
    check_width(width := sum(runs.tolist()))
    check_fits_memory(width * (offset.itemsize + factor.itemsize), "the model's scaling")
    return Scaling(offset.repeat(runs), factor.repeat(runs))


def checksum(header: str, tensors: dict[str, Array]) -> str:
    """The CRC-32 of the header, and then of each array's name, type, shape and bytes, in the order of the names."""
    crc = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(" ".join([name, tensor.dtype.name, *map(str, tensor.shape)]).encode(), crc)
        crc = zlib.crc32(_stored_bytes(tensor), crc)
    return f"{crc:08x}"


def has_checksum(path: Path) -> bool:
    with safetensors.safe_open(path, "numpy") as file:
        return _CHECKSUM_KEY in (file.metadata() or {})


def _stored_bytes(tensor: Array) -> memoryview:
    return np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).reshape(-1).data


def _safetensors_pieces(tensors: dict[str, Array], metadata: dict[str, str]) -> list[bytes | memoryview]:
    """The library's `save` copies every tensor; its `save_file` ignores the umask and hides a full disk's errno."""
    table: dict[str, object] = {"__metadata__": metadata}
    blocks, end = [], 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):  # so each one is aligned
        start, end = end, end + tensor.nbytes
        dtype = f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"
        table[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
        blocks.append(_stored_bytes(tensor))
    head = json.dumps(table, separators=(",", ":")).encode()
    head += b" " * (-len(head) % 8)
    return [len(head).to_bytes(8, "little"), head, *blocks]


def read_kmdr(path: Path, header_bytes: int) -> Model:
    file_bytes = path.stat().st_size
    if header_bytes > file_bytes:
        raise InvalidInput("it is cut short, or is not a model")
    _check_header_size(header_bytes)
    check_fits_memory(file_bytes, "the model")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            header = _parse_header(metadata.get(_HEADER_KEY))
            names = set(file.keys())
            required = {*_FLOAT_TENSORS, *_INTEGER_TENSORS}
            required |= {"support_vectors"} if header.sparse_width is None else {*_SPARSE_TENSORS}
            scaled = required | _SCALING_TENSORS
            if names - set(_OPTIONAL_TENSORS) not in (required, scaled, scaled | {_RUNS_TENSOR}):
                raise InvalidInput(f"its arrays are not {', '.join(sorted(required))} and the optional ones")
            for name in names:
                stored = file.get_slice(name)
                shape = stored.get_shape()
                dtypes = ("F32", "F64", "I64", "I32") if name in _SPARSE_TENSORS else ("F32", "F64", "I64")
                if stored.get_dtype() not in dtypes or len(shape) not in (1, 2) or max(shape) > 2**40:
                    raise InvalidInput(f"{name} is not a vector or matrix of float32, float64 or int64")
            tensors = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise InvalidInput(f"it is cut short or damaged ({str(error)[:200]})") from None
    is_checked = header.format_version > 1 or _CHECKSUM_KEY in metadata
    if is_checked and metadata.get(_CHECKSUM_KEY) != checksum(metadata[_HEADER_KEY], tensors):
        raise InvalidInput("it is damaged: its checksum is wrong")
    scaling = None
    if names >= _SCALING_TENSORS:
        runs = tensors.pop(_RUNS_TENSOR, None)
        scaling = _scaling_from(tensors.pop("scaling_offset"), tensors.pop("scaling_factor"), runs)
    vectors: Matrix = tensors.pop("support_vectors", None)
    if header.sparse_width is not None:
        starts, columns, values = map(tensors.pop, _SPARSE_TENSORS)
        vectors = SparseRows(starts, columns, values, header.sparse_width)
    return Model(
        support_vectors=vectors,
        task=header.task,
        kernel=header.kernel,
        classes=restore_labels(header.classes) if header.classes else None,
        scaling=scaling,
        columns=header.columns,
        preparation=Preparation(tuple(header.preparation)),
        report=header.report,
        **{name: getattr(header, name) for name in _DECISION_FIELDS},
        **tensors,
    )


def _parse_header(text: str | None) -> _Header:
    if text is None:
        raise InvalidInput("it is a safetensors file without a KMDR header")
    try:
        version = _Versioned.model_validate_json(text).format_version
        if not 1 <= version <= FORMAT_VERSION:
            raise InvalidInput(
                f"it has format version {version}, and kmdr-service {VERSION} reads up to version {FORMAT_VERSION}; "
                "upgrade the package"
            )
        header = _Header.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, ("header", *fault["loc"][:2])))
        raise InvalidInput(f"{where[:100]}: {fault['msg']}") from None
    try:
        json.dumps(header.report, allow_nan=False)
    except ValueError:
        raise InvalidInput("its report holds NaN or infinity") from None
    return header


def _check_header_size(n_bytes: int) -> None:
    if n_bytes > MAX_HEADER_BYTES:
        raise LimitExceeded(f"the model's header takes {n_bytes:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
