// The fused kernel sum of narrow_sums.cu on Hopper's warp-group instructions (sm_90a). They run asynchronously, so
// one group's products overlap another's exponentials. Options: KIND, STEPS (1 to 8), FRAGMENTS (of 16 queries in
// a warp), TILE (vectors in shared memory at a time).
#include "rows.cuh"

#define THREADS 512
#define CHUNK 64              // vectors in one instruction
#define OPERAND (CHUNK * 32)  // bytes: the high or the low halves of 16 features of a chunk
#define BUFFER (TILE * STEPS * 64)

#define EIGHT(c, i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), "+f"(c[i + 4]), "+f"(c[i + 5]), "+f"(c[i + 6]), "+f"(c[i + 7])

// c = a b + (ADD ? c : 0), for 64 queries in the group's registers and a chunk at `address` in shared memory.
// An operand is 8 x 8 blocks of 128 bytes: the second 8 features are 128 bytes on, the next 8 vectors 256.
template <int ADD>
__device__ inline void multiply(float (&c)[32], const unsigned (&a)[4], unsigned address) {
  const unsigned long long descriptor = address / 16 | 128ULL / 16 << 16 | 256ULL / 16 << 32;
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31},"
      "{%32,%33,%34,%35}, %36, add, 1, 1, 0; }"
      : EIGHT(c, 0), EIGHT(c, 8), EIGHT(c, 16), EIGHT(c, 24)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "n"(ADD));
}

// The arguments and the output are those of narrow_sums.cu; a query tile has THREADS / 2 * FRAGMENTS rows.
// Shared memory: 2 * BUFFER bytes.
KERNEL __launch_bounds__(THREADS, 1) kernel_sums(
    const unsigned* __restrict__ queries, const float* __restrict__ query_norms, int n, const int* count,
    const uint2* __restrict__ vectors, const float* __restrict__ vector_norms, const float* __restrict__ coefficients,
    const int* starts, int splits, int query_tiles, Shape shape, double* __restrict__ out, int64 pitch) {
  SHARED_BYTES(tiles);
  __shared__ float4 sides[2][TILE / 2];
  const Share share(starts, splits, query_tiles, THREADS / 2 * FRAGMENTS, CHUNK);
  if (count) n = *count;
  if (share.first_query >= n) return;
  const int lane = threadIdx.x % 32, first_row = share.first_query + threadIdx.x / 32 * 16 * FRAGMENTS + lane / 4;

  auto fetch = [&](int buffer, int first) {
#pragma unroll 1
    for (int chunk = threadIdx.x / 256; chunk < TILE / CHUNK; chunk += THREADS / 256) {  // an operand is 256 copies
      const int64 vector = min(first + chunk * CHUNK + threadIdx.x / 32 % 8 * 8 + lane / 2 % 8, share.last - 1);
      const uint2* from = vectors + vector * STEPS * 8 + lane / 16 * 4 + lane % 2 * 2;
      uint2* to = (uint2*)(tiles + buffer * BUFFER + chunk * 2 * STEPS * OPERAND) + threadIdx.x % 256;
#pragma unroll
      for (int operand = 0; operand < 2 * STEPS; operand++) copy_async(to + operand * 256, from + operand / 2 * 8 + operand % 2);
    }
    fetch_sides<TILE, THREADS>(sides[buffer], vector_norms, coefficients, first, share.last);
    end_copy_group();
  };
  if (share.first < share.last) fetch(0, share.first);

  unsigned own[FRAGMENTS][STEPS][2][4];  // high and low halves
  RowSum sums[2 * FRAGMENTS];
#pragma unroll
  for (int r = 0; r < 2 * FRAGMENTS; r++) {
    const int64 row = min(first_row + 8 * r, n - 1);
    sums[r].norm = query_norms[row];
#pragma unroll
    for (int i = 0; i < 4 * STEPS; i++)  // features 2 t and 2 t + 1, and the pair 8 further on, for t = lane % 4
      own[r / 2][i / 4][i % 2][r % 2 + i % 4 / 2 * 2] = queries[row * STEPS * 16 + i / 2 * 8 + lane % 4 / 2 * 4 + i % 2 * 2 + lane % 2];
  }

  float c[32] = {};
  for (int first = share.first, buffer = 0; first < share.last; first += TILE, buffer ^= 1) {
    wait_for_copies<0>();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (first + TILE < share.last) fetch(buffer ^ 1, first + TILE);
#pragma unroll 1
    for (int chunk = 0; chunk < TILE / CHUNK && first + chunk * CHUNK < share.last; chunk++) {
      const unsigned address = __cvta_generic_to_shared(tiles) + buffer * BUFFER + chunk * 2 * STEPS * OPERAND;
#pragma unroll
      for (int s = 0; s < FRAGMENTS; s++) {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
          if (step == 0) multiply<0>(c, own[s][step][1], address);
          else multiply<1>(c, own[s][step][1], address + 2 * step * OPERAND);
          multiply<1>(c, own[s][step][0], address + (2 * step + 1) * OPERAND);
        }
#pragma unroll
        for (int step = 0; step < STEPS; step++) multiply<1>(c, own[s][step][0], address + 2 * step * OPERAND);
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                     : EIGHT(c, 0), EIGHT(c, 8), EIGHT(c, 16), EIGHT(c, 24)::"memory");
#pragma unroll
        for (int eighth = 0; eighth < CHUNK / 8; eighth++) {
          const float4 side = sides[buffer][chunk * CHUNK / 2 + 4 * eighth + lane % 4];
          // Short rows are bound by the unit for exponentials, which takes the square roots too.
          // The vector alone decides, so that a query's rounding does not depend on its place among the others.
          const bool by_polynomial = KIND == RBF ? STEPS <= 2 && eighth == 0 : eighth % 2 == 0;
          sums[2 * s].add(c[4 * eighth], c[4 * eighth + 1], side, eighth, shape, by_polynomial);
          sums[2 * s + 1].add(c[4 * eighth + 2], c[4 * eighth + 3], side, eighth, shape, by_polynomial);
        }
#pragma unroll
        for (int r = 2 * s; r < 2 * s + 2; r++) {
          const uint4* query = (const uint4*)queries + (int64)min(first_row + 8 * r, n - 1) * STEPS * 4;
          sums[r].add_near(query, (const uint4*)vectors, coefficients, first + chunk * CHUNK, share.last, STEPS);
        }
      }
    }
#pragma unroll
    for (int r = 0; r < 2 * FRAGMENTS; r++) sums[r].carry();
  }
#pragma unroll
  for (int r = 0; r < 2 * FRAGMENTS; r++) sums[r].write(out + share.line * pitch, first_row + 8 * r, n);
}
