// Measuring, ranking and picking variables, as rounds.py describes; cpu/ranking.py does the same.
// All kernels take up to MOST_BLOCKS blocks of THREADS. Counts are integers, so no result depends on timing.
#include "round_summary.cuh"

#define THREADS 256

// Sums (the first MAXIMA: maxima) over the grid. Returns true in the last block, where `values` are then the results.
template <int COUNT, int MAXIMA>
__device__ bool grid_reduce(double (&values)[COUNT], RoundSummary* summary) {
  __shared__ double by_warp[COUNT][THREADS / 32];
  auto over_block = [&] {
#pragma unroll
    for (int v = 0; v < COUNT; v++) {
      const double value = v < MAXIMA ? warp_reduce(values[v], Max()) : warp_reduce(values[v], Add());
      if (threadIdx.x % 32 == 0) by_warp[v][threadIdx.x / 32] = value;
    }
    __syncthreads();
#pragma unroll
    for (int v = 0; v < COUNT; v++) {
      values[v] = by_warp[v][0];
      for (int warp = 1; warp < THREADS / 32; warp++)
        values[v] = v < MAXIMA ? fmax(values[v], by_warp[v][warp]) : values[v] + by_warp[v][warp];
    }
  };
  over_block();
#pragma unroll
  for (int v = 0; v < COUNT; v++)
    if (threadIdx.x == 0) summary->parts[v][blockIdx.x] = values[v];
  if (!is_last_block(&summary->arrivals)) return false;
#pragma unroll
  for (int v = 0; v < COUNT; v++) {
    values[v] = v < MAXIMA ? -INFINITE : 0;
    for (int block = threadIdx.x; block < gridDim.x; block += THREADS) {
      const double part = __ldcg(&summary->parts[v][block]);
      values[v] = v < MAXIMA ? fmax(values[v], part) : values[v] + part;
    }
  }
  over_block();
  return true;
}

// The next three measure n variables of arrays that are `pitch` long.

// Fills the summary but for threshold, gap and ranks, which it clears.
KERNEL __launch_bounds__(THREADS) survey(double* all, int pitch, int n, RoundSummary* summary) {
  const Variables v(all, pitch);
  enum { TOP, MINUS_BOTTOM, DUAL, MASS, TOTAL, SQUARES, FREE, SUPPORT, ROOM, COUNT };
  double sums[COUNT] = {-INFINITE, -INFINITE};
  const double origin = v.p[0] - v.g[0];
  FOR_EACH(t, n) {
    const double beta = v.beta[t], g = v.g[t], f = v.p[t] - g - origin;
    const bool may_rise = beta < v.hi[t], may_fall = beta > v.lo[t];
    if (may_rise) sums[TOP] = fmax(sums[TOP], g);
    if (may_fall) sums[MINUS_BOTTOM] = fmax(sums[MINUS_BOTTOM], -g);
    sums[DUAL] += beta * (v.p[t] + g), sums[MASS] += fabs(beta), sums[TOTAL] += f, sums[SQUARES] += f * f;
    sums[FREE] += may_rise && may_fall, sums[SUPPORT] += beta != 0, sums[ROOM] += v.hi[t] - v.lo[t];
  }
  if (!grid_reduce<COUNT, 2>(sums, summary)) return;
  for (int bin = threadIdx.x; bin < 2 * BINS; bin += THREADS) summary->ranks[bin] = 0;
  if (threadIdx.x) return;
  summary->top = sums[TOP], summary->bottom = -sums[MINUS_BOTTOM], summary->dual = sums[DUAL] / 2, summary->mass = sums[MASS];
  summary->spread = sqrt(fmax(sums[SQUARES] / n - sums[TOTAL] / n * (sums[TOTAL] / n), 0.0));
  summary->free = sums[FREE], summary->support = sums[SUPPORT], summary->room = sums[ROOM];
}

// The gap's slope in b starts at minus the room to rise, and gains a variable's whole box as b passes its g.
// Boxes are added in fixed point, where all of them together make 2^60; the last bin holds the room to rise.
KERNEL __launch_bounds__(THREADS) find_threshold(double* all, int pitch, int n, RoundSummary* summary) {
  __shared__ unsigned long long boxes[THRESHOLD_BINS];
  const Variables v(all, pitch);
  const double top = summary->top, bottom = summary->bottom, unit = ldexp(1.0, 60) / summary->room;
  if (!(top > bottom)) {
    if (blockIdx.x == 0 && threadIdx.x == 0)
      summary->threshold = top == -INFINITE ? bottom : bottom == INFINITE ? top : (top + bottom) / 2;
    return;
  }
  for (int bin = threadIdx.x; bin < THRESHOLD_BINS; bin += THREADS) boxes[bin] = 0;
  __syncthreads();
  unsigned long long room = 0;
  const double per_bin = THRESHOLD_BINS / (top - bottom);
  FOR_EACH(t, n) {
    const double g = v.g[t];
    if (g < bottom || g > top) continue;
    atomicAdd(&boxes[min((int)((g - bottom) * per_bin), THRESHOLD_BINS - 1)], (unsigned long long)((v.hi[t] - v.lo[t]) * unit));
    room += (unsigned long long)((v.hi[t] - v.beta[t]) * unit);
  }
  room = block_reduce(room, Add());
  if (threadIdx.x == 0) atomicAdd(&summary->boxes[THRESHOLD_BINS], room);
  for (int bin = threadIdx.x; bin < THRESHOLD_BINS; bin += THREADS)
    if (boxes[bin]) atomicAdd(&summary->boxes[bin], boxes[bin]);
  if (!is_last_block(&summary->arrivals)) return;

  const int each = THRESHOLD_BINS / THREADS;
  unsigned long long own[each], sum = 0, total;
  for (int i = 0; i < each; i++) sum += own[i] = atomicExch(&summary->boxes[threadIdx.x * each + i], 0ULL);
  room = __ldcg(&summary->boxes[THRESHOLD_BINS]);
  unsigned long long passed = block_scan(sum, total);
  int short_bins = 0;
  for (int i = 0; i < each; i++) short_bins += (passed += own[i]) < room;
  short_bins = min(block_reduce(short_bins, Add()), THRESHOLD_BINS - 1);
  if (threadIdx.x == 0) summary->threshold = bottom + (short_bins + 0.5) / per_bin, summary->boxes[THRESHOLD_BINS] = 0;
}

// places[t] = side * BINS + bin. Fills the summary's gap and ranks.
KERNEL __launch_bounds__(THREADS) rank(double* all, int pitch, int n, RoundSummary* summary, short* places) {
  __shared__ int counts[2 * BINS];
  const Variables v(all, pitch);
  const double threshold = summary->threshold, unit = 1 / fmax(summary->top - summary->bottom, 1e-300);
  for (int bin = threadIdx.x; bin < 2 * BINS; bin += THREADS) counts[bin] = 0;
  __syncthreads();
  double gap[1] = {};
  FOR_EACH(t, n) {
    const double excess = v.g[t] - threshold, beta = v.beta[t];
    gap[0] += fmax(excess * (v.hi[t] - beta), excess * (v.lo[t] - beta)) + 0 * excess;  // fmax would hide a NaN
    const bool side = beta >= v.hi[t] || (beta > v.lo[t] && excess < 0), urgent = (side ? -excess : excess) >= 0;
    const int level = min(max((__float_as_int((float)(fabs(excess) * unit)) >> LEVEL_SHIFT) - LOWEST_LEVEL, 0), BINS / 2 - 1);
    const int place = side * BINS + (urgent ? BINS / 2 - 1 - level : BINS / 2 + level);
    places[t] = place;
    atomicAdd(&counts[place], 1);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < 2 * BINS; bin += THREADS)
    if (counts[bin]) atomicAdd(&summary->ranks[bin], counts[bin]);
  if (grid_reduce<1, 0>(gap, summary) && threadIdx.x == 0) summary->gap = gap[0];
}

struct Cuts {
  struct { int first, last, extra, ties, phase; } side[2];
};

// What a variable is to the cuts, as three counters of 21 bits: surely taken, a tie on side 0, a tie on side 1.
__device__ inline int64 standing(int place, const Cuts& cuts) {
  const int bin = place % BINS;
  const auto cut = place < BINS ? cuts.side[0] : cuts.side[1];
  return bin < cut.first ? 1 : bin > cut.last ? 0 : 1LL << (place < BINS ? 21 : 42);
}

__device__ inline int counter(int64 packed, int which) { return packed >> 21 * which & (1 << 21) - 1; }

// Each block has a run of `run` variables, a multiple of THREADS under 2^21. counters: (blocks,) packed counters.
KERNEL __launch_bounds__(THREADS) count_picks(const short* places, int n, int run, Cuts cuts, int64* counters) {
  int64 counted = 0;
  for (int t = blockIdx.x * run + threadIdx.x; t < min((int)(blockIdx.x + 1) * run, n); t += THREADS)
    counted += standing(places[t], cuts);
  counted = block_reduce(counted, Add());
  if (threadIdx.x == 0) counters[blockIdx.x] = counted;
}

// Writes the i-th selected variable to picks[(i * stride + shift) % count].
KERNEL __launch_bounds__(THREADS) write_picks(const short* places, int n, int run, Cuts cuts, const int64* counters,
                                              int64 stride, int shift, int count, int* picks) {
  int before[3] = {};
  for (int block = threadIdx.x; block < blockIdx.x; block += THREADS)
    for (int c = 0; c < 3; c++) before[c] += counter(counters[block], c);
  for (int c = 0; c < 3; c++) before[c] = block_reduce(before[c], Add());
  auto taken = [&](int64 packed) {
    int64 sum = before[0] + counter(packed, 0);
    for (int s = 0; s < 2; s++)
      sum += ((int64)(before[1 + s] + counter(packed, 1 + s)) * cuts.side[s].extra + cuts.side[s].phase) / cuts.side[s].ties;
    return sum;
  };
  int64 passed = 0, total;
  for (int first = blockIdx.x * run; first < min((int)(blockIdx.x + 1) * run, n); first += THREADS, passed += total) {
    const int t = first + threadIdx.x;
    const int64 own = t < n ? standing(places[t], cuts) : 0, earlier = passed + block_scan(own, total);
    if (!own) continue;
    const int64 i = taken(earlier);
    if (own == 1 || taken(earlier + own) > i) picks[(i * stride + shift) % count] = t;
  }
}

// Keeps the variables `kept` (count,) of `from` in `to`, with their numbers in the whole QP and their rows.
KERNEL keep_variables(const double* from, const int* from_labels, int n, const int* kept, int count, double* to, int* to_labels) {
  FOR_EACH(t, count) {
    for (int64 field = 0; field < 5; field++) to[field * count + t] = from[field * n + kept[t]];
    for (int64 field = 0; field < 2; field++) to_labels[field * count + t] = from_labels[field * n + kept[t]];
  }
}

KERNEL store_multipliers(double* active, int n, const int* numbers, double* whole, int whole_n) {
  FOR_EACH(t, n) Variables(whole, whole_n).beta[numbers[t]] = Variables(active, n).beta[t];
}

// Counts the variables whose beta is not `before` (or 0, if that is null) in the summary's `moved`, and sets `places` so
// that a cut before bin 1 selects them.
KERNEL __launch_bounds__(THREADS) mark_changed(double* all, int n, const double* before, RoundSummary* summary, short* places) {
  double changed[1] = {};
  FOR_EACH(t, n) {
    const bool differs = Variables(all, n).beta[t] != (before ? before[t] : 0);
    places[t] = differs ? 0 : 2, changed[0] += differs;
  }
  if (grid_reduce<1, 0>(changed, summary) && threadIdx.x == 0) summary->moved = changed[0];
}
