// Types and block-wide sums that several kernels share. Every sum has a fixed order, so results repeat exactly.
// Constants in capitals that no file defines come from compiler.py.
#include "ptx.cuh"

typedef long long int64;
#ifndef PRECISE
#define PRECISE 0
#endif
#if PRECISE
typedef double real;
#else
typedef float real;
#endif

#define KERNEL extern "C" __global__ void
#define INFINITE __longlong_as_double(0x7ff0000000000000LL)

struct Add {
  template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};
struct Max {
  template <class T> __device__ T operator()(T a, T b) const { return a > b ? a : b; }
};

template <class T, class Op>
__device__ inline T warp_reduce(T value, Op op) {
  for (int offset = 16; offset; offset /= 2) value = op(value, __shfl_xor_sync(~0u, value, offset));
  return value;
}

// Every thread gets the result. Blocks are whole warps.
template <class T, class Op>
__device__ T block_reduce(T value, Op op) {
  __shared__ T by_warp[32];
  value = warp_reduce(value, op);
  __syncthreads();
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < blockDim.x / 32; warp++) value = op(value, by_warp[warp]);
  return value;
}

// The sum over the threads before this one; `total` is the sum over all.
template <class T>
__device__ T block_scan(T value, T& total) {
  __shared__ T by_warp[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  auto running = [lane](T sum) {
    for (int offset = 1; offset < 32; offset *= 2) {
      const T earlier = __shfl_up_sync(~0u, sum, offset);
      if (lane >= offset) sum += earlier;
    }
    return sum;
  };
  const T through = running(value);
  __syncthreads();
  if (lane == 31) by_warp[warp] = through;
  __syncthreads();
  const T own = lane < blockDim.x / 32 ? by_warp[lane] : 0, warps = running(own);
  total = __shfl_sync(~0u, warps, 31);
  return __shfl_sync(~0u, warps - own, warp) + through - value;
}

// True in the one block that arrives last, which may then read what the others wrote. Leaves `arrivals` at 0.
__device__ inline bool is_last_block(unsigned* arrivals) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(arrivals, gridDim.x - 1) == gridDim.x - 1;
  __syncthreads();
  __threadfence();
  return last;
}
