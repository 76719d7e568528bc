// SMO with one thread block a QP, on its Gram matrix; cpu/smo.py follows the same steps.
//
//   maximise p.beta - beta.K.beta / 2  with  lo <= beta <= hi  and  sum(beta) fixed;   g = p - K beta
//
// A step is a chain of two block-wide argmaxes and two reads of a kernel row, so its time is all latency. An argmax is
// one max, with the index in the low bits of the key, and all other work is done while a row is on its way.
// Steps use `real` copies of g and of the room to each bound; beta itself adds up in float64.
// Options: PRECISE, UNIT_DIAGONAL (the kernel is radial), SELECTION, EACH (variables a thread: 4 or 8), TWO_SUMS.
#include "common.cuh"

#ifndef TWO_SUMS
#define TWO_SUMS 0
#endif
#define EVERY(e) _Pragma("unroll") for (int e = 0; e < EACH; e++)

struct __align__(16) Four {
  real at[4];
};
struct __align__(2 * sizeof(real)) Room {
  real up, down;
};

// A warp has a run of variables, dealt to its threads in fours so that it reads whole cache lines.
__device__ inline int variable(int e) { return threadIdx.x / 32 * 32 * EACH + e / 4 * 128 + threadIdx.x % 32 * 4 + e % 4; }

// Bit e if t is this thread's variable e, else 0.
__device__ inline unsigned own_bit(int t) {
  const unsigned offset = t - variable(0);
  return offset & ~(EACH == 8 ? 131u : 3u) ? 0 : 1 << (offset % 4 + offset / 32);
}

__device__ inline void read_line(real (&to)[EACH], const real* own_part) {
#pragma unroll
  for (int e = 0; e < EACH; e += 16 / sizeof(real)) load_now(to + e, own_part + e / 4 * 128 + e % 4);
}

__device__ inline int tagged(float value, int e) { return __float_as_int(value) & ~INDEX_MASK | variable(e); }
// Between a tagged float's bits and an int that sorts as the float does; its own inverse.
__device__ inline int flip(int bits) { return bits ^ (bits >> 31 & 0x7fffffff & ~INDEX_MASK); }

struct Descent {
  int steps;
  real gain;
};

// Takes steps until g meets `target`. `rise` and `fall` have bit e set where variable e may move that way.
__device__ inline Descent descend(const real* gram, double* beta, real (&g)[EACH], unsigned rise, unsigned fall,
                                  Room* rooms, real* shared_g, float target, int max_steps) {
  __shared__ int2 ends[32];
  __shared__ int partners[32];
  const unsigned side = EACH * blockDim.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int slot = min(lane, blockDim.x / 32 - 1);
  const real* own_part = gram + variable(0);
  real diagonal[EACH];
  float largest = 1e-20f;
  EVERY(e) {
    diagonal[e] = UNIT_DIAGONAL ? 1 : gram[variable(e) * (side + 1)];
    if ((rise | fall) >> e & 1) largest = fmaxf(largest, fabsf(diagonal[e]));
  }
  const float least_curvature = (PRECISE ? 2e-15f : 1e-6f) * (UNIT_DIAGONAL ? 1 : block_reduce(largest, Max()));

  // Threads 0 and 1 record a step for i and j during the next one, when every thread has read the old rooms.
  unsigned moved = 0;
  real change = 0, gain = 0;
  Room room_before = rooms[0];
  auto record = [&] {
    if (threadIdx.x < 2 && change != 0) {
      rooms[moved] = {room_before.up - change, room_before.down + change};
      add_without_waiting(beta + moved, change);
    }
  };
  float first_order_lead = 0;
  for (int steps = 0;; steps++) {
    float highest = -1e38f, lowest = 1e38f;
    EVERY(e) {
      const float value = __int_as_float(tagged(g[e], e));
      if (rise >> e & 1) highest = fmaxf(highest, value);
      if (fall >> e & 1) lowest = fminf(lowest, value);
    }
    int2 keys = make_int2(warp_max(flip(__float_as_int(highest))), warp_max(flip(__float_as_int(-lowest))));
    if (lane == 0) ends[warp] = keys;
    __syncthreads();
    keys = ends[slot];
    keys = make_int2(warp_max(keys.x), warp_max(keys.y));
    const unsigned i = min((unsigned)keys.x & INDEX_MASK, side - 1);
    real k_i[EACH], k_j[EACH];
    read_line(k_i, own_part + i * side);
    const real k_ii = load_now(gram + i * (side + 1));
    record();
    const float top = __int_as_float(flip(keys.x)), bottom = -__int_as_float(flip(keys.y));
    if (!(top - bottom >= target) || steps >= max_steps) return {steps, gain};

    EVERY(e) if (e % 4 == 0) *(Four*)(shared_g + variable(e)) = {{g[e], g[e + 1], g[e + 2], g[e + 3]}};
    EVERY(e) g[e] -= (top + bottom) / 2;  // g needs its precision around the threshold
    const int phase = (unsigned)steps % TRIAL_PERIOD;
    const bool second_order = SELECTION == ADAPTIVE ? (phase < 2 * TRIAL_STEPS ? phase % 2 == 0 : first_order_lead <= 0)
                                                    : SELECTION == SECOND_ORDER;
    unsigned j = keys.y & INDEX_MASK;
    if (second_order) {
      float squares[EACH];
      EVERY(e) {
        const float gap = (top - bottom) / 2 - (float)g[e];
        squares[e] = fall >> e & 1 && gap > (float)SMALLEST_GAP * (top - bottom) ? gap * gap : 0;
      }
      int best = 0;
      EVERY(e) {
        const float curvature = UNIT_DIAGONAL ? 2 - 2 * k_i[e] : k_ii + diagonal[e] - 2 * k_i[e];
        best = max(best, tagged(squares[e] * fast_reciprocal(fmaxf(curvature, least_curvature)), e));
      }
      best = warp_max(best);
      if (lane == 0) partners[warp] = best;
    }
    __syncthreads();
    if (second_order) {
      const int best = warp_max(partners[slot]);
      j = best > INDEX_MASK ? best & INDEX_MASK : j;
    }

    read_line(k_j, own_part + j * side);
    const real k_jj = load_now(gram + j * (side + 1)), k_ji = load_now(gram + (j * side + i)), k_ij = load_now(gram + (i * side + j));
    const Room room_i = rooms[i], room_j = rooms[j];
    const real gap = shared_g[i] - shared_g[j], longest = gap > 0 ? min(room_i.up, room_j.down) : 0;
    const unsigned bit_i = gap > 0 ? own_bit(i) : 0, bit_j = gap > 0 ? own_bit(j) : 0;
    moved = threadIdx.x ? j : i, room_before = threadIdx.x ? room_j : room_i;

    const real curvature = (k_ii - k_ij) + (k_jj - k_ji);
#if PRECISE
    const real step = fmin(fabs(gap) / fmax(curvature, 1e-30), longest);
#else
    const real step = fminf(fabsf(gap) * fast_reciprocal(fmaxf(curvature, 1e-30f)), longest);
#endif
    EVERY(e) g[e] -= step * (k_i[e] - k_j[e]);
    rise = (step == room_i.up ? rise & ~bit_i : rise) | bit_j;
    fall = (step == room_j.down ? fall & ~bit_j : fall) | bit_i;
    change = threadIdx.x ? -step : step;
    const real gained = step * (gap - step * curvature / 2);
    gain += gained;
    if (SELECTION == ADAPTIVE && phase < 2 * TRIAL_STEPS)
      first_order_lead = (phase ? first_order_lead : 0) + (float)gained * (second_order ? -(float)FIRST_ORDER_COST : 1);
  }
}

// Subtracts from g the middle of its violation, for the variables `own`. Returns that violation.
template <class T>
__device__ inline T centre(T (&g)[EACH], unsigned rise, unsigned fall, unsigned own) {
  T top = -INFINITE, bottom = INFINITE;
  EVERY(e) {
    if ((rise & own) >> e & 1) top = max(top, g[e]);
    if ((fall & own) >> e & 1) bottom = min(bottom, g[e]);
  }
  top = block_reduce(top, Max()), bottom = -block_reduce(-bottom, Max());
  EVERY(e) if (own >> e & 1 && top - bottom > -INFINITE) g[e] -= (top + bottom) / 2;
  return top - bottom;
}

// `descend` on the two parts of a QP in turn, until neither has a step to take.
__device__ inline Descent take_turns(const real* gram, double* beta, real (&g)[EACH], unsigned second, Room* rooms,
                                     real* shared_g, float target, int max_steps) {
  Descent all = {};
  for (unsigned own = ~second, idle_turns = 0; idle_turns < 2; own = ~own) {
    unsigned rise = 0, fall = 0;
    __syncthreads();
    EVERY(e) rise |= (rooms[variable(e)].up > 0) << e, fall |= (rooms[variable(e)].down > 0) << e;
    centre(g, rise, fall, own);
    const Descent turn = descend(gram, beta, g, rise & own, fall & own, rooms, shared_g, target, min(TURN_STEPS, max_steps - all.steps));
    all.steps += turn.steps, all.gain += turn.gain, idle_turns = turn.steps ? 0 : idle_turns + 1;
  }
  return all;
}

// g -= K beta, in float64.
__device__ inline void subtract_products(double (&g)[EACH], const real* gram, const double* beta, int width) {
  const int side = EACH * blockDim.x, lane = threadIdx.x % 32;
  for (int first = 0; first < width; first += 32) {
    const double own = first + lane < width ? __ldcg(beta + first + lane) : 0;
    for (unsigned left = __ballot_sync(~0u, own != 0); left;) {
      real lines[4][EACH];
      double multipliers[4];
#pragma unroll
      for (int i = 0; i < 4; i++, left &= left - 1) {  // four at a time, to overlap their latency
        const int source = max(__ffs(left) - 1, 0);
        multipliers[i] = __shfl_sync(~0u, own, source) * (left != 0);
        read_line(lines[i], gram + (first + source) * side + variable(0));
      }
#pragma unroll
      for (int i = 0; i < 4; i++) EVERY(e) g[e] -= multipliers[i] * lines[i][e];
    }
  }
}

// Puts a multiplier whose room ran out exactly on its bound, and lets the freest one make up the sum.
__device__ inline void settle(double* beta, const double* lo, const double* hi, int width, const Room* rooms, double total) {
  double sum = 0, most_room = 0;
  int roomiest = -1;
  __threadfence();
  __syncthreads();
  for (int t = threadIdx.x; t < width; t += blockDim.x) {
    const double value = rooms[t].up == 0 ? hi[t] : rooms[t].down == 0 ? lo[t] : fmin(fmax(__ldcg(beta + t), lo[t]), hi[t]);
    const double room = fmin(hi[t] - value, value - lo[t]);
    if (room > most_room && value != 0) most_room = room, roomiest = t;
    sum += beta[t] = value;
  }
  const double surplus = block_reduce(sum, Add()) - total, room = block_reduce(most_room, Max());
  if (block_reduce(most_room == room ? roomiest : -1, Max()) == roomiest && room > fabs(surplus)) beta[roomiest] -= surplus;
  __threadfence();
  __syncthreads();
}

// gram: (QPs, side, side), side = EACH * blockDim.x. p, lo, hi, beta, exact: (QPs, width), and with TWO_SUMS in_second.
// beta is solved in place, as BlockStop describes. If `reduction` is 0, `exact` receives its gradient; else beta must
// start at 0. results: (QPs, 2), the steps and the gain. Shared memory: 3 * side reals.
KERNEL __launch_bounds__(512, 1) smo(const real* gram, const double* p, const double* lo, const double* hi,
                                              double* beta, double* exact, int width, double tol, double reduction,
                                              int max_steps, const bool* in_second, double* results) {
  SHARED_BYTES(memory);
  const int side = EACH * blockDim.x;
  Room* rooms = (Room*)memory;
  const int64 base = blockIdx.x * (int64)width;
  gram += blockIdx.x * (int64)side * side;
  p += base, lo += base, hi += base, beta += base, exact += base;
  double total = 0, gain = 0;
  for (int t = threadIdx.x; t < width; t += blockDim.x) total += beta[t];
  total = block_reduce(total, Add());

  unsigned second = 0;
  EVERY(e) if (TWO_SUMS && variable(e) < width) second |= in_second[base + variable(e)] << e;

  int steps = 0;
  while (true) {
    double fresh[EACH];
    unsigned rise = 0, fall = 0;
    EVERY(e) fresh[e] = variable(e) < width ? p[variable(e)] : 0;
    if (!reduction) subtract_products(fresh, gram, beta, width);
    EVERY(e) {
      const int t = variable(e);
      const double value = t < width ? __ldcg(beta + t) : 0;
      const Room room = rooms[t] = t < width ? Room{(real)(hi[t] - value), (real)(value - lo[t])} : Room{};
      rise |= (room.up > 0) << e, fall |= (room.down > 0) << e;
      if (t < width && !reduction) exact[t] = fresh[e];
    }
    double violation = centre(fresh, rise, fall, ~second);
    if (TWO_SUMS) violation = fmax(violation, centre(fresh, rise, fall, second));
    if (!(violation >= tol) || steps >= max_steps) break;

    real g[EACH];
    EVERY(e) g[e] = fresh[e];
    // A little under tol, so that the recomputed gradient usually agrees at the first try.
    const float target = fmax(0.98 * tol, reduction * violation);
    real* shared_g = (real*)(rooms + side);
    const Descent descent = TWO_SUMS ? take_turns(gram, beta, g, second, rooms, shared_g, target, max_steps - steps)
                                     : descend(gram, beta, g, rise, fall, rooms, shared_g, target, max_steps - steps);
    steps += max(descent.steps, 1), gain += descent.gain;
    settle(beta, lo, hi, width, rooms, total);
    if (reduction) break;
  }
  if (threadIdx.x == 0) results[2 * blockIdx.x] = steps, results[2 * blockIdx.x + 1] = gain;
}
