#include <utility>

#include "executor/code.h"
#include "executor/numbers.h"

namespace wb::executor {
namespace {

template <auto kFunction>
struct Map;

template <class Result, class... Operands, Result (*kFunction)(Operands...)>
struct Map<kFunction> {
  static void Loop(int64_t lanes, Result* out, const Operands*... in) {
#pragma GCC ivdep
    for (int64_t k = 0; k < lanes; ++k) out[k] = kFunction(in[k]...);
  }
  template <size_t... kIndex>
  static void Spread(const Instruction& i, Context& c, std::index_sequence<kIndex...>) {
    Loop(i.lanes, c.At<Result>(i.out), c.At<Operands>(i.in[kIndex])...);
  }
  static void Run(const Instruction& i, Context& c) {
    Spread(i, c, std::index_sequence_for<Operands...>());
  }
};

/// For what is common enough to be worth compiling twice.
template <auto kFunction, bool kIsCommon = true>
Step Each() {
  if constexpr (kIsCommon) return Fastest<Map<kFunction>::Run>();
  return Map<kFunction>::Run;
}

using Flag = int8_t;

// Dividing an integer by zero gives some number, since masked lanes often do it.
// clang-format off
template <class T> T Quotient(T a, T b) {
  if (std::is_signed_v<T> && b == T(-1)) return Subtract<T>(0, a);
  return b ? a / b : T(-1);
}
template <class T> T Remainder(T a, T b) { return Subtract(a, Multiply(Quotient(a, b), b)); }
template <class T> T And(T a, T b) { return a & b; }
template <class T> T Or(T a, T b) { return a | b; }
template <class T> T Xor(T a, T b) { return a ^ b; }
template <class T> bool IsShort(T by) { return Unsigned<T>(by) < 8 * sizeof(T); }
template <class T> T ShiftLeft(T a, T b) { return IsShort(b) ? Wrapping<T>(a) << b : 0; }
template <class T> T ShiftRight(T a, T b) { return IsShort(b) ? a >> b : a > 0 || a == 0 ? 0 : -1; }
template <class T> T HighHalf(T a, T b) {
  using Double = std::conditional_t<sizeof(T) == 8, unsigned __int128, uint64_t>;
  return Double{a} * b >> 8 * sizeof(T);
}
template <class T> Flag Equal(T a, T b) { return a == b; }
template <class T> Flag Less(T a, T b) { return a < b; }
template <class T> Flag AtMost(T a, T b) { return a <= b; }
template <class T> T Select(Flag which, T a, T b) { return which ? a : b; }
template <class To, class From> To Convert(From x) { return static_cast<To>(x); }

template <class T> T Divide(T a, T b) { return a / b; }
template <class T> T Modulo(T a, T b) { return std::fmod(a, b); }
template <class T> T Maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T Minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T Negative(T x) { return -x; }
template <class T> T Absolute(T x) { return std::fabs(x); }
template <class T> T Floor(T x) { return std::floor(x); }
template <class T> T Ceiling(T x) { return std::ceil(x); }
template <class T> T Root(T x) { return std::sqrt(x); }
template <class T> T InverseRoot(T x) { return 1 / std::sqrt(x); }
template <class T> T Fused(T a, T b, T c) { return std::fma(a, b, c); }
template <class T> T Erf(T x) { return std::erf(x); }
template <class T> T Sine(T x) { return std::sin(x); }
template <class T> T Cosine(T x) { return std::cos(x); }
float RoundToHalf(float x) { return FromHalf(ToHalf(x)); }
float RoundToBfloat(float x) { return FromBfloat(ToBfloat(x)); }
// clang-format on

template <class T>
void AddIntegerSteps(Steps& steps) {
  using U = Unsigned<T>;
  constexpr bool kWide = sizeof(T) >= 4, kWideOrFlag = sizeof(T) != 2;
  const std::string bits = std::to_string(8 * sizeof(T)), i = ".i" + bits, u = ".u" + bits;
  const std::pair<std::string, Step> table[] = {
      {"add" + i, Each<Add<T>, kWide>()},
      {"sub" + i, Each<Subtract<T>, kWide>()},
      {"mul" + i, Each<Multiply<T>, kWide>()},
      {"and" + i, Each<And<T>, kWideOrFlag>()},
      {"or" + i, Each<Or<T>, kWideOrFlag>()},
      {"xor" + i, Each<Xor<T>, kWideOrFlag>()},
      {"shl" + i, Each<ShiftLeft<T>, kWide>()},
      {"eq" + i, Each<Equal<T>, kWide>()},
      {"select" + i, Each<Select<T>, kWide>()},
      {"div" + i, Each<Quotient<T>, false>()},
      {"div" + u, Each<Quotient<U>, false>()},
      {"rem" + i, Each<Remainder<T>, false>()},
      {"rem" + u, Each<Remainder<U>, false>()},
      {"shr" + i, Each<ShiftRight<T>, kWide>()},
      {"shr" + u, Each<ShiftRight<U>, kWide>()},
      {"max" + i, Each<Larger<T>, kWide>()},
      {"max" + u, Each<Larger<U>, false>()},
      {"min" + i, Each<Smaller<T>, kWide>()},
      {"min" + u, Each<Smaller<U>, false>()},
      {"lt" + i, Each<Less<T>, kWide>()},
      {"lt" + u, Each<Less<U>, false>()},
      {"le" + i, Each<AtMost<T>, kWide>()},
      {"le" + u, Each<AtMost<U>, false>()},
      {"mulhi" + u, Each<HighHalf<U>, sizeof(T) == 4>()},
      {"i64" + i, Each<Convert<int64_t, T>, kWide>()},
      {"i64" + u, Each<Convert<int64_t, U>, false>()},
      {"i" + bits + ".i64", Each<Convert<T, int64_t>, false>()},
  };
  steps.insert(std::begin(table), std::end(table));
}

template <class T>
void AddFloatSteps(Steps& steps) {
  constexpr bool kWide = sizeof(T) == 4;
  const std::string name = kWide ? "f32" : "f64", f = "." + name;
  const std::pair<std::string, Step> table[] = {
      {"add" + f, Each<Add<T>, kWide>()},
      {"sub" + f, Each<Subtract<T>, kWide>()},
      {"mul" + f, Each<Multiply<T>, kWide>()},
      {"div" + f, Each<Divide<T>, kWide>()},
      {"rem" + f, Each<Modulo<T>, false>()},
      {"max" + f, Each<Larger<T>, kWide>()},
      {"min" + f, Each<Smaller<T>, kWide>()},
      {"maximum" + f, Each<Maximum<T>, kWide>()},
      {"minimum" + f, Each<Minimum<T>, kWide>()},
      {"eq" + f, Each<Equal<T>, kWide>()},
      {"lt" + f, Each<Less<T>, kWide>()},
      {"le" + f, Each<AtMost<T>, kWide>()},
      {"neg" + f, Each<Negative<T>, kWide>()},
      {"abs" + f, Each<Absolute<T>, kWide>()},
      {"floor" + f, Each<Floor<T>, kWide>()},
      {"ceil" + f, Each<Ceiling<T>, kWide>()},
      {"sqrt" + f, Each<Root<T>, kWide>()},
      {"rsqrt" + f, Each<InverseRoot<T>, kWide>()},
      {"fma" + f, Each<Fused<T>, kWide>()},
      {"sin" + f, Each<Sine<T>, false>()},
      {"cos" + f, Each<Cosine<T>, false>()},
      {name + ".i32", Each<Convert<T, int32_t>, kWide>()},
      {name + ".i64", Each<Convert<T, int64_t>, false>()},
      {name + ".u64", Each<Convert<T, uint64_t>, false>()},
      {"i16" + f, Each<ToInteger<int16_t, T>, false>()},
      {"u16" + f, Each<ToInteger<uint16_t, T>, false>()},
      {"i32" + f, Each<ToInteger<int32_t, T>, kWide>()},
      {"u32" + f, Each<ToInteger<uint32_t, T>, false>()},
      {"i64" + f, Each<ToInteger<int64_t, T>, false>()},
      {"u64" + f, Each<ToInteger<uint64_t, T>, false>()},
  };
  steps.insert(std::begin(table), std::end(table));
}

/// Pointers, plus offsets in elements of 2 to the power of `numbers[0]` bytes.
template <class Offset>
void Advance(const Instruction& i, Context& c) {
  uint64_t* out = c.At<uint64_t>(i.out);
  const uint64_t* pointers = c.At<uint64_t>(i.in[0]);
  const Offset* offsets = c.At<Offset>(i.in[1]);
  const int64_t lanes = i.lanes;
  const int shift = i.numbers[0];
#pragma GCC ivdep
  for (int64_t k = 0; k < lanes; ++k) out[k] = pointers[k] + (uint64_t(offsets[k]) << shift);
}

}  // namespace

void AddElementwiseSteps(Steps& steps) {
  AddIntegerSteps<int8_t>(steps);
  AddIntegerSteps<int16_t>(steps);
  AddIntegerSteps<int32_t>(steps);
  AddIntegerSteps<int64_t>(steps);
  AddFloatSteps<float>(steps);
  AddFloatSteps<double>(steps);
  steps.insert({
      {"exp.f32", Each<Exp>()},
      {"exp2.f32", Each<Exp2>()},
      {"log.f32", Each<Log>()},
      {"log2.f32", Each<Log2>()},
      {"tanh.f32", Each<Tanh>()},
      {"erf.f32", Each<Erf32>()},
      {"erf.f64", Each<Erf<double>, false>()},
      {"f64.f32", Each<Convert<double, float>>()},
      {"f32.f64", Each<Convert<float, double>>()},
      {"odd.f64", Each<ToOddFloat, false>()},
      {"round.f16", Each<RoundToHalf>()},
      {"round.bf16", Each<RoundToBfloat>()},
      {"decode.f16", Each<FromHalf>()},
      {"decode.bf16", Each<FromBfloat>()},
      {"encode.f16", Each<ToHalf>()},
      {"encode.bf16", Each<ToBfloat>()},
      {"advance.i32", Fastest<Advance<int32_t>>()},
      {"advance.i64", Fastest<Advance<int64_t>>()},
  });
}

}  // namespace wb::executor
