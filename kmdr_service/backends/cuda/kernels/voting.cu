// From kernel sums to the outputs of the pairs of classes, their votes and probabilities; backends/voting.py does the same.
// `outputs` is (pairs, n). Unless stated, the grid is (ceil(n / 128), classes) blocks of 128.
#include "common.cuh"

#define QUERY const int64 query = blockIdx.x * blockDim.x + threadIdx.x; const int own = blockIdx.y, classes = gridDim.y; if (query >= n) return

__device__ inline int64 pair_of(int a, int b, int classes) {
  const int first = min(a, b);
  return first * (2 * classes - first - 1) / 2 + max(a, b) - first - 1;
}

// sums: (classes, classes - 1, n) if `by_class`, and else (pairs, n).
KERNEL join_pairs(const double* __restrict__ sums, int by_class, const double* intercepts, int n, double* __restrict__ outputs) {
  QUERY;
#pragma unroll 4
  for (int rival = own + 1; rival < classes; rival++) {
    const int64 pair = pair_of(own, rival, classes), sets = classes - 1;
    const double sum = by_class ? sums[(own * sets + rival - 1) * n + query] + sums[(rival * sets + own) * n + query] : sums[pair * n + query];
    outputs[pair * n + query] = sum + intercepts[pair];
  }
}

// scores: (n, classes)
KERNEL count_votes(const double* __restrict__ outputs, int n, double* __restrict__ scores) {
  QUERY;
  int votes = 0;
  double confidence = 0;
#pragma unroll 4
  for (int rival = 0; rival < classes; rival++) {
    if (rival == own) continue;
    const double output = outputs[pair_of(own, rival, classes) * n + query];
    votes += (output > 0) == (own < rival), confidence += own < rival ? output : -output;
  }
  scores[query * classes + own] = votes + confidence / (3 * (fabs(confidence) + 1));
}

// out: (n, classes - 1)
KERNEL own_pairs(const double* outputs, int n, const int* truth, double* out) {
  QUERY;
  const int label = truth[query];
  if (own != label) out[query * (classes - 1) + own - (own > label)] = outputs[pair_of(own, label, classes) * n + query];
}

// sigmoids: (pairs, 2). systems: (n, classes, classes), scratch. out: (n, classes).
// A block for each query, with a thread for each class, rounded up to whole warps.
KERNEL __launch_bounds__(1024) couple(const double* __restrict__ outputs, int n, int classes, const double* sigmoids,
                                      double* __restrict__ systems, double* out) {
  __shared__ double shared_direction[1024];
  const int own = threadIdx.x;
  const bool counts = own < classes;
  double* column = systems + blockIdx.x * (int64)classes * classes + own;
  double diagonal = 1;
  for (int rival = 0; counts && rival < classes; rival++) {
    if (rival == own) continue;
    const int64 pair = pair_of(own, rival, classes);
    const double exponent = outputs[pair * n + blockIdx.x] * sigmoids[2 * pair] + sigmoids[2 * pair + 1];
    const double first_wins = fmin(fmax(1 / (1 + exp(exponent)), MIN_PAIR_PROBABILITY), 1 - MIN_PAIR_PROBABILITY);
    const double loses = own < rival ? 1 - first_wins : first_wins;
    column[rival * classes] = -first_wins * (1 - first_wins), diagonal += loses * loses;
  }
  if (counts) column[own * classes] = diagonal - 1;

  double solution = 0, residual = counts, direction = residual / diagonal;
  double size = block_reduce(residual * direction, Add());
  const double enough = COUPLING_ERROR * COUPLING_ERROR * size;
  for (int step = 0; step < COUPLING_STEPS && size > enough; step++) {
    shared_direction[own] = direction;
    double product = block_reduce(direction, Add()) * counts;
    for (int rival = 0; counts && rival < classes; rival++) product += column[rival * classes] * shared_direction[rival];
    const double length = size / block_reduce(direction * product, Add()), before = size;
    solution += length * direction, residual -= length * product;
    size = block_reduce(residual * residual / diagonal, Add());
    direction = residual / diagonal + size / before * direction;
  }
  solution = fmax(solution, 0.0);
  const double total = block_reduce(solution, Add());
  if (counts) out[blockIdx.x * (int64)classes + own] = solution / total;
}
