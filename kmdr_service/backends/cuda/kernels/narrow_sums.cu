// The fused kernel sum for rows of up to 128 features: a warp keeps its queries in registers and streams the vectors
// past them. Options: KIND, STEPS (1 to 8).
#include "rows.cuh"

#define THREADS 256
#define FRAGMENTS 2  // of 16 queries in a warp
#define TILE (STEPS <= 2 ? 128 : STEPS <= 4 ? 64 : 32)  // vectors in shared memory at a time

// queries, vectors: rows with their norms. coefficients: one for each vector. starts: (groups + 1,).
// out[(group * splits + split) * pitch + i] = that share of sum_j c_j K(query i, vector j), for i < *count or n.
// Grid: query_tiles * splits * groups blocks, where a query tile has 128 * FRAGMENTS rows.
KERNEL __launch_bounds__(THREADS) kernel_sums(
    const uint4* __restrict__ queries, const float* __restrict__ query_norms, int n, const int* count,
    const uint4* __restrict__ vectors, const float* __restrict__ vector_norms, const float* __restrict__ coefficients,
    const int* starts, int splits, int query_tiles, Shape shape, double* __restrict__ out, int64 pitch) {
  __shared__ uint4 tile[2][TILE / 8][STEPS][32];
  __shared__ float4 sides[2][TILE / 2];
  const Share share(starts, splits, query_tiles, THREADS / 2 * FRAGMENTS, TILE);
  if (count) n = *count;
  if (share.first_query >= n) return;
  const int lane = threadIdx.x % 32, first_row = share.first_query + threadIdx.x / 32 * 16 * FRAGMENTS + lane / 4;

  auto fetch = [&](int buffer, int first) {
#pragma unroll
    for (int at = threadIdx.x; at < TILE * STEPS * 4; at += THREADS) {
      const int vector = at / (32 * STEPS) * 8 + lane / 4, step = at / 32 % STEPS;
      const int64 source = min(first + vector, share.last - 1);
      copy_async(&tile[buffer][0][0][0] + at, vectors + (source * STEPS + step) * 4 + lane % 4);
    }
    fetch_sides<TILE, THREADS>(sides[buffer], vector_norms, coefficients, first, share.last);
    end_copy_group();
  };
  if (share.first < share.last) fetch(0, share.first);

  // A thread has the rows first_row + 8 r.
  uint4 own[2 * FRAGMENTS][STEPS];
  RowSum sums[2 * FRAGMENTS];
#pragma unroll
  for (int r = 0; r < 2 * FRAGMENTS; r++) {
    const int64 row = min(first_row + 8 * r, n - 1);
    sums[r].norm = query_norms[row];
#pragma unroll
    for (int step = 0; step < STEPS; step++) own[r][step] = queries[(row * STEPS + step) * 4 + lane % 4];
  }

  for (int first = share.first, buffer = 0; first < share.last; first += TILE, buffer ^= 1) {
    wait_for_copies<0>();
    __syncthreads();
    if (first + TILE < share.last) fetch(buffer ^ 1, first + TILE);
#pragma unroll 4
    for (int eighth = 0; eighth < TILE / 8; eighth++) {
      const float4 side = sides[buffer][4 * eighth + lane % 4];
      uint4 b[STEPS];
      float c[FRAGMENTS][4] = {};
#pragma unroll
      for (int step = 0; step < STEPS; step++) {
        b[step] = tile[buffer][eighth][step][lane];
#pragma unroll
        for (int s = 0; s < FRAGMENTS; s++) add_small_products(c[s], own[2 * s][step], own[2 * s + 1][step], b[step]);
      }
#pragma unroll
      for (int step = 0; step < STEPS; step++)
#pragma unroll
        for (int s = 0; s < FRAGMENTS; s++) add_large_product(c[s], own[2 * s][step], own[2 * s + 1][step], b[step]);
#pragma unroll
      for (int r = 0; r < 2 * FRAGMENTS; r++) sums[r].add(c[r / 2][r % 2 * 2], c[r / 2][r % 2 * 2 + 1], side, eighth, shape);
    }
#pragma unroll
    for (int r = 0; r < 2 * FRAGMENTS; r++) {
      const uint4* query = queries + (int64)min(first_row + 8 * r, n - 1) * STEPS * 4;
      sums[r].add_near(query, vectors, coefficients, first, share.last, STEPS);
      sums[r].carry();
    }
  }
#pragma unroll
  for (int r = 0; r < 2 * FRAGMENTS; r++) sums[r].write(out + share.line * pitch, first_row + 8 * r, n);
}
