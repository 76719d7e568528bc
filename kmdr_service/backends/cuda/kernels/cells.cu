// Reading a caller's matrix, which is in C order. No options.
#include "common.cuh"
#include "cells.cuh"

// to[i] = from[rows[i]] for i < n, where a row is `width` cells of `size` bytes: 2, 4 or 8. Any grid.
KERNEL take_cells(const void* from, const int64* rows, int64 n, int width, int size, void* to) {
  for (int64 at = blockIdx.x * (int64)blockDim.x + threadIdx.x; at < n * width; at += gridDim.x * blockDim.x) {
    const int64 row = at / width, source = rows[row] * width + (at - row * width);
    if (size == 2) ((short*)to)[at] = ((const short*)from)[source];
    if (size == 4) ((int*)to)[at] = ((const int*)from)[source];
    if (size == 8) ((int64*)to)[at] = ((const int64*)from)[source];
  }
}

// tables: (pieces, 4, width), for the pieces of `step` of the n rows, as in data/moments.py.
// One thread for each column of each piece.
KERNEL measure_columns(const void* X, int format, int64 n, int width, int64 step, double* tables) {
  const int64 thread = blockIdx.x * (int64)blockDim.x + threadIdx.x, piece = thread / width, column = thread % width;
  const int64 first = piece * step, count = min(step, n - first);
  if (first >= n) return;
  const double origin = cell(X, format, first * width + column);
  double total = 0, squares = 0, low = origin, high = origin;
#pragma unroll 8
  for (int64 row = first; row < first + count; row++) {
    const double value = cell(X, format, row * width + column), offset = value - origin;
    total += offset;
    squares += offset * offset;
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  double* out = tables + piece * 4 * width + column;
  const double shift = total / count;
  out[0] = origin + shift;
  out[width] = fabs(squares / count - shift * shift);
  out[2 * (int64)width] = low;
  out[3 * (int64)width] = high;
}
