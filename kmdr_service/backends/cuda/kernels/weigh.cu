// Sums over kernel values that are already in memory. Options: PRECISE.
#include "common.cuh"

// Adds the part of vectors `first` to `last` - 1 to out, (groups, sets, out_pitch). matrix: (last - first, pitch), K(vector, query).
// coefficients: (sets, vectors). Grid: (ceil(sets / SETS), ceil(n / 128), groups) blocks of 128.
KERNEL __launch_bounds__(128) weigh_sets(const real* __restrict__ matrix, int64 pitch, int n, int first, int last,
                                         const real* __restrict__ coefficients, int sets, int vectors, const int* starts,
                                         double* out, int64 out_pitch) {
  __shared__ __align__(16) real staged[32][SETS + 4];
  const int query = blockIdx.y * 128 + threadIdx.x, first_set = blockIdx.x * SETS, end = min(starts[blockIdx.z + 1], last);
  double sum[SETS] = {};
  for (int run = max(starts[blockIdx.z], first); run < end; run += 32) {
    real values[32], part[SETS] = {};
#pragma unroll
    for (int j = 0; j < 32; j++) values[j] = run + j < end ? matrix[(run + j - first) * pitch + query] : 0;
    __syncthreads();
    for (int s = threadIdx.x / 32, j = threadIdx.x % 32; s < SETS; s += 4)
      staged[j][s] = coefficients[min(first_set + s, sets - 1) * (int64)vectors + min(run + j, end - 1)];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 32 * SETS; i++) part[i % SETS] += values[i / SETS] * staged[i / SETS][i % SETS];
#pragma unroll
    for (int s = 0; s < SETS; s++) sum[s] += part[s];
  }
#pragma unroll
  for (int s = 0; s < SETS; s++)
    if (first_set + s < sets && query < n) out[(blockIdx.z * (int64)sets + first_set + s) * out_pitch + query] += sum[s];
}

// parts: (groups, terms, lines, n). out[group][i] = base[i] + sign * the sum of the group's lines, each times its term's
// weight. weights may be null, and so may base, or be `out` itself. Any grid.
KERNEL add_parts(const double* parts, const double* weights, int terms, int lines, int n, int groups, const double* base,
                 double sign, double* out) {
  for (int64 at = blockIdx.x * (int64)blockDim.x + threadIdx.x; at < (int64)groups * n; at += gridDim.x * blockDim.x) {
    const int64 group = at / n, i = at - group * n;
    double sum = 0;
    for (int term = 0; term < terms; term++) {
      double part = 0;
#pragma unroll 4
      for (int line = 0; line < lines; line++) part += parts[((group * terms + term) * lines + line) * n + i];
      sum += weights ? weights[term] * part : part;
    }
    out[at] = (base ? base[i] : 0) + sign * sum;
  }
}

// The kernels below read a whole stored kernel matrix, (rows, pitch), in place of computing its values.

// out: (matrices, side, side), as kernel_matrix writes it from `indices` (matrices, count). Grid: (side, matrices).
KERNEL stored_matrix(const real* __restrict__ stored, int64 pitch, const int* __restrict__ indices, int count, real* __restrict__ out) {
  const int side = gridDim.x;
  indices += blockIdx.y * (int64)count;
  const real* line = stored + indices[min((int)blockIdx.x, count - 1)] * pitch;
  out += (blockIdx.y * (int64)side + blockIdx.x) * side;
#pragma unroll 4
  for (int j = threadIdx.x; j < side; j += blockDim.x) out[j] = line[indices[min(j, count - 1)]];
}

// As kernel_sums in narrow_sums.cu, with row numbers for queries and vectors, and query tiles of 256.
KERNEL stored_sums(const real* __restrict__ stored, int64 stored_pitch, const int* queries, int n,
                   const int* __restrict__ vectors, const real* __restrict__ coefficients, const int* starts, int splits,
                   int query_tiles, double* out, int64 pitch) {
  const int query = blockIdx.x % query_tiles * blockDim.x + threadIdx.x, line = blockIdx.x / query_tiles;
  if (query >= n) return;
  const real* column = stored + queries[query];
  const int start = starts[line / splits], end = starts[line / splits + 1], each = (end - start + splits - 1) / splits;
  const int first = start + line % splits * each, last = min(first + each, end);
  double sum = 0;
#pragma unroll 8
  for (int j = first; j < last; j++) sum += coefficients[j] * column[vectors[j] * stored_pitch];
  out[line * pitch + query] = sum;
}
