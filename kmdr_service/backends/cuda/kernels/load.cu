// Bringing rows into the layout of rows.cuh. Options: PRECISE, KIND.
#include "rows.cuh"
#include "cells.cuh"

// X: (n, features) in `format`, C order. rows: (n, steps, 4). norms: (n,).
// largest: raised to the bits of the largest |x|^2, which order as the number does, with NaN above all.
// Four threads a row, in blocks of 256.
KERNEL load_rows(const void* X, int format, int64 n, int features, const double* offset, const double* factor, int steps,
                 uint4* rows, real* norms, unsigned long long* largest) {
  const int64 wanted = (blockIdx.x * (int64)blockDim.x + threadIdx.x) / 4, row = min(wanted, n - 1);
  const int part = threadIdx.x % 4, each = PRECISE ? 2 : 4;
  auto value = [&](int step, int i) -> double {
    const int f = (step * 4 + part) * each + i;
    if (f >= features) return 0;
    return (cell(X, format, row * features + f) - offset[f]) * factor[f];
  };
  auto over_row = [](double sum) {
    sum += __shfl_xor_sync(~0u, sum, 1);
    return sum + __shfl_xor_sync(~0u, sum, 2);
  };
  double square = 0;
  for (int step = 0; step < steps; step++)
    for (int i = 0; i < each; i++) square += value(step, i) * value(step, i);
  square = over_row(square);
  const unsigned long long bits = warp_reduce((unsigned long long)__double_as_longlong(fabs(square)), Max());
  if (threadIdx.x % 32 == 0 && bits > *(volatile unsigned long long*)largest) atomicMax(largest, bits);
  if (wanted >= n) return;

#if PRECISE
  for (int step = 0; step < steps; step++)
    ((double2*)rows)[(row * steps + step) * 4 + part] = make_double2(value(step, 0), value(step, 1));
  if (part == 0) norms[row] = RADIAL ? square / 2 : 1;
#else
  // A radial kernel's row past the range of float16 is near no vector that this path accepts, so its norm alone says enough.
  const int shift = RADIAL || !(square > 1e-60) ? 0 : ilogb(square) / 2 - 10;
  const double scale = RADIAL && !(square < 1e9) ? 0 : ldexp(1.0, -shift);
  for (int step = 0; step < steps; step++) {
    unsigned high[4], low[4];
    for (int i = 0; i < 4; i++) {
      const double x = scale ? value(step, i) * scale : 0;
      high[i] = to_half((float)x);
      low[i] = to_half((float)(x - from_half(high[i])));
    }
    rows[(row * steps + step) * 4 + part] =
        make_uint4(high[0] | high[1] << 16, high[2] | high[3] << 16, low[0] | low[1] << 16, low[2] | low[3] << 16);
  }
  if (part == 0) norms[row] = RADIAL ? fmin(square / 2, 1e30) : ldexp(1.0, shift);
#endif
}

// to[i] = from[indices[i]] for i < *count (or n, if count is null), with the norms. Any grid.
KERNEL take_rows(const uint4* from, const real* from_norms, const int* indices, int n, const int* count, int steps,
                 uint4* to, real* to_norms) {
  const int width = 4 * steps;
  const int64 total = (int64)(count ? *count : n) * width;
  for (int64 at = blockIdx.x * (int64)blockDim.x + threadIdx.x; at < total; at += gridDim.x * blockDim.x) {
    const int row = at / width, part = at - (int64)row * width;
    to[at] = from[(int64)indices[row] * width + part];
    if (part == 0) to_norms[row] = from_norms[indices[row]];
  }
}
