// The number at a flat position of a caller's matrix. `format` is a position in held_rows.FORMATS.
__device__ __forceinline__ double cell(const void* X, int format, int64 at) {
  if (format == 0) return ((const float*)X)[at];
  if (format == 1) return ((const double*)X)[at];
  const unsigned short bits = ((const unsigned short*)X)[at];
  float value = __uint_as_float((unsigned)bits << 16);
  if (format == 2) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
