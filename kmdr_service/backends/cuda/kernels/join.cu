// Posing a round's blocks, and joining their steps; cpu/state.py does the same. Options: PRECISE.
#include "round_summary.cuh"

#define THREADS 256

// posed: five arrays of `count`, as smo takes them. A block solves for its step, so it starts at zero.
// in_second, if given, marks the picks from `split` on.
KERNEL pose_blocks(double* all, int n, const int* row_of, const int* picks, int count, const RoundSummary* summary, double damping,
                   double* posed, int* rows, int split, bool* in_second) {
  const Variables v(all, n), block(posed, count);
  FOR_EACH(i, count) {
    const int t = picks[i];
    block.p[i] = (v.g[t] - summary->threshold) / damping;
    block.lo[i] = v.lo[t] - v.beta[t], block.hi[i] = v.hi[t] - v.beta[t], block.beta[i] = 0;
    rows[i] = row_of[t];
    if (in_second) in_second[i] = t >= split;
  }
}

// starts: (blocks + 1,), where each block's non-zero steps will lie; whole: {0, their number}. A block for each block.
KERNEL __launch_bounds__(THREADS) count_moved(const double* steps, int size, RoundSummary* summary, int* starts, int* whole) {
  int moved = 0;
  for (int i = threadIdx.x; i < size; i += THREADS) moved += steps[blockIdx.x * size + i] != 0;
  moved = block_reduce(moved, Add());
  if (threadIdx.x == 0) summary->parts[0][blockIdx.x] = moved;
  if (!is_last_block(&summary->arrivals)) return;
  int total;
  const int before = block_scan(threadIdx.x < gridDim.x ? (int)__ldcg(&summary->parts[0][threadIdx.x]) : 0, total);
  if (threadIdx.x < gridDim.x) starts[threadIdx.x] = before;
  if (threadIdx.x == 0) starts[gridDim.x] = whole[1] = total, whole[0] = 0, summary->moved = total;
}

// Lists the moved variables, block by block: their place among the picks, their row, and their step.
KERNEL __launch_bounds__(THREADS) list_moved(const double* steps, const int* rows, int size, const int* starts, int* moved,
                                             int* moved_rows, real* coefficients) {
  for (int first = 0, place = starts[blockIdx.x], total; first < size; first += THREADS, place += total) {
    const int i = blockIdx.x * size + first + threadIdx.x;
    const bool used = first + threadIdx.x < size && steps[i] != 0;
    const int at = place + block_scan((int)used, total);
    if (used) moved[at] = i, moved_rows[at] = rows[i], coefficients[at] = steps[i];
  }
}

// sums: (blocks, lines, pitch), each block's kernel sum in parts: at the moved rows, or if `picks` is given at all
// active variables. Grid: (blocks, blocks).
// terms: (blocks + 1, blocks), the curvatures d_i.K.d_j and then the slopes g.d_i.
KERNEL __launch_bounds__(THREADS) join_terms(const double* sums, int lines, int64 pitch, const int* starts, const int* moved,
                                             const int* picks, const double* steps, const double* slopes, double damping, double* terms) {
  double curvature = 0, slope = 0;
  for (int at = starts[blockIdx.x] + threadIdx.x; at < starts[blockIdx.x + 1]; at += THREADS) {
    const double step = steps[moved[at]];
    const int place = picks ? picks[moved[at]] : at;
    for (int line = 0; line < lines; line++) curvature += step * sums[(blockIdx.y * lines + line) * pitch + place];
    if (blockIdx.y == 0) slope += step * slopes[moved[at]] * damping;
  }
  curvature = block_reduce(curvature, Add()), slope = block_reduce(slope, Add());
  if (threadIdx.x) return;
  terms[blockIdx.y * gridDim.x + blockIdx.x] = curvature;
  if (blockIdx.y == 0) terms[gridDim.x * gridDim.x + blockIdx.x] = slope;
}

// Maximises slopes.t - t.curvatures.t / 2 over 0 <= t <= 1 by coordinate ascent. One block, a thread for each weight,
// rounded up to a warp. results: smo's, which for a single block already hold the gain.
KERNEL best_weights(const double* __restrict__ terms, int blocks, const double* results, RoundSummary* summary, double* weights) {
  __shared__ double changes[2];
  const int me = min((int)threadIdx.x, blocks - 1);
  const bool counts = threadIdx.x < blocks;
  double weight = 1, gain = results[1];
  if (blocks > 1) {
    const double own = terms[me * blocks + me], inverse = 1 / own;
    double residual = terms[blocks * blocks + me];
    weight = gain = 0;
    for (int turn = 0, block = 0; turn < JOIN_SWEEPS * blocks; turn++, block = turn & (blocks - 1)) {
      const double coupling = (terms[block * blocks + me] + terms[me * blocks + block]) / 2;
      if (threadIdx.x == block) {
        const double after = own > 0 ? fmin(fmax(weight + residual * inverse, 0.0), 1.0) : residual + own * (weight - 0.5) >= 0;
        const double change = changes[turn % 2] = after - weight;
        gain += change * (residual - change * own / 2), weight = after;
      }
      __syncthreads();
      residual -= changes[turn % 2] * coupling;
    }
  }
  if (counts) weights[me] = weight;
  gain = block_reduce(counts ? gain : 0, Add()), weight = block_reduce(counts ? weight : 0, Add());
  const double steps = block_reduce(results[2 * me], Max());
  if (threadIdx.x == 0) summary->gain = gain, summary->weight = weight / blocks, summary->steps = steps;
}

// beta += weight * step, landing exactly on bounds and keeping each block's sum. `coefficients` become the changes.
KERNEL __launch_bounds__(THREADS) take_steps(double* all, int n, const int* picks, const double* steps, const int* starts,
                                             const int* moved, const double* weights, real* coefficients) {
  const Variables v(all, n);
  const double weight = weights[blockIdx.x];
  double surplus = 0, most_room = 0, roomiest_change = 0;
  int roomiest = -1;
  for (int at = starts[blockIdx.x] + threadIdx.x; at < starts[blockIdx.x + 1]; at += THREADS) {
    const int t = picks[moved[at]];
    const double lo = v.lo[t], hi = v.hi[t], before = v.beta[t], step = steps[moved[at]];
    double after = fmin(fmax(before + weight * step, lo), hi);
    if ((1 - weight) * fabs(step) <= DUST * (hi - lo)) after = step == hi - before ? hi : step == lo - before ? lo : after;
    v.beta[t] = after, coefficients[at] = after - before, surplus += after - before;
    const double room = fmin(after - lo, hi - after);
    if (room > most_room) most_room = room, roomiest = at, roomiest_change = after - before;
  }
  surplus = block_reduce(surplus, Add());
  const double room = block_reduce(most_room, Max());
  const int chosen = block_reduce(most_room == room ? roomiest : -1, Max());
  if (chosen == roomiest && room > fabs(surplus))
    v.beta[picks[moved[chosen]]] -= surplus, coefficients[chosen] = roomiest_change - surplus;
}

// The rows of the variables `changed`, and their beta less `before` (if given), for a kernel sum; whole: {0, count}.
KERNEL list_changes(double* all, int n, const int* row_of, const double* before, const int* changed, int count, int* rows,
                    real* coefficients, int* whole) {
  FOR_EACH(i, count) {
    const int t = changed[i];
    rows[i] = row_of[t], coefficients[i] = Variables(all, n).beta[t] - (before ? before[t] : 0);
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) whole[0] = 0, whole[1] = count;
}
