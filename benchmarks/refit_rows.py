"""Gaussian rows whose log-odds are a sum of plane waves. The classes overlap so much that most rows are vectors."""

import functools
from typing import Any

import numpy as np

from kmdr_service.runtime.threads import serial_blas, spread

PIECE_ROWS, WAVES = 10_000, 32

# A thread makes a row, from SplitMix64 at places that no other row uses.
ON_GPU = """
__device__ float uniform(unsigned long long bits) { return ((bits & 0x7FFFFF) + 0.5f) / 0x800000; }

__device__ unsigned long long mixed(unsigned long long place) {
    unsigned long long bits = (place + 1) * 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
    return bits ^ (bits >> 31);
}

extern "C" __global__ void noisy_rows(
    long long first, long long rows, const float* waves, const float* phases, float* X, signed char* y
) {
    const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x, place = (first + row) * (FEATURES + 1);
    if (row >= rows) return;
    float x[FEATURES], odds = 0;
    for (int f = 0; f < FEATURES; f++) {
        const unsigned long long bits = mixed(place + f);
        X[row * FEATURES + f] = x[f] = sqrtf(-2 * logf(uniform(bits))) * cosf(6.2831853f * uniform(bits >> 32));
    }
    for (int w = 0; w < WAVES; w++) {
        float angle = phases[w];
        for (int f = 0; f < FEATURES; f++) angle += x[f] * waves[f * WAVES + w];
        odds += cosf(angle) / 2.5f;
    }
    y[row] = uniform(mixed(place + FEATURES)) * (1 + expf(-odds)) < 1;
}
"""


def law(features: int) -> tuple[np.ndarray, np.ndarray]:
    rule = np.random.default_rng(1)
    waves = (1.5 / features**0.5 * rule.standard_normal((features, WAVES))).astype(np.float32)
    return waves, rule.uniform(0, 2 * np.pi, WAVES).astype(np.float32)


def noisy_rows(first: int, rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    waves, phases = law(features)
    X, y = np.empty((rows, features), np.float32), np.empty(rows, np.int8)

    def fill(first_piece: int, stop: int) -> None:
        for start in range(first_piece * PIECE_ROWS, stop * PIECE_ROWS, PIECE_ROWS):
            generator, piece = np.random.default_rng([2, first + start]), X[start : start + PIECE_ROWS]
            generator.standard_normal(dtype=np.float32, out=piece)
            odds = np.cos(piece @ waves + phases).sum(axis=1) / 2.5
            y[start : start + PIECE_ROWS] = generator.logistic(size=len(piece)) < odds

    with serial_blas():
        spread(fill, -(-rows // PIECE_ROWS), 1e7)
    return X, y


def noisy_rows_on_gpu(first: int, rows: int, features: int) -> tuple[Any, Any]:
    """Other rows of the same law, as CuPy arrays."""
    import cupy

    X, y = cupy.empty((rows, features), np.float32), cupy.empty(rows, np.int8)
    waves, phases = map(cupy.asarray, law(features))
    _kernel(features)((-(-rows // 128),), (128,), (np.int64(first), np.int64(rows), waves, phases, X, y))
    return X, y


@functools.cache
def _kernel(features: int) -> Any:
    import cupy

    return cupy.RawKernel(ON_GPU, "noisy_rows", (f"-DFEATURES={features}", f"-DWAVES={WAVES}"))
