// How rows lie in memory, and how a kernel value is made of their product.
//
// A row is `steps` steps of four uint4. PRECISE: a uint4 holds 2 float64 features. Otherwise it holds 4 features as
// x = h + l in float16, (h0 h1, h2 h3, l0 l1, l2 l3), which is just what one thread gives the tensor cores.
// Beside each row is its `norm`: |x|^2 / 2 for a radial kernel, and else the power of two by which the row was divided.
#include "common.cuh"

#define RADIAL (RADIAL_KINDS >> KIND & 1)

struct Shape {  // of the kernel function, whose KIND is fixed when compiling
  double coef0;
  int degree, steps;
};

// 2^x for x up to 100, as accurate as fast_exp2, but on the multiply-add units.
__device__ inline float polynomial_exp2(float x) {
  x = fmaxf(x, -120.f);
  const float whole = __fadd_rn(x, 12582912.f), f = x - __fadd_rn(whole, -12582912.f);  // round(x) is in the low bits
  const float power = ((((0.00132647333f * f + 0.00967151264f) * f + 0.0555073372f) * f + 0.240222421f) * f + 0.693146978f) * f + 1;
  return __int_as_float(__float_as_int(power) + (__float_as_int(whole) << 23));
}

// The formulas of the radial kernels, from |x - z|^2 / 2. Only RBF's may be just under 0.
__device__ inline float radial_value(float half_square, bool by_polynomial = false) {
  const float r = KIND == RBF ? half_square : fast_sqrt(half_square);
  const float value = by_polynomial ? polynomial_exp2(-r) : fast_exp2(-r);
  return KIND != SLOPE ? value : r > (float)LEAST_SLOPE_DISTANCE ? value * fast_reciprocal(r) : 0;
}

__device__ inline double radial_value(double half_square) {
  const double r = KIND == RBF ? half_square : sqrt(half_square), value = exp2(-r);
  return KIND != SLOPE ? value : r > LEAST_SLOPE_DISTANCE ? value / r : 0;
}

// Whether the product of two rows is too rough for their distance. Then `near_value` must stand for `kernel_value`.
__device__ inline bool is_near(real product, real norm_x, real norm_z) {
  return RADIAL && KIND != RBF && !PRECISE && (norm_x + norm_z) - product < (real)NEAR * norm_x;
}

__device__ inline float near_value(const uint4* x, const uint4* z, int steps) {
  float square = 0;
#pragma unroll 2
  for (int i = 0; i < 4 * steps; i++) {
    const uint4 a = x[i], b = z[i];
    auto add = [&](unsigned high_a, unsigned high_b, unsigned low_a, unsigned low_b) {
      const float difference = (from_half(high_a) - from_half(high_b)) + (from_half(low_a) - from_half(low_b));
      square += difference * difference;
    };
    add(a.x, b.x, a.z, b.z), add(a.x >> 16, b.x >> 16, a.z >> 16, b.z >> 16);
    add(a.y, b.y, a.w, b.w), add(a.y >> 16, b.y >> 16, a.w >> 16, b.w >> 16);
  }
  return radial_value(square / 2);
}

// Every formula. For a radial kernel in float64, `product` is |x - z|^2.
__device__ inline real kernel_value(real product, real norm_x, real norm_z, const Shape& shape) {
#if RADIAL
  return radial_value(PRECISE ? product / 2 : (norm_x + norm_z) - product);
#elif KIND == LINEAR
  return product * (norm_x * norm_z);
#else
  const real shifted = product * (norm_x * norm_z) + (real)shape.coef0;
#if KIND == POLY
  real power = 1;
  for (int i = 0; i < shape.degree; i++) power *= shifted;
  return power;
#elif PRECISE
  return tanh(shifted);
#else
  return 1 - 2 * fast_reciprocal(fast_exp2(2.885390082f * shifted) + 1);
#endif
#endif
}

// The tensor cores round towards zero, so the small products h.l and l.h go in before the large one.
__device__ inline void add_small_products(float (&c)[4], const uint4& upper, const uint4& lower, const uint4& b) {
  mma(c, upper.z, lower.z, upper.w, lower.w, b.x, b.y);
  mma(c, upper.x, lower.x, upper.y, lower.y, b.z, b.w);
}

__device__ inline void add_large_product(float (&c)[4], const uint4& upper, const uint4& lower, const uint4& b) {
  mma(c, upper.x, lower.x, upper.y, lower.y, b.x, b.y);
}

// The part of a kernel sum that one block does. Blocks go through query tiles, then splits, then groups.
struct Share {
  int first_query, first, last;  // first and last are vectors
  int64 line;                    // of the output

  __device__ Share(const int* starts, int splits, int query_tiles, int tile_queries, int granule, unsigned block = blockIdx.x) {
    first_query = block % query_tiles * tile_queries;
    line = block / query_tiles;
    const int start = starts[line / splits], end = starts[line / splits + 1];
    const int each = ((end - start + splits - 1) / splits + granule - 1) / granule * granule;
    first = min(start + (int)(line % splits) * each, end);
    last = min(first + each, end);
  }
};

// Start copying the norms and the coefficients of TILE vectors, for each two of them a float4 of norm, norm,
// coefficient, coefficient. Vectors from `last` on get the coefficient 0.
template <int TILE_VECTORS, int BLOCK_THREADS>
__device__ inline void fetch_sides(float4* sides, const float* norms, const float* coefficients, int first, int last) {
#pragma unroll
  for (int at = threadIdx.x; at < 2 * TILE_VECTORS; at += BLOCK_THREADS) {
    const int vector = first + at / 4 * 2 + at % 2, is_norm = at % 4 < 2;
    copy_async((float*)sides + at, (is_norm ? norms : coefficients) + min(vector, last - 1), is_norm || vector < last);
  }
}

// One thread's part of a query's kernel sum. It is a pair of floats, because float64 would share a unit with exp2.
struct RowSum {
  float norm, sum = 0, recent = 0;
  unsigned near = 0;  // the vectors that `add` has left to `add_near`: two bits for each eight vectors

  // A thread has two neighbours out of every eight vectors. `by_polynomial` is for the first of them.
  __device__ void add(float first_product, float second_product, const float4& side, int eighth, const Shape& shape,
                      bool by_polynomial = false) {
    const float first = RADIAL ? radial_value((norm + side.x) - first_product, by_polynomial)
                               : kernel_value(first_product, norm, side.x, shape);
    const float second = kernel_value(second_product, norm, side.y, shape);
    if (is_near(first_product, norm, side.x)) near |= 1u << 2 * eighth;
    else recent += side.z * first;
    if (is_near(second_product, norm, side.y)) near |= 2u << 2 * eighth;
    else recent += side.w * second;
  }
  // `first` is the vector that eighth 0 began with.
  __device__ void add_near(const uint4* query, const uint4* vectors, const float* coefficients, int first, int last,
                           int steps) {
    for (; near; near &= near - 1) {
      const int bit = __ffs(near) - 1, vector = first + bit / 2 * 8 + threadIdx.x % 4 * 2 + bit % 2;
      if (vector < last) recent += coefficients[vector] * near_value(query, vectors + (int64)vector * steps * 4, steps);
    }
    if (RADIAL && KIND != RBF) __syncwarp();
  }
  __device__ void carry() {  // Kahan: what the sum cannot hold stays behind
    const float raised = sum + recent;
    recent -= raised - sum;
    sum = raised;
  }
  __device__ void write(double* out, int row, int n) const {
    double total = (double)sum + recent;
    total += __shfl_xor_sync(~0u, total, 1);
    total += __shfl_xor_sync(~0u, total, 2);
    if (threadIdx.x % 4 == 0 && row < n) out[row] = total;
  }
};
