// SMO with one thread block a programme, on its Gram matrix; cpu/smo.py follows the same steps.
//
//   maximise p.beta - beta.K.beta / 2  with  lo <= beta <= hi  and  sum(beta) fixed;   g = p - K beta
//
// A step is a chain of two block-wide argmaxes and two reads of a Gram line, so its time is all latency. An argmax is
// one integer max, with the index in the low bits of the key. Everything else that a step needs (beta and its bounds
// in float64, exact entries of g) is fetched while a line is on its way.
// Options: PRECISE, UNIT_DIAGONAL (the kernel is RBF), EACH (variables a thread, a multiple of 4).
#include "common.cuh"

#define INDEX_MASK 0x1fff
#define OPEN 1e-30f  // not 0: a zero with an index in its low bits is subnormal, and would be flushed
#define BARRED -1e38f
#define SECOND_ORDER 0
#define ADAPTIVE 2
#define SMALLEST_GAP (1.f / 64)
#define TRIAL_STEPS 16
#define TRIAL_PERIOD 256
#define FIRST_ORDER_COST 0.6f

struct __align__(16) Four {
  real at[4];
};

// A warp has a run of variables, dealt to its threads in fours so that it reads whole lines of memory.
__device__ inline int variable(int e) { return threadIdx.x / 32 * 32 * EACH + e / 4 * 128 + threadIdx.x % 32 * 4 + e % 4; }

__device__ inline void read_line(real (&to)[EACH], const real* __restrict__ line) {
#pragma unroll
  for (int e = 0; e < EACH; e += 4) {
    const Four four = *(const Four*)(line + variable(e));
#pragma unroll
    for (int i = 0; i < 4; i++) to[e + i] = four.at[i];
  }
}

__device__ inline int flip_negatives(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }
__device__ inline float tagged(float value, int e) { return __int_as_float(__float_as_int(value) & ~INDEX_MASK | variable(e)); }
__device__ inline int key_of(float tagged_value) {
  const int bits = __float_as_int(tagged_value);
  return bits ^ (bits >> 31 & 0x7fffffff & ~INDEX_MASK);
}
__device__ inline float value_of(int key) { return __int_as_float(flip_negatives(key & ~INDEX_MASK | (INDEX_MASK + 1) / 2)); }

// gram: (programmes, side, side), side = EACH * blockDim.x. p, lo, hi, beta, exact: (programmes, width).
// beta is solved in place, as BlockStop describes; if `reduction` is 0, `exact` receives its gradient.
// results: (programmes, 2), the steps and the gain. Shared memory: `side` reals.
KERNEL __launch_bounds__(MOST_THREADS) smo(const real* __restrict__ gram, const double* p, const double* __restrict__ lo,
                                   const double* __restrict__ hi, double* beta, double* exact, int width, double tol,
                                   double reduction, int max_steps, int selection, double* results) {
  SHARED_BYTES(memory);
  real* shared_g = (real*)memory;
  __shared__ int2 ends[32];
  __shared__ int partners[32];
  const int side = EACH * blockDim.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int slot = min(lane, warps - 1);
  const int64 base = blockIdx.x * (int64)width;
  gram += blockIdx.x * (int64)side * side;
  p += base, lo += base, hi += base, beta += base, exact += base;

  real diagonal[EACH];
  float largest = 1e-20f;
#pragma unroll
  for (int e = 0; e < EACH; e++) {
    diagonal[e] = UNIT_DIAGONAL ? 1 : gram[variable(e) * (int64)(side + 1)];
    if (variable(e) < width && lo[variable(e)] < hi[variable(e)]) largest = fmaxf(largest, fabsf(diagonal[e]));
  }
  const float least_curvature = (PRECISE ? 2e-15f : 1e-6f) * (UNIT_DIAGONAL ? 1 : block_reduce(largest, Max()));

  int steps = 0;
  double gain = 0;
  while (true) {
    // The gradient from scratch, in float64. Refinement's blocks start at zero, where it is p.
    double fresh[EACH], top = -INFINITE, bottom = INFINITE;
    float rise[EACH], fall[EACH];  // whether the variable may move that way, as a term of its key
#pragma unroll
    for (int e = 0; e < EACH; e++) fresh[e] = variable(e) < width ? p[variable(e)] : 0;
    for (int first = 0; first < width && !reduction; first += 32) {
      const double own = first + lane < width ? beta[first + lane] : 0;
      for (unsigned left = __ballot_sync(~0u, own != 0); left;) {
        real lines[4][EACH];
        double multipliers[4];
#pragma unroll
        for (int i = 0; i < 4; i++, left &= left - 1) {  // four at a time, to overlap their latency
          const int source = max(__ffs(left) - 1, 0);
          multipliers[i] = __shfl_sync(~0u, own, source) * (left != 0);
          read_line(lines[i], gram + (first + source) * side);
        }
#pragma unroll
        for (int i = 0; i < 4 * EACH; i++) fresh[i % EACH] -= multipliers[i / EACH] * lines[i / EACH][i % EACH];
      }
    }
#pragma unroll
    for (int e = 0; e < EACH; e++) {
      const int t = variable(e);
      rise[e] = t < width && beta[t] < hi[t] ? OPEN : BARRED;
      fall[e] = t < width && beta[t] > lo[t] ? OPEN : BARRED;
      if (rise[e] > 0) top = fmax(top, fresh[e]);
      if (fall[e] > 0) bottom = fmin(bottom, fresh[e]);
      if (t < width && !reduction) exact[t] = fresh[e];
    }
    top = block_reduce(top, Max()), bottom = -block_reduce(-bottom, Max());
    if (!(top - bottom >= tol) || steps >= max_steps) break;
    const float target = fmax(0.98 * tol, reduction * (top - bottom));

    real g[EACH];  // kept centred on the threshold, where its precision is needed
#pragma unroll
    for (int e = 0; e < EACH; e++) g[e] = fresh[e] - (top + bottom) / 2;
    const int first_step = steps;
    int i = -1, j = -1;
    double beta_i, beta_j;
    float first_order_lead = 0;
    for (;; steps++) {
      float best_rise = -3e38f, best_fall = -3e38f;
#pragma unroll
      for (int e = 0; e < EACH; e++) {
        best_rise = fmaxf(best_rise, tagged(rise[e] + (float)g[e], e));
        best_fall = fmaxf(best_fall, tagged(fall[e] - (float)g[e], e));
      }
      int2 keys = make_int2(warp_max(key_of(best_rise)), warp_max(key_of(best_fall)));
      if (lane == 0) ends[warp] = keys;
      __syncthreads();
      // Only now has every thread read the last step's multipliers.
      if (threadIdx.x == 0 && i >= 0) beta[i] = beta_i, beta[j] = beta_j;
      keys = ends[slot];
      keys = make_int2(warp_max(keys.x), warp_max(keys.y));
      i = keys.x & INDEX_MASK, j = keys.y & INDEX_MASK;
      const float g_top = value_of(keys.x), g_bottom = -value_of(keys.y), violation = g_top - g_bottom;
      if (!(violation >= target) || steps >= max_steps) break;

      const real* __restrict__ line_i = gram + i * side;
      real k_i[EACH], k_j[EACH];
      read_line(k_i, line_i);
      const real k_ii = line_i[i];
#pragma unroll
      for (int e = 0; e < EACH; e += 4) *(Four*)(shared_g + variable(e)) = {{g[e], g[e + 1], g[e + 2], g[e + 3]}};
      const int phase = (steps - first_step) % TRIAL_PERIOD;
      const bool second_order = selection == ADAPTIVE ? (phase < 2 * TRIAL_STEPS ? phase % 2 == 0 : first_order_lead <= 0)
                                                      : selection == SECOND_ORDER;
      if (second_order) {
        float best = 0;
#pragma unroll
        for (int e = 0; e < EACH; e++) {
          const float gap = g_top - (float)g[e] + fall[e], square = gap > SMALLEST_GAP * violation ? gap * gap : 0;
          const float curvature = UNIT_DIAGONAL ? 2 - 2 * k_i[e] : k_ii + diagonal[e] - 2 * k_i[e];
          best = fmaxf(best, tagged(fminf(square * fast_reciprocal(fmaxf(curvature, least_curvature)), 1e38f), e));
        }
        const int key = warp_max(__float_as_int(best));
        if (lane == 0) partners[warp] = key;
      }
      __syncthreads();
      if (second_order) {
        const int key = warp_max(partners[slot]);
        if (key > INDEX_MASK) j = key & INDEX_MASK;
      }

      const real* __restrict__ line_j = gram + j * side;
      read_line(k_j, line_j);
      const real curvature = (k_ii - line_j[i]) + (line_j[j] - line_i[j]), gap = shared_g[i] - shared_g[j];
      const double hi_i = hi[i], lo_i = lo[i], hi_j = hi[j], lo_j = lo[j];
      beta_i = beta[i], beta_j = beta[j];
      const double room_i = hi_i - beta_i, room_j = beta_j - lo_j;
#if PRECISE
      const double newton = fmax(gap, 0.0) / fmax(curvature, 1e-30);
#else
      const double newton = fmaxf(gap, 0.f) * fast_reciprocal(fmaxf(curvature, 1e-30f));
#endif
      const double step = fmin(newton, fmin(room_i, room_j));
      const real length = step, middle = (g_top + g_bottom) / 2;
      beta_i = step == room_i ? hi_i : fmin(beta_i + step, hi_i);
      beta_j = step == room_j ? lo_j : fmax(beta_j - step, lo_j);
#pragma unroll
      for (int e = 0; e < EACH; e++) g[e] -= length * (k_i[e] - k_j[e]) + middle;
      if ((unsigned)i / (32 * EACH) == warp || (unsigned)j / (32 * EACH) == warp)
#pragma unroll
        for (int e = 0; e < EACH; e++) {
          if (variable(e) == i) rise[e] = beta_i < hi_i ? OPEN : BARRED, fall[e] = beta_i > lo_i ? OPEN : BARRED;
          if (variable(e) == j) rise[e] = beta_j < hi_j ? OPEN : BARRED, fall[e] = beta_j > lo_j ? OPEN : BARRED;
        }
      const real gained = length * (gap - length * curvature / 2);
      gain += gained;
      if (phase < 2 * TRIAL_STEPS)
        first_order_lead = (phase ? first_order_lead : 0) + (float)gained * (second_order ? -FIRST_ORDER_COST : 1);
    }
    if (reduction) break;
    steps = max(steps, first_step + 1);
    __syncthreads();  // for the last step's multipliers
  }
  if (threadIdx.x == 0) results[2 * blockIdx.x] = steps, results[2 * blockIdx.x + 1] = gain;
}
