"""Tensors of the Open Inference Protocol, as JSON and in its binary extension."""

import math
import struct
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from fastapi import Request, Response
from pydantic import BaseModel, Field, StrictInt

from kmdr_service.api.bodies import declared_length, parse_json, to_json
from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import MAX_COLUMNS
from kmdr_service.formats.tables.cells import quoted
from kmdr_service.training.params import parse

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
BYTES = "BYTES"
_ALIGNMENT = 16
_DTYPES = {"BOOL": np.dtype("?")} | {
    f"{name}{8 * size}": np.dtype(f"<{kind}{size}")
    for name, kind, sizes in (("UINT", "u", (1, 2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("FP", "f", (2, 4, 8)))
    for size in sizes
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}

Parameters = dict[str, bool | int | float | str]


class Body(NamedTuple):
    json: memoryview
    tensor: memoryview


class InputTensor(BaseModel):
    name: str
    shape: list[Annotated[StrictInt, Field(ge=0)]] = Field(max_length=8)
    datatype: str
    parameters: Parameters | None = None
    data: Any = Field(default=None, description="Row-major, flat or nested.")


class RequestedOutput(BaseModel):
    name: Literal["predictions", "scores", "probabilities"]
    parameters: Parameters | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: Parameters | None = None
    inputs: list[InputTensor] = Field(min_length=1, max_length=MAX_COLUMNS)
    outputs: list[RequestedOutput] | None = Field(default=None, max_length=3)


def datatype_of(dtype: np.dtype[Any]) -> str:
    return _DATATYPES.get(dtype, BYTES)


async def receive_body(request: Request) -> Body:
    """Read the JSON and the binary tensor after it into one buffer, padded so that the tensor is aligned."""
    given = request.headers.get(JSON_LENGTH_HEADER)
    total = declared_length(request.scope) or len(await request.body())
    if given is not None and not (given.isdecimal() and len(given) < 20 and int(given) <= total):
        raise InvalidInput(f"{JSON_LENGTH_HEADER} must be the length of the JSON in the body, which has {total} bytes")
    json_length = total if given is None else int(given)
    pieces = request.stream()
    first = await anext(pieces)  # refuses a body past the limit before any memory is taken for it
    padding = -json_length % _ALIGNMENT
    buffer = np.empty(padding + total, np.uint8)[padding:].data
    filled = len(first)
    buffer[:filled] = first
    async for piece in pieces:
        buffer[filled : filled + len(piece)] = piece
        filled += len(piece)
    return Body(buffer[:json_length], buffer[json_length:filled])


def decode(body: Body) -> tuple[InferenceRequest, list[Array]]:
    """The request, and the values of each input in its shape: numbers with NaN for a null, or objects for BYTES."""
    fields = parse_json(bytes(body.json))
    if not isinstance(fields, dict):
        raise InvalidInput("the request must be a JSON object with inputs")
    request, rest, arrays = parse(InferenceRequest, fields), body.tensor, []
    for tensor in request.inputs:
        if tensor.datatype != BYTES and tensor.datatype not in _DTYPES:
            raise InvalidInput(f"an input's datatype must be one of {', '.join(_DTYPES)} or {BYTES}")
        count, size = math.prod(tensor.shape), (tensor.parameters or {}).get("binary_data_size")
        name = quoted(tensor.name)
        if count == 0:
            raise InvalidInput(f"the shape of the input {name} is {tensor.shape}; send at least one row")
        if size is None:
            values = (_json_texts if tensor.datatype == BYTES else _json_numbers)(tensor.data)
        elif type(size) is int and 0 <= size <= len(rest):
            values, rest = _binary_values(tensor, rest[:size]), rest[size:]
        else:
            raise InvalidInput(f"binary_data_size is {size}, and {len(rest)} bytes follow for {name}")
        if values.size != count:
            raise InvalidInput(f"the shape of the input {name} asks for {count} values, but it holds {values.size}")
        arrays.append(values.reshape(tensor.shape))
    if rest:
        raise InvalidInput(f"{len(rest)} bytes follow the JSON that no input's binary_data_size accounts for")
    return request, arrays


def encode(head: dict[str, object], request: InferenceRequest, outputs: dict[str, Array]) -> Response:
    binary_by_default = (request.parameters or {}).get("binary_data_output", False)
    wanted: dict[str, Parameters] = {output.name: output.parameters or {} for output in request.outputs or []}
    tensors: list[dict[str, object]] = []
    blocks: list[bytes | memoryview] = []
    for name in wanted or outputs:
        if name not in outputs:
            raise InvalidInput(f"this model has no output {name}; it has {', '.join(outputs)}")
        values = outputs[name]
        tensors.append({"name": name, "datatype": datatype_of(values.dtype), "shape": values.shape})
        if wanted.get(name, {}).get("binary_data", binary_by_default):
            blocks.append(_to_bytes(values))
            tensors[-1]["parameters"] = {"binary_data_size": len(blocks[-1])}
        else:
            tensors[-1]["data"] = values.ravel().tolist()
    header = to_json(head | {"outputs": tensors})
    if not blocks:
        return Response(header, media_type="application/json")
    return Response(
        b"".join([header, *blocks]), 200, {JSON_LENGTH_HEADER: str(len(header))}, "application/octet-stream"
    )


def _json_numbers(data: object) -> Array:
    # A text among the values would make NumPy widen every one of them to its length.
    if (rows := _json_rows(data, {float, int, bool, NoneType})) is None:
        raise InvalidInput(f"the input's data must be a list of numbers, or a list of such rows; text is {BYTES}")
    try:
        return np.array(rows, np.float64)
    except OverflowError:
        raise InvalidInput("the input holds a number that is too large") from None


def _json_texts(data: object) -> Array:
    if (rows := _json_rows(data, {str, float, int, bool, NoneType})) is None:
        raise InvalidInput("the input's data must be a list of texts, or a list of such rows")
    return np.array(rows, object)


def _json_rows(data: Any, types: set[type]) -> list[list[Any]] | None:
    """Flat or nested data as rows, if every value has one of the `types`."""
    rows = data if isinstance(data, list) and data and isinstance(data[0], list) else [data]
    if not all(isinstance(row, list) and set(map(type, row)) <= types for row in rows):
        return None
    if len(set(map(len, rows))) > 1:
        raise InvalidInput("the input's rows differ in length")
    return rows


def _binary_values(tensor: InputTensor, raw: memoryview) -> Array:
    if tensor.datatype != BYTES:
        dtype = _DTYPES[tensor.datatype]
        if (size := math.prod(tensor.shape) * dtype.itemsize) != len(raw):
            raise InvalidInput(
                f"{tensor.shape} of {tensor.datatype} is {size} bytes, but binary_data_size is {len(raw)}"
            )
        return np.frombuffer(raw, dtype)
    texts, end = [], 0
    try:
        while end < len(raw):
            start, end = end + 4, end + 4 + int.from_bytes(raw[end : end + 4], "little")
            texts.append(str(raw[start:end], "utf-8"))
    except UnicodeDecodeError:
        raise InvalidInput(f"value {len(texts) + 1} of the input {quoted(tensor.name)} is not UTF-8 text") from None
    if end != len(raw):
        raise InvalidInput(f"the last value of the input {quoted(tensor.name)} runs past its binary_data_size")
    return np.array(texts, object)


def _to_bytes(values: Array) -> bytes | memoryview:
    if values.dtype in _DATATYPES:
        return np.ascontiguousarray(values).data.cast("B")
    labels = values.tolist()
    texts = {label: label.encode() for label in set(labels)}
    framed = {label: struct.pack("<I", len(text)) + text for label, text in texts.items()}
    return b"".join(map(framed.__getitem__, labels))
