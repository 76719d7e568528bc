// One level of the tree that splits shuffled picks into blocks of neighbours. Options: PRECISE, KIND.
#include "rows.cuh"

#define THREADS 256
#define SAMPLE 128  // rows that a direction is found on
#define CUT_BINS 2048

// Feature `f` of a row, roughly.
__device__ inline float feature(const uint4* rows, const real* norms, int64 row, int steps, int f) {
#if PRECISE
  return ((const double*)rows)[row * steps * 8 + f];
#else
  return from_half(((const unsigned short*)rows)[row * steps * 32 + f / 4 * 8 + f % 4]) * (RADIAL ? 1 : norms[row]);
#endif
}

// sketches: (n, width), width a multiple of 4 up to SKETCH. `scale` brings them near 1. Any grid.
KERNEL sketch_rows(const uint4* rows, const real* norms, int64 n, int steps, int width, float scale, float* sketches) {
  for (int64 at = blockIdx.x * (int64)blockDim.x + threadIdx.x; at < n * width; at += gridDim.x * blockDim.x) {
    float sum = 0;
    for (int f = at % width; f < steps * (PRECISE ? 8 : 16); f += SKETCH)
      sum += feature(rows, norms, at / width, steps, f) * (f < SKETCH || f * 0x9E3779B1u >> 31 ? scale : -scale);
    sketches[at] = sum;
  }
}

// picks: (nodes, size) variables, and row_of their rows. positions: (nodes, size), where each lies along its node's
// two-means direction, in bins from the middle of the sample. Grid: (ceil(size / THREADS), nodes).
// Every block of a node finds the same direction, which is cheaper than a launch of its own.
KERNEL __launch_bounds__(THREADS) project(const float* __restrict__ sketches, int width, const int* row_of,
                                          const int* picks, int size, float* positions) {
  __shared__ float sample[SAMPLE][SKETCH + 1], partial[THREADS / SKETCH][SKETCH], mean[SKETCH], direction[SKETCH], side[SAMPLE];
  __shared__ int sample_rows[SAMPLE];
  picks += blockIdx.y * (int64)size, positions += blockIdx.y * (int64)size;
  const int count = min(size, SAMPLE), column = threadIdx.x % SKETCH, band = threadIdx.x / SKETCH;
  const int own = blockIdx.x * THREADS + threadIdx.x;
  const float4* own_sketch = (const float4*)(sketches + (int64)row_of[picks[min(own, size - 1)]] * width);
  if (threadIdx.x < count) sample_rows[threadIdx.x] = row_of[picks[threadIdx.x]], side[threadIdx.x] = 1;
  if (threadIdx.x < SKETCH) mean[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 8
  for (int i = band; i < count; i += THREADS / SKETCH)
    sample[i][column] = column < width ? sketches[(int64)sample_rows[i] * width + column] : 0;

  auto signed_mean = [&](float* out) {
    __syncthreads();
    float sum = 0;
    for (int i = band; i < count; i += THREADS / SKETCH) sum += side[i] * (sample[i][column] - mean[column]);
    partial[band][column] = sum;
    __syncthreads();
    if (band == 0) out[column] = (partial[0][column] + partial[1][column] + partial[2][column] + partial[3][column]) / count;
    __syncthreads();
  };
  auto along = [&] {
    float position = 0;
    for (int c = 0; c < width && threadIdx.x < count; c++) position += (sample[threadIdx.x][c] - mean[c]) * direction[c];
    return position;
  };
  signed_mean(mean);
  if (band == 0) direction[column] = sample[0][column] - sample[count - 1][column];
  __syncthreads();
  for (int pass = 0; pass < 2; pass++) {
    if (threadIdx.x < count) side[threadIdx.x] = along() > 0 ? 1 : -1;
    signed_mean(direction);
  }
  const float deviation = block_reduce(fabsf(along()), Add()) / count;
  float position = 0;
  for (int c = 0; c < width; c += 4) {
    const float4 x = own_sketch[c / 4];
    position += (x.x - mean[c]) * direction[c] + (x.y - mean[c + 1]) * direction[c + 1] +
                (x.z - mean[c + 2]) * direction[c + 2] + (x.w - mean[c + 3]) * direction[c + 3];
  }
  if (own < size) positions[own] = deviation > 0 ? position / deviation * (CUT_BINS / 4) : 0;
}

// Moves the lower half of each node's picks to its front and the upper half to its back, both in their order.
// Grid: a block of 1024 for each node; size is even.
KERNEL __launch_bounds__(1024) halve(const int* picks, const float* positions, int size, int* out) {
  __shared__ int counts[CUT_BINS], edge, ties_below;
  const int64 base = blockIdx.x * (int64)size;
  picks += base, positions += base, out += base;
  auto bin = [&](int i) { return (int)fminf(fmaxf(positions[i] + CUT_BINS / 2, 0.f), CUT_BINS - 1.f); };
  counts[2 * threadIdx.x] = counts[2 * threadIdx.x + 1] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += 1024) atomicAdd(&counts[bin(i)], 1);
  __syncthreads();
  int all, passed = block_scan(counts[2 * threadIdx.x] + counts[2 * threadIdx.x + 1], all);
  for (int b = 2 * threadIdx.x; b < 2 * threadIdx.x + 2; passed += counts[b++])
    if (passed < size / 2 && passed + counts[b] >= size / 2) edge = b, ties_below = size / 2 - passed;
  __syncthreads();

  // Each warp has a run of picks. It counts those below the edge and those on it, and then places them.
  const int lane = threadIdx.x % 32, run = (size + 1023) / 1024 * 32, first = threadIdx.x / 32 * run, last = min(first + run, size);
  int64 own = 0, total;
  for (int i = first + lane; i < last; i += 32) own += bin(i) < edge ? 1 : bin(i) == edge ? 1LL << 32 : 0;
  const int64 before = __shfl_sync(~0u, block_scan(own, total), 0);
  int below = (int)before, ties = before >> 32;
  for (int start = first; start < last; start += 32) {
    const int i = start + lane, b = i < last ? bin(i) : CUT_BINS;
    const unsigned lower = __ballot_sync(~0u, b < edge), tied = __ballot_sync(~0u, b == edge), earlier = (1u << lane) - 1;
    const int tie = ties + __popc(tied & earlier), front = below + __popc(lower & earlier) + min(tie, ties_below);
    if (i < last) out[b < edge || (b == edge && tie < ties_below) ? front : size / 2 + i - front] = picks[i];
    below += __popc(lower), ties += __popc(tied);
  }
}
