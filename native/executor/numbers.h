// Scalar arithmetic as a GPU defines it, written without branches so that loops over it vectorize.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace wb::executor {

template <class To, class From>
inline To Bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

// Registers hold half precision as floats. Both ways keep the payload of a NaN.

inline float FromBfloat(uint16_t x) { return Bits<float>(uint32_t{x} << 16); }

inline uint16_t ToBfloat(float x) {
  const uint32_t bits = Bits<uint32_t>(x);
  const uint32_t nan = bits >> 16 | ((bits & 0x7f0000) == 0) << 6;
  return x != x ? nan : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float FromHalf(uint16_t x) {
  const uint32_t shifted = (x & 0x7fffu) << 13, exponent = x & 0x7c00;
  const uint32_t small = Bits<uint32_t>(static_cast<float>(x & 0x3ff) * 0x1p-24f);
  const uint32_t other = shifted + (exponent == 0x7c00 ? 224u << 23 : 112u << 23);
  return Bits<float>((exponent ? other : small) | (x & 0x8000u) << 16);
}

inline uint16_t ToHalf(float x) {
  const uint32_t bits = Bits<uint32_t>(x), size = bits & 0x7fffffff;
  const uint32_t small = Bits<uint32_t>(Bits<float>(size) + 0.5f) - Bits<uint32_t>(0.5f);
  const uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const uint32_t payload = size >> 13 & 0x3ff;
  const uint32_t huge = size > 0x7f800000 ? 0x7c00 | payload | (payload == 0) << 9 : 0x7c00;
  return (size >= 143u << 23 ? huge : size < 113u << 23 ? small : normal) | (bits >> 16 & 0x8000);
}

/// Rounded to odd, so that rounding it again to fewer bits is as good as rounding once.
inline float ToOddFloat(double x) {
  const float near = static_cast<float>(x);
  if (near == x || x != x) return near;
  return Bits<float>((Bits<uint32_t>(near) - (std::fabs(near) > std::fabs(x))) | 1);
}

/// It saturates, and makes 0 of NaN.
template <class Integer, class Float>
inline Integer ToInteger(Float x) {
  using Limits = std::numeric_limits<Integer>;
  constexpr Float kBeyond = 2 * static_cast<Float>(Limits::max() / 2 + 1);
  const bool inside = x > static_cast<Float>(Limits::min()) && x < kBeyond;
  const Integer end = x > 0 ? Limits::max() : x < 0 ? Limits::min() : 0;
  const Integer converted = static_cast<Integer>(inside ? x : 0);
  return inside ? converted : end;
}

/// 2 to the power of `whole`, times e to the power of `rest`, which is at most ln(2) / 2.
inline float ScaledExp(float whole, float rest) {
  float sum = 1.f / 5040;
  for (const float factor : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f}) {
    sum = sum * rest + factor;
  }
  sum = sum * rest * rest + rest + 1;
  const int32_t power = static_cast<int32_t>(whole), half = power >> 1;
  return sum * Bits<float>((half + 127) << 23) * Bits<float>((power - half + 127) << 23);
}

inline float Nearest(float x) { return x + 0x1.8p23f - 0x1.8p23f; }

inline float Exp(float x) {
  const float near = x > -110 ? (x < 90 ? x : 90) : -110, whole = Nearest(near * 1.44269504f);
  const float result = ScaledExp(whole, near - whole * 0.693359375f + whole * 2.12194440e-4f);
  return x != x ? x : x > -104 ? result : 0;
}

inline float Exp2(float x) {
  const float near = x > -160 ? (x < 130 ? x : 130) : -160, whole = Nearest(near);
  const float result = ScaledExp(whole, (near - whole) * 0.693147181f);
  return x != x ? x : result;
}

/// `unit` is the logarithm of 2 in the wanted base.
inline float Logarithm(float x, double unit) {
  const uint64_t bits =
      Bits<uint64_t>(double{x}) + (Bits<uint64_t>(1.0) - Bits<uint64_t>(M_SQRT1_2));
  const double mantissa = Bits<double>((bits & ~0ull >> 12) + Bits<uint64_t>(M_SQRT1_2));
  const double power = Bits<double>(bits >> 52 | Bits<uint64_t>(0x1p52)) - (0x1p52 + 1023);
  const double z = (mantissa - 1) / (mantissa + 1), square = z * z;
  double sum = 1. / 11;
  for (const double factor : {1. / 9, 1. / 7, 1. / 5, 1. / 3, 1.}) sum = sum * square + factor;
  const float result = static_cast<float>((power + 2 * M_LOG2E * z * sum) * unit);
  const float odd = x == 0 ? -INFINITY : x < 0 ? NAN : x;
  return x > 0 && x < INFINITY ? result : odd;
}

inline float Log(float x) { return Logarithm(x, M_LN2); }
inline float Log2(float x) { return Logarithm(x, 1); }

inline float Tanh(float x) {
  const float size = std::fabs(x), square = x * x;
  float sum = 6404582.f / 10854718875;
  for (const float factor : {-929569.f / 638512875, 21844.f / 6081075, -1382.f / 155925,
                             62.f / 2835, -17.f / 315, 2.f / 15, -1.f / 3}) {
    sum = sum * square + factor;
  }
  const float far = std::copysign(1 - 2 / (Exp(2 * size) + 1), x);
  return size < 0.55f ? x + x * square * sum : far;
}

/// The polynomials are least-squares fits: of erf(x) / x - 1 in x * x, and of log(erfc(x)).
inline float Erf32(float x) {
  const float size = std::fabs(x) > 4 ? 4 : std::fabs(x), square = x * x;
  float near = -6.19610012e-4f, far = -1.89055681e-5f;
  for (const float factor :
       {5.03199375e-3f, -2.67920964e-2f, 0.112824922f, -0.376125557f, 0.128379159f}) {
    near = near * square + factor;
  }
  for (const float factor : {4.06841806e-4f, -4.02722135e-3f, 2.47176513e-2f, -0.107628614f,
                             -0.63396138f, -1.12920213f, 1.08261229e-4f}) {
    far = far * size + factor;
  }
  far = std::copysign(1 - Exp(far), x);
  return size < 0.9f ? x + x * near : far;
}

template <class T>
using Unsigned = std::make_unsigned_t<T>;
/// Arithmetic in it wraps, where a narrower type would be promoted to one that overflows.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

// clang-format off
template <class T> T Add(T a, T b) { return Wrapping<T>(a) + Wrapping<T>(b); }
template <class T> T Subtract(T a, T b) { return Wrapping<T>(a) - Wrapping<T>(b); }
template <class T> T Multiply(T a, T b) { return Wrapping<T>(a) * Wrapping<T>(b); }
/// Each of these two ignores a NaN.
template <class T> T Larger(T a, T b) { return b > a || a != a ? b : a; }
template <class T> T Smaller(T a, T b) { return b < a || a != a ? b : a; }
// clang-format on

}  // namespace wb::executor
