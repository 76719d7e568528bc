// The kernels of tiles.cu for wide rows, on Hopper's warp-group instructions (sm_90a). Options: KIND.
//
// A block makes tiles of 128 x 128. Each of its two warp groups reads 64 rows straight into registers, while the copy
// engine streams the columns through shared memory. The groups never wait for each other, so one multiplies while the
// other adds and takes exponentials.
#include "rows.cuh"

#define THREADS 256
#define TILE MATRIX_TILE
#define STAGE_BYTES (TILE * STAGE_STEPS * 64)
#define LAG 2  // a stage is refilled so many turns after its use, by when the other group has finished with it too

// Lays rows out as the tensor cores read columns. out: (stages of a row, padded / 8, STAGE_STEPS, 4, 8) uint4, where the
// 4 are the high and then the low halves of a step, and the 8 are rows. So TILE rows from any multiple of 8 on are one copy.
// There are padded / side matrices of `side` rows; past its n rows, each repeats the last. `indices` (matrices, n) names
// the rows, if given. `count`, if given, replaces n. Grid: (ceil(padded / 64), stages of a row).
KERNEL arrange(const uint4* __restrict__ rows, const int* indices, int n, const int* count, int side, int padded, int steps,
               uint4* __restrict__ out) {
  const int at = blockIdx.x * 64 + threadIdx.x / 32 * 8 + threadIdx.x % 8, part = threadIdx.x % 32 / 8;
  if (count) n = *count;
  if (at >= padded || !n || at % side >= n + 2 * TILE) return;
  const int place = at / side * n + min(at % side, n - 1), step = blockIdx.y * STAGE_STEPS + part;
  const uint4* from = rows + ((indices ? indices[place] : place) * (int64)steps + step) * 4;
  uint4 x[4] = {};
  if (step < steps) x[0] = from[0], x[1] = from[1], x[2] = from[2], x[3] = from[3];
  out += (blockIdx.y * (int64)padded + at / 8 * 8) * STAGE_STEPS * 4 + part * 32 + at % 8;
  out[0] = make_uint4(x[0].x, x[1].x, x[2].x, x[3].x), out[8] = make_uint4(x[0].y, x[1].y, x[2].y, x[3].y);
  out[16] = make_uint4(x[0].z, x[1].z, x[2].z, x[3].z), out[24] = make_uint4(x[0].w, x[1].w, x[2].w, x[3].w);
}

#define EIGHT(c, i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), "+f"(c[i + 4]), "+f"(c[i + 5]), "+f"(c[i + 6]), "+f"(c[i + 7])
#define ALL(c) EIGHT(c, 0), EIGHT(c, 8), EIGHT(c, 16), EIGHT(c, 24), EIGHT(c, 32), EIGHT(c, 40), EIGHT(c, 48), EIGHT(c, 56)

// c = a b + (ADD ? c : 0), for the group's 64 rows and the halves of one step of TILE columns at `address`.
template <int ADD>
__device__ inline void multiply(float (&c)[64], const unsigned (&a)[4], unsigned address) {
  const unsigned long long descriptor = address / 16 | 128ULL / 16 << 16 | STAGE_STEPS * 512ULL / 16 << 32;
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %69, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"
      "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63},"
      "{%64,%65,%66,%67}, %68, add, 1, 1, 0; }"
      : ALL(c)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "n"(ADD));
}

__device__ inline void wait_at(unsigned barrier, unsigned parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

__device__ inline int own_row(int half) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half; }

// Calls finish(tile, products) for `tiles` tiles of the arranged columns, from `first` on. `upper` and `lower` are the
// thread's two rows. products[4 * e + 2 * half + i] is that of own_row(half) and column 8 * e + threadIdx.x % 4 * 2 + i.
template <class Finish>
__device__ inline void for_each_tile(const uint4* upper, const uint4* lower, const uint4* columns, int padded, int first,
                                     int tiles, int steps, Finish finish) {
  SHARED_BYTES(memory);
  __shared__ unsigned long long barriers[2][STAGES];
  const unsigned stages = __cvta_generic_to_shared(memory), full = __cvta_generic_to_shared(barriers), empty = full + 8 * STAGES;
  const int depth = (steps + STAGE_STEPS - 1) / STAGE_STEPS, turns = tiles * depth;
  auto fetch = [&](int turn) {
    const unsigned slot = (unsigned)turn % STAGES;
    const uint4* from = columns + (turn % depth * (int64)padded + first + turn / depth * TILE) * STAGE_STEPS * 4;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%3], %1, [%0];"
                 ::"r"(full + 8 * slot), "n"(STAGE_BYTES), "r"(stages + slot * STAGE_BYTES), "l"(from) : "memory");
  };
  if (threadIdx.x == 0) {
    for (int slot = 0; slot < STAGES; slot++)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%1], %2;"
                   ::"r"(full + 8 * slot), "r"(empty + 8 * slot), "n"(THREADS / 32) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    for (int turn = 0; turn < min(STAGES, turns); turn++) fetch(turn);
  }
  uint4 next[STAGE_STEPS][2];
  auto read_rows = [&](int first_step) {
#pragma unroll
    for (int i = 0; i < 2 * STAGE_STEPS; i++) {  // past a row's end the columns are zeros, so any step will do
      uint4& to = next[i / 2][i % 2];
      const uint4* from = (i % 2 ? lower : upper) + 4 * min(first_step + i / 2, steps - 1) + threadIdx.x % 4;
      asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w) : "l"(from));
    }
  };
  read_rows(0);
  __syncthreads();

  float c[64] = {};
  for (unsigned tile = 0, turn = 0; tile < tiles; tile++) {
    float products[64] = {};
#pragma unroll 1
    for (int stage = 0; stage < depth; stage++, turn++) {
      unsigned high[STAGE_STEPS][4], low[STAGE_STEPS][4];
#pragma unroll
      for (int i = 0; i < 2 * STAGE_STEPS; i++) {
        const uint4& x = next[i / 2][i % 2];
        asm volatile("mov.b32 %0, %4; mov.b32 %1, %5; mov.b32 %2, %6; mov.b32 %3, %7;"
                     : "=r"(high[i / 2][i % 2]), "=r"(high[i / 2][2 + i % 2]), "=r"(low[i / 2][i % 2]), "=r"(low[i / 2][2 + i % 2])
                     : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w));
      }
      read_rows(stage + 1 < depth ? (stage + 1) * STAGE_STEPS : 0);
      if (threadIdx.x == 0 && turn >= LAG && turn - LAG + STAGES < turns) {
        wait_at(empty + 8 * ((turn - LAG) % STAGES), (turn - LAG) / STAGES % 2);
        fetch(turn - LAG + STAGES);
      }
      __syncwarp();
      const unsigned slot = turn % STAGES, address = stages + slot * STAGE_BYTES;
      wait_at(full + 8 * slot, turn / STAGES % 2);
      asm volatile("wgmma.fence.sync.aligned;" : ALL(c)::"memory");
#pragma unroll
      for (int step = 0; step < STAGE_STEPS; step++) {
        if (step == 0) multiply<0>(c, low[step], address);
        else multiply<1>(c, low[step], address + 512 * step);
        multiply<1>(c, high[step], address + 512 * step + 256);
      }
#pragma unroll
      for (int step = 0; step < STAGE_STEPS; step++) multiply<1>(c, high[step], address + 512 * step);
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : ALL(c)::"memory");
      if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty + 8 * slot) : "memory");
      // Added outside the tensor cores, whose rounding towards zero would build up over many steps.
#pragma unroll
      for (int i = 0; i < 64; i++) products[i] += c[i];
    }
    finish(tile, products);
  }
}

// As in tiles.cu, given b's rows arranged too, with a side of TILE * gridDim.y. A matrix has `height` rows of tiles.
// Grid: (rows of tiles in a band, columns of tiles, bands * matrices), so that the blocks running together share both sides.
// Shared memory: STAGES * STAGE_BYTES.
KERNEL __launch_bounds__(THREADS, 1) kernel_matrix(
    const uint4* a_rows, const float* a_norms, int a_count, const uint4* b_rows, const float* b_norms, int b_count,
    const int* indices, int mirrored, Shape shape, float* out, const uint4* arranged, int padded, int height) {
  const int bands = (height + gridDim.x - 1) / gridDim.x, matrix = blockIdx.z / bands, width = 4 * shape.steps;
  const int top = (blockIdx.z % bands * gridDim.x + blockIdx.x) * TILE, left = blockIdx.y * TILE;
  if (top >= height * TILE || (mirrored && top > left)) return;
  auto row = [&](int i, int count) -> int64 { return indices ? indices[matrix * (int64)a_count + min(i, count - 1)] : min(i, count - 1); };
  const int64 rows[2] = {row(top + own_row(0), a_count), row(top + own_row(1), a_count)}, pitch = gridDim.y * TILE;
  __shared__ float2 column_norms[TILE / 2];
  if (threadIdx.x < TILE) ((float*)column_norms)[threadIdx.x] = b_norms[row(left + threadIdx.x, b_count)];
  const float norms[2] = {a_norms[rows[0]], a_norms[rows[1]]};
  out += matrix * pitch * height * TILE;

  auto write = [&](int, const float (&products)[64]) {
    unsigned long long near = 0;
#pragma unroll
    for (int at = 0; at < 64; at += 2) {
      const int half = at / 2 % 2, column = at / 4 * 8 + threadIdx.x % 4 * 2;
      const float2 other = column_norms[column / 2];
      const float2 value = {kernel_value(products[at], norms[half], other.x, shape), kernel_value(products[at + 1], norms[half], other.y, shape)};
      near |= (is_near(products[at], norms[half], other.x) + 2ULL * is_near(products[at + 1], norms[half], other.y)) << at;
      const int64 i = top + own_row(half), j = left + column;
      *(float2*)(out + i * pitch + j) = value;
      if (mirrored && top != left) out[j * pitch + i] = value.x, out[(j + 1) * pitch + i] = value.y;
    }
    for (; near; near &= near - 1) {
      const int at = __ffsll(near) - 1, i = top + own_row(at / 2 % 2), j = left + at / 4 * 8 + threadIdx.x % 4 * 2 + at % 2;
      out[i * pitch + j] = near_value(a_rows + row(i, a_count) * width, b_rows + row(j, b_count) * width, shape.steps);
      if (mirrored && top != left) out[j * pitch + i] = out[i * pitch + j];
    }
  };
  for_each_tile(a_rows + rows[0] * width, a_rows + rows[1] * width, arranged, padded, matrix * pitch + left, 1, shape.steps, write);
}

// As in narrow_sums.cu, with query tiles of TILE rows and the vectors arranged too. Blocks go through BAND query tiles,
// then the lines of `out`, then the bands. Shared memory: STAGES * STAGE_BYTES.
KERNEL __launch_bounds__(THREADS, 1) kernel_sums(
    const uint4* queries, const float* query_norms, int n, const int* count, const uint4* vectors,
    const float* __restrict__ vector_norms, const float* __restrict__ coefficients, const int* starts, int splits,
    int query_tiles, Shape shape, double* out, int64 pitch, const uint4* arranged, int padded) {
  const int lines = gridDim.x / ((query_tiles + BAND - 1) / BAND * BAND), width = 4 * shape.steps;
  const int query_tile = blockIdx.x / (BAND * lines) * BAND + blockIdx.x % BAND;
  if (count) n = *count;
  if (query_tile * TILE >= n) return;
  const Share share(starts, splits, query_tiles, TILE, TILE, blockIdx.x / BAND % lines * query_tiles + query_tile);
  const int first = share.first / 8 * 8, tiles = share.first < share.last ? (share.last - first + TILE - 1) / TILE : 0;
  const int64 rows[2] = {min(share.first_query + own_row(0), n - 1), min(share.first_query + own_row(1), n - 1)};
  RowSum sums[2];
  sums[0].norm = query_norms[rows[0]], sums[1].norm = query_norms[rows[1]];

  __shared__ float4 sides[THREADS / 32][TILE / 2];
  auto add = [&](int tile, const float (&products)[64]) {
    const int left = first + tile * TILE;
    float4* own = sides[threadIdx.x / 32];
    __syncwarp();
#pragma unroll
    for (int at = threadIdx.x % 32; at < TILE; at += 32) {
      const int vector = max(min(left + at, share.last - 1), share.first);
      float* side = (float*)(own + at / 2) + at % 2;
      side[0] = vector_norms[vector], side[2] = vector == left + at ? coefficients[vector] : 0;
    }
    __syncwarp();
#pragma unroll
    for (int at = 0; at < 64; at += 2) sums[at / 2 % 2].add(products[at], products[at + 1], own[at / 4 * 4 + threadIdx.x % 4], at / 4, shape);
    const int column = left + threadIdx.x % 4 * 2, others = (column < share.first) + 2 * (column + 1 < share.first);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      sums[half].near &= ~others;  // vectors of the group before
      sums[half].add_near(queries + rows[half] * width, vectors, coefficients, left, share.last, shape.steps);
      sums[half].carry();
    }
  };
  for_each_tile(queries + rows[0] * width, queries + rows[1] * width, arranged, padded, first, tiles, shape.steps, add);
#pragma unroll
  for (int half = 0; half < 2; half++) sums[half].write(out + share.line * pitch, share.first_query + own_row(half), n);
}
