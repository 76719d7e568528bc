// What the kernels of a round leave for each other and for the host; state.py sizes it.
#include "common.cuh"

struct RoundSummary {
  // The fields of rounds.Status, which the host reads.
  double top, bottom, threshold, gap, dual, mass, spread, free, support, gain, weight, steps, moved;
  int ranks[2 * BINS];
  // Scratch. `arrivals` and `boxes` are zero between kernels.
  double room;
  unsigned arrivals, unused;
  unsigned long long boxes[THRESHOLD_BINS + 1];
  double parts[9][MOST_BLOCKS];
};

// The active variables: five arrays of n, one after the other.
struct Variables {
  double *p, *lo, *hi, *beta, *g;
  __device__ Variables(double* all, int64 n) : p(all), lo(all + n), hi(all + 2 * n), beta(all + 3 * n), g(all + 4 * n) {}
};

#define FOR_EACH(t, n) for (int t = blockIdx.x * blockDim.x + threadIdx.x; t < (n); t += gridDim.x * blockDim.x)
