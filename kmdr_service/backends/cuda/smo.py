"""Launching the batched SMO of smo.cu."""

import cupy
import numpy as np

from kmdr_service.backends.cuda.launch import DeviceArray, ceil_div, kernels, upload_into
from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.qp import BlockStop, QPBatch


def _variables_a_thread(width: int) -> int:
    return 4 if width <= 1024 else 8


def gram_side(width: int) -> int:
    """A Gram matrix is padded so that its rows divide evenly among whole warps."""
    return ceil_div(width, 32 * _variables_a_thread(width)) * 32 * _variables_a_thread(width)


def upload_vectors(batch: QPBatch) -> DeviceArray:
    """(5, qps, width): p, lo, hi, beta, and room for g."""
    vectors = cupy.empty((5, *batch.p.shape))
    for line, values in zip(vectors, (batch.p, batch.lo, batch.hi, batch.beta), strict=False):
        upload_into(line, np.ascontiguousarray(values, np.float64))
    return vectors


def run_smo(
    kernel: Kernel, grams: DeviceArray, vectors: DeviceArray, stop: BlockStop, in_second: DeviceArray | None
) -> DeviceArray:
    """`vectors` is p, lo, hi, beta and g, (5, qps, width); beta and g are written. Returns steps and gains."""
    _, qps, width = vectors.shape
    each, side = _variables_a_thread(width), grams.shape[1]
    macros = {
        "UNIT_DIAGONAL": kernel.is_radial,
        "SELECTION": stop.selection_code,
        "EACH": each,
        **({} if in_second is None else {"TWO_SUMS": True}),
    }
    code = kernels("smo.cu", PRECISE=grams.itemsize == 8, **macros)
    results = cupy.empty((qps, 2))
    settings = (float(stop.tol), float(stop.reduction), int(stop.max_steps), in_second)
    code.smo(qps, side // each, grams, *vectors, width, *settings, results, shared=3 * side * grams.itemsize)
    return results
