#pragma once

// Lets GCC call glibc's vector math from a plain loop. glibc declares these itself only under
// -ffast-math. Anywhere else the calls stay scalar.

#include <cmath>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__FAST_MATH__) && \
    !defined(WB_NO_VECTOR_MATH)

#define WB_VECTOR __attribute__((simd("notinbranch"), const))
#define WB_UNARY(name)                     \
  WB_VECTOR float name##f(float) noexcept; \
  WB_VECTOR double name(double) noexcept;

extern "C" {
#if __GLIBC_PREREQ(2, 22)
WB_UNARY(exp)
WB_UNARY(log)
WB_UNARY(sin)
WB_UNARY(cos)
WB_VECTOR float powf(float, float) noexcept;
WB_VECTOR double pow(double, double) noexcept;
#endif
#if __GLIBC_PREREQ(2, 35)
WB_UNARY(tanh)
WB_UNARY(erf)
WB_UNARY(erfc)
WB_UNARY(exp2)
WB_UNARY(expm1)
WB_UNARY(log2)
WB_UNARY(log1p)
#endif
}

#undef WB_UNARY
#undef WB_VECTOR

// The templates return a reference, which keeps GCC from vectorizing `omp simd reduction(max:m)`.
namespace std {
constexpr float max(float a, float b) { return a < b ? b : a; }
constexpr float min(float a, float b) { return b < a ? b : a; }
constexpr double max(double a, double b) { return a < b ? b : a; }
constexpr double min(double a, double b) { return b < a ? b : a; }
}  // namespace std

#endif
