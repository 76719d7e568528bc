// The instructions that CUDA C has no name for. PORTABLE selects what Turing (sm_75) offers in their place.
#if __CUDA_ARCH__ < 800 && !defined(PORTABLE)
#define PORTABLE
#endif

#define SHARED_BYTES(name) extern __shared__ __align__(128) unsigned char name[]

__device__ inline float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_sqrt(float x) {
  float y;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline unsigned to_half(float x) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}

__device__ inline float from_half(unsigned half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)half));
  return x;
}

// Reads of constant data that the compiler must start where they stand; it would move them to their first use.
__device__ inline void load_now(float* to, const float* from) {
  asm volatile("ld.global.nc.v4.f32 {%0,%1,%2,%3}, [%4];" : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3]) : "l"(from));
}
__device__ inline void load_now(double* to, const double* from) {
  asm volatile("ld.global.nc.v2.f64 {%0,%1}, [%2];" : "=d"(to[0]), "=d"(to[1]) : "l"(from));
}
__device__ inline float load_now(const float* from) {
  float value;
  asm volatile("ld.global.nc.f32 %0, [%1];" : "=f"(value) : "l"(from));
  return value;
}
__device__ inline double load_now(const double* from) {
  double value;
  asm volatile("ld.global.nc.f64 %0, [%1];" : "=d"(value) : "l"(from));
  return value;
}

__device__ inline void add_without_waiting(double* to, double value) {
  asm volatile("red.global.add.f64 [%0], %1;" ::"l"(to), "d"(value) : "memory");
}

__device__ inline int warp_max(int value) {
#ifdef PORTABLE
  for (int offset = 16; offset; offset /= 2) value = max(value, __shfl_xor_sync(~0u, value, offset));
  return value;
#else
  return __reduce_max_sync(~0u, value);
#endif
}

// c += a b on the tensor cores: a is 16 x 16 and b is 16 x 8 in float16, in the fragment layout of mma.m16n8k16.
__device__ inline void mma(float (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
#ifdef PORTABLE
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
#else
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#endif
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

#if __CUDA_ARCH__ == 900 && !defined(PORTABLE)
#define FLOAT64_MMA 1
// The same in float64, where a is 16 x 8. A thread has the same two features of both its rows and of its column.
__device__ inline void mma(double& c0, double& c1, double& c2, double& c3, double2 upper, double2 lower, double2 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+d"(c0), "+d"(c1), "+d"(c2), "+d"(c3)
      : "d"(upper.x), "d"(lower.x), "d"(upper.y), "d"(lower.y), "d"(b.x), "d"(b.y));
}
#else
#define FLOAT64_MMA 0
#endif

// Start copying one T (4, 8 or 16 bytes) from global to shared memory, or zeros if it is not `wanted`.
template <class T>
__device__ inline void copy_async(T* to, const T* from, bool wanted = true) {
#ifdef PORTABLE
  *to = wanted ? *from : T{};
#else
  const unsigned address = __cvta_generic_to_shared(to);
  const int bytes = wanted ? sizeof(T) : 0;
  if constexpr (sizeof(T) == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address), "l"(from), "r"(bytes), "n"(sizeof(T)) : "memory");
#endif
}

__device__ inline void end_copy_group() {
#ifndef PORTABLE
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Wait until at most PENDING of this thread's latest groups of copies are unfinished.
template <int PENDING>
__device__ inline void wait_for_copies() {
#ifndef PORTABLE
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
