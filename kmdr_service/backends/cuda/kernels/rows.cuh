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

// The formulas. For a radial kernel, `product` is |x - z|^2 if PRECISE; else product - norm_x - norm_z is -|x - z|^2 / 2.
__device__ inline real kernel_value(real product, real norm_x, real norm_z, const Shape& shape) {
#if KIND == RBF && PRECISE
  return exp2(-0.5 * product);
#elif KIND == RBF
  return fast_exp2(product - (norm_x + norm_z));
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

// 2^x for x up to 100, as accurate as fast_exp2, but on the multiply-add units.
__device__ inline float polynomial_exp2(float x) {
  x = fmaxf(x, -120.f);
  const float whole = __fadd_rn(x, 12582912.f), f = x - __fadd_rn(whole, -12582912.f);  // round(x) is in the low bits
  const float power = ((((0.00132647333f * f + 0.00967151264f) * f + 0.0555073372f) * f + 0.240222421f) * f + 0.693146978f) * f + 1;
  return __int_as_float(__float_as_int(power) + (__float_as_int(whole) << 23));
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

  __device__ Share(const int* starts, int splits, int query_tiles, int tile_queries, int granule) {
    first_query = blockIdx.x % query_tiles * tile_queries;
    line = blockIdx.x / query_tiles;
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

  __device__ void add(float first_product, float second_product, const float4& side, const Shape& shape,
                      bool by_polynomial = false) {
    recent += side.z * (KIND == RBF && by_polynomial ? polynomial_exp2(first_product - (norm + side.x))
                                                     : kernel_value(first_product, norm, side.x, shape));
    recent += side.w * kernel_value(second_product, norm, side.y, shape);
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
