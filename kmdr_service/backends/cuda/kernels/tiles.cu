// Kernel values in tiles of 128 x 128, for rows of any width and either precision. Options: PRECISE, KIND.
#include "rows.cuh"

#define THREADS 256
#define TILE MATRIX_TILE
#define TILE_STAGES 3
#define LARGEST_NORM 4096  // up to which a float64 distance from products is good to 1e-12

// A thread has 8 x 8 values of a tile.
__device__ inline int tile_row(int r) { return threadIdx.x / 128 * 64 + 8 * r + threadIdx.x % 32 / 4; }
__device__ inline int tile_column(int c) { return threadIdx.x / 32 % 4 * 32 + c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2; }

// TILE rows of a set, from `first` on; past `last` - 1 that row repeats.
struct Side {
  const uint4* rows;
  const real* norms;
  const int* indices;  // or null
  int first, last;

  __device__ int64 row(int i) const {
    const int place = min(first + i, last - 1);
    return indices ? indices[place] : place;
  }
};

// Adds products, or in float64 squared differences if those are asked for.
__device__ inline void add_step(real (&value)[8][8], const uint4 (&a)[TILE][4], const uint4 (&b)[TILE][4], bool by_differences) {
#if PRECISE && FLOAT64_MMA
  if (!by_differences) {
    auto own = [](const uint4 (&row)[4]) { return ((const double2*)row)[threadIdx.x % 4]; };
#pragma unroll
    for (int r = 0; r < 8; r += 2)
#pragma unroll
      for (int c = 0; c < 8; c += 2)
        mma(value[r][c], value[r][c + 1], value[r + 1][c], value[r + 1][c + 1], own(a[tile_row(r)]), own(a[tile_row(r + 1)]),
            own(b[threadIdx.x / 32 % 4 * 32 + 4 * c + threadIdx.x % 32 / 4]));
    return;
  }
#endif
#if PRECISE
#pragma unroll 1
  for (int feature = 0; feature < 8; feature++) {
    const int f = (feature + threadIdx.x % 32 / 4) % 8;  // staggered over the banks
    double z[8];
#pragma unroll
    for (int c = 0; c < 8; c++) z[c] = ((const double*)b[tile_column(c)])[f];
#pragma unroll
    for (int r = 0; r < 8; r++) {
      const double x = ((const double*)a[tile_row(r)])[f];
#pragma unroll
      for (int c = 0; c < 8; c++) value[r][c] += RADIAL ? (x - z[c]) * (x - z[c]) : x * z[c];
    }
  }
#else
  const int lane = threadIdx.x % 32;
  uint4 z[4];
#pragma unroll
  for (int c = 0; c < 4; c++) z[c] = b[threadIdx.x / 32 % 4 * 32 + 8 * c + lane / 4][lane % 4];
#pragma unroll
  for (int r = 0; r < 8; r += 2) {
    const uint4 upper = a[tile_row(r)][lane % 4], lower = a[tile_row(r + 1)][lane % 4];
#pragma unroll
    for (int c = 0; c < 4; c++) {
      // Added outside the tensor cores, whose rounding towards zero would build up over many steps.
      float product[4] = {};
      add_small_products(product, upper, lower, z[c]);
      add_large_product(product, upper, lower, z[c]);
#pragma unroll
      for (int i = 0; i < 4; i++) value[r + i / 2][2 * c + i % 2] += product[i];
    }
  }
#endif
}

// value[r][c] = K(a's tile_row(r), b's tile_column(c))
__device__ inline void kernel_tile(real (&value)[8][8], const Side& a, const Side& b, const Shape& shape) {
  __shared__ uint4 staged[TILE_STAGES][2][TILE][4];
  const int row = threadIdx.x / 4, part = threadIdx.x % 4;
  const uint4* sources[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const Side& side = i < 2 ? a : b;
    sources[i] = side.rows + side.row(row + i % 2 * 64) * shape.steps * 4 + part;
  }
  auto fetch = [&](int step) {
    if (step < shape.steps)
#pragma unroll
      for (int i = 0; i < 4; i++) copy_async(&staged[step % TILE_STAGES][i / 2][row + i % 2 * 64][part], sources[i] + 4 * step);
    end_copy_group();
  };
#pragma unroll
  for (int i = 0; i < 64; i++) value[i / 8][i % 8] = 0;
  // This waits too: the last tile may still be in use.
  const bool may_multiply = PRECISE && FLOAT64_MMA && KIND == RBF;
  const bool by_differences = __syncthreads_or(RADIAL && !(may_multiply && b.norms[b.row(threadIdx.x % TILE)] < LARGEST_NORM));
  for (int step = 0; step < TILE_STAGES - 1; step++) fetch(step);
  for (int step = 0; step < shape.steps; step++) {
    wait_for_copies<TILE_STAGES - 2>();
    __syncthreads();
    fetch(step + TILE_STAGES - 1);
    add_step(value, staged[step % TILE_STAGES][0], staged[step % TILE_STAGES][1], by_differences);
  }
  real column_norm[8];
  unsigned long long near = 0;
#pragma unroll
  for (int c = 0; c < 8; c++) column_norm[c] = b.norms[b.row(tile_column(c))];
#pragma unroll
  for (int r = 0; r < 8; r++) {
    const real row_norm = a.norms[a.row(tile_row(r))];
#pragma unroll
    for (int c = 0; c < 8; c++) {
      if (is_near(value[r][c], row_norm, column_norm[c])) near |= 1ULL << 8 * r + c;
      if (may_multiply && !by_differences) value[r][c] = 2 * max((row_norm + column_norm[c]) - value[r][c], (real)0);
      value[r][c] = kernel_value(value[r][c], row_norm, column_norm[c], shape);
    }
  }
  for (; near; near &= near - 1) {
    const int bit = __ffsll(near) - 1, width = 4 * shape.steps;
    const float exact =
        near_value(a.rows + a.row(tile_row(bit / 8)) * width, b.rows + b.row(tile_column(bit % 8)) * width, shape.steps);
#pragma unroll
    for (int i = 0; i < 64; i++)  // a variable index would move `value` out of the registers
      if (i == bit) value[i / 8][i % 8] = exact;
  }
}

struct __align__(2 * sizeof(real)) Pair {
  real first, second;
};

// out: (matrices, TILE * gridDim.y, TILE * gridDim.x). out[z][i][j] = K(a[i], b[j]), where i < a_count and j < b_count;
// the padding repeats the last of each. If `indices` (matrices, a_count) is given, it names the rows of both sides.
// `mirrored` says that the sides are the same: then only the upper tiles are computed, and written twice.
KERNEL __launch_bounds__(THREADS, PRECISE ? 1 : 2) kernel_matrix(
    const uint4* a_rows, const real* a_norms, int a_count, const uint4* b_rows, const real* b_norms, int b_count,
    const int* indices, int mirrored, Shape shape, real* out) {
  if (mirrored && blockIdx.y > blockIdx.x) return;
  if (indices) indices += blockIdx.z * (int64)a_count;
  const Side a{a_rows, a_norms, indices, (int)blockIdx.y * TILE, a_count};
  const Side b{b_rows, b_norms, indices, (int)blockIdx.x * TILE, b_count};
  real value[8][8];
  kernel_tile(value, a, b, shape);
  const int64 pitch = gridDim.x * TILE;
  out += blockIdx.z * pitch * gridDim.y * TILE;
#pragma unroll
  for (int r = 0; r < 8; r++)
#pragma unroll
    for (int c = 0; c < 8; c += 2) {
      const int64 i = a.first + tile_row(r), j = b.first + tile_column(c);
      *(Pair*)(out + i * pitch + j) = {value[r][c], value[r][c + 1]};
      if (mirrored && a.first != b.first) out[j * pitch + i] = value[r][c], out[(j + 1) * pitch + i] = value[r][c + 1];
    }
}

// As in narrow_sums.cu, with query tiles of TILE rows; but each split has four lines of `out`, one for each column of warps.
KERNEL __launch_bounds__(THREADS) kernel_sums(
    const uint4* queries, const real* query_norms, int n, const int* count, const uint4* vectors,
    const real* vector_norms, const real* coefficients, const int* starts, int splits, int query_tiles, Shape shape,
    double* out, int64 pitch) {
  const Share share(starts, splits, query_tiles, TILE, TILE);
  if (count) n = *count;
  if (share.first_query >= n) return;
  double sum[8] = {};
  for (int first = share.first; first < share.last; first += TILE) {
    real value[8][8], coefficient[8];
    kernel_tile(value, {queries, query_norms, nullptr, share.first_query, n},
                {vectors, vector_norms, nullptr, first, share.last}, shape);
#pragma unroll
    for (int c = 0; c < 8; c++) coefficient[c] = first + tile_column(c) < share.last ? coefficients[first + tile_column(c)] : 0;
#pragma unroll
    for (int r = 0; r < 8; r++) {
      real part = 0;
#pragma unroll
      for (int c = 0; c < 8; c++) part += coefficient[c] * value[r][c];
      sum[r] += part;
    }
  }
#pragma unroll
  for (int r = 0; r < 8; r++) {
    sum[r] += __shfl_xor_sync(~0u, sum[r], 1);
    sum[r] += __shfl_xor_sync(~0u, sum[r], 2);
    const int query = share.first_query + tile_row(r);
    if (threadIdx.x % 4 == 0 && query < n) out[(4 * share.line + threadIdx.x / 32 % 4) * pitch + query] = sum[r];
  }
}
