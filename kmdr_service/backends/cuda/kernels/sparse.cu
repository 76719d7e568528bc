// Kernel values of sparse rows, as backends/sparse/rows.py splits them. Options: PRECISE, KIND, GOLDEN.
//
// The dense kernels have left the products of the heads in memory. Here one warp takes one row against one tile of
// vectors: it adds the matches of the tails from the tile's inverted index, and applies the kernel function.
#include "rows.cuh"

struct Entries {  // row i has its head at bounds[3 i] to bounds[3 i + 1], and its tail from there to bounds[3 i + 2]
  const int64* bounds;
  const unsigned* columns;
  const real* values;
  const real* shifts;
};

// The vectors `numbers` in tiles of `size`, and each tile's tails listed by the bucket of their column.
struct Index {
  Entries vectors;
  const int* numbers;
  const int64* firsts;  // (tiles,): where each tile's lists begin
  int* starts;          // (tiles, 2^bits + 1): bucket b is starts[b] to starts[b + 1], counted from there
  unsigned* columns;
  unsigned short* places;
  real* values;
  int64 count, size, bits;

  __device__ int* bucket(int64 tile, unsigned column) const {
    return starts + tile * ((1LL << bits) + 1) + (column * (unsigned)GOLDEN >> (32 - (int)bits));
  }
};

__device__ inline int64 warp_number() { return (blockIdx.x * (int64)blockDim.x + threadIdx.x) / 32; }

// heads: (n, width), zeros; gets the rows' heads. A warp a row.
KERNEL spread_heads(Entries rows, int n, int width, real* heads) {
  const int64 row = warp_number();
  if (row >= n) return;
  for (int64 at = rows.bounds[3 * row] + threadIdx.x % 32; at < rows.bounds[3 * row + 1]; at += 32)
    heads[row * width + rows.columns[at]] = rows.values[at];
}

// With `starts` at zero and `writes` not set, counts each bucket in starts[b + 1]. After `add_counts`, with `writes`,
// fills the lists, and so moves starts[b + 1] from the bucket's start to its end. A warp a vector.
// The order within a list is left to chance: a column lists a vector once, so no sum depends on it.
KERNEL list_tails(Index index, int writes) {
  const int64 vector = warp_number(), tile = vector / index.size;
  if (vector >= index.count) return;
  const int64* bounds = index.vectors.bounds + 3 * (int64)index.numbers[vector];
  for (int64 entry = bounds[1] + threadIdx.x % 32; entry < bounds[2]; entry += 32) {
    const unsigned column = index.vectors.columns[entry];
    const int64 at = index.firsts[tile] + atomicAdd(index.bucket(tile, column) + 1, 1);
    if (!writes) continue;
    index.columns[at] = column;
    index.places[at] = vector % index.size;
    index.values[at] = index.vectors.values[entry];
  }
}

// Replaces each count by the sum of those before it. A block a tile.
KERNEL add_counts(Index index) {
  const int buckets = 1 << index.bits;
  int* counts = index.starts + blockIdx.x * (buckets + 1LL) + 1;
  int before = 0;
  for (int first = 0; first < buckets; first += blockDim.x) {
    const int at = first + threadIdx.x;
    int total;
    const int start = block_scan(at < buckets ? counts[at] : 0, total);
    if (at < buckets) counts[at] = before + start;
    before += total;
  }
}

__device__ __noinline__ real squared_distance(Entries a, int64 a_row, Entries b, int64 b_row) {
  int64 i = a.bounds[3 * a_row], j = b.bounds[3 * b_row];
  const int64 i_end = a.bounds[3 * a_row + 2], j_end = b.bounds[3 * b_row + 2];
  real total = 0;
  while (i < i_end || j < j_end) {
    const unsigned a_column = i < i_end ? a.columns[i] : ~0u, b_column = j < j_end ? b.columns[j] : ~0u;
    const real difference = (a_column <= b_column ? a.values[i++] : 0) - (b_column <= a_column ? b.values[j++] : 0);
    total += difference * difference;
  }
  return total;
}

// The warp's line of shared memory, with K(rows[row], vector j of the tile) at j < length. `shifts` are the vectors'.
__device__ inline real* kernel_line(const Entries& rows, int64 row, const Index& index, int64 tile, int length,
                                    const real* __restrict__ products, const real* __restrict__ shifts, const Shape& shape) {
  SHARED_BYTES(lines);
  real* line = (real*)lines + threadIdx.x / 32 * index.size;
  const int lane = threadIdx.x % 32;
  for (int j = lane; j < length; j += 32) line[j] = 0;
  __syncwarp();
  const int64 lists = index.firsts[tile], tail_end = rows.bounds[3 * row + 2];
  for (int64 first = rows.bounds[3 * row + 1]; first < tail_end; first += 32) {
    // Each lane looks one entry up. Then all walk each list, in the order of the columns, which fixes the rounding.
    unsigned own_column = 0;
    int own_start = 0, own_end = 0;
    real own_value = 0;
    if (first + lane < tail_end) {
      own_column = rows.columns[first + lane], own_value = rows.values[first + lane];
      const int* bucket = index.bucket(tile, own_column);
      own_start = bucket[0], own_end = bucket[1];
    }
    for (unsigned left = __ballot_sync(~0u, own_start < own_end); left; left &= left - 1) {
      const int source = __ffs(left) - 1;
      const int start = __shfl_sync(~0u, own_start, source), end = __shfl_sync(~0u, own_end, source);
      const unsigned column = __shfl_sync(~0u, own_column, source);
      const real value = __shfl_sync(~0u, own_value, source);
      for (int64 at = lists + start + lane; at < lists + end; at += 32) {
        const unsigned listed = __ldg(index.columns + at), place = __ldg(index.places + at);
        const real other = __ldg(index.values + at);
        if (listed == column) line[place] += value * other;
      }
      __syncwarp();
    }
  }
  const real shift = rows.shifts[row];
#pragma unroll 8
  for (int j = lane; j < length; j += 32) line[j] = (line[j] + products[j]) + (shifts[j] + shift);
  for (int j = lane; j < length; j += 32) {
#if RADIAL
    real half_square = -line[j];
    if ((PRECISE || KIND != RBF) && half_square < (real)NEAR * -shift)
      half_square = squared_distance(rows, row, index.vectors, index.numbers[tile * index.size + j]) / 2;
    line[j] = radial_value(half_square);
#else
    line[j] = kernel_value(line[j], 1, 1, shape);
#endif
  }
  __syncwarp();
  return line;
}

// grams: (tiles, side, side), the products of each tile's heads, which become its kernel values; the padding stays.
// shifts: (count,). A warp a vector, each with `size` reals of shared memory.
KERNEL finish_grams(Index index, const real* shifts, Shape shape, int side, real* grams) {
  const int64 vector = warp_number(), tile = vector / index.size;
  if (vector >= index.count) return;
  real* products = grams + (tile * side + vector % index.size) * side;
  const real* line = kernel_line(index.vectors, index.numbers[vector], index, tile, index.size, products,
                                 shifts + tile * index.size, shape);
  for (int j = threadIdx.x % 32; j < index.size; j += 32) products[j] = line[j];
}

// matrix: (count, pitch), the products of the heads of all the vectors, which become their kernel values.
// Launched like finish_grams, once for each tile.
KERNEL finish_matrix(Index index, const real* shifts, int tile, Shape shape, int64 pitch, real* matrix) {
  const int64 vector = warp_number();
  if (vector >= index.count) return;
  const int first = tile * index.size, length = min(index.size, index.count - first);
  real* products = matrix + vector * pitch + first;
  const real* line = kernel_line(index.vectors, index.numbers[vector], index, tile, length, products, shifts + first, shape);
  for (int j = threadIdx.x % 32; j < length; j += 32) products[j] = line[j];
}

// Adds one tile's part of the sums to out: (groups, sets, out_pitch), for the n queries `numbers` and the groups
// first_group to end_group. products: (n, pitch). coefficients: (sets, count). Launched like finish_grams.
KERNEL add_sums(Entries queries, const int* numbers, int n, Index index, const real* shifts, int tile,
                const real* products, int pitch, Shape shape, const real* __restrict__ coefficients, int sets,
                const int* starts, int first_group, int end_group, double* out, int64 out_pitch) {
  const int64 query = warp_number();
  if (query >= n) return;
  const int first = tile * index.size, length = min(index.size, index.count - first);
  const real* line = kernel_line(queries, numbers[query], index, tile, length, products + query * pitch, shifts + first, shape);
  for (int group = first_group; group < end_group; group++) {
    const int start = max(starts[group] - first, 0), end = min(starts[group + 1] - first, length);
    for (int set = 0; set < sets; set++) {
      const real* own = coefficients + set * index.count + first;
      real part = 0;
#pragma unroll 4
      for (int j = start + threadIdx.x % 32; j < end; j += 32) part += own[j] * line[j];
      const double sum = warp_reduce((double)part, Add());
      if (threadIdx.x % 32 == 0) out[((int64)group * sets + set) * out_pitch + query] += sum;
    }
  }
}
