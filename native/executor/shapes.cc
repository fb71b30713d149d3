// The steps that move lanes or combine several.
#include <algorithm>

#include "executor/code.h"
#include "executor/machine.h"
#include "executor/numbers.h"

namespace wb::executor {
namespace {

/// Each lane gets `numbers[0]`, plus `numbers[1]` for each lane before it.
template <class T>
void Fill(const Instruction& i, Context& c) {
  T* out = c.At<T>(i.out);
  const uint64_t first = i.numbers[0], step = i.numbers[1];
  for (int64_t k = 0, lanes = i.lanes; k < lanes; ++k) out[k] = first + k * step;
}

template <class T>
inline void CopyRow(T* __restrict to, const T* __restrict from, const int64_t* axis) {
  const int64_t size = axis[0], to_step = axis[1], from_step = axis[2];
  if (to_step == 1 && from_step == 1) {
    for (int64_t k = 0; k < size; ++k) to[k] = from[k];
  } else if (to_step == 1 && from_step == 0) {
    const T value = *from;
    for (int64_t k = 0; k < size; ++k) to[k] = value;
  } else {
    for (int64_t k = 0; k < size; ++k) to[k * to_step] = from[k * from_step];
  }
}

/// The numbers are where it starts in the output and the input, and then for each of two or more
/// axes its size and its steps in those two.
template <class T>
void Copy(const Instruction& i, Context& c) {
  T* to = c.At<T>(i.out) + i.numbers[0];
  const T* from = c.At<T>(i.in[0]) + i.numbers[1];
  const int64_t *first = &i.numbers[2], *row = &i.numbers.back() - 2, *rows = row - 3;
  for (int64_t done = 0, plane = 0; done < i.lanes; done += rows[0] * row[0], ++plane) {
    int64_t to_at = 0, from_at = 0, rest = plane;
    for (const int64_t* axis = rows; axis != first;) {
      axis -= 3;
      to_at += rest % axis[0] * axis[1], from_at += rest % axis[0] * axis[2], rest /= axis[0];
    }
    for (int64_t k = 0; k < rows[0]; ++k) {
      CopyRow(to + to_at + k * rows[1], from + from_at + k * rows[2], row);
    }
  }
}

/// The numbers are the sizes of the axis in the input and the output, and the lanes inside it.
template <class T>
void Gather(const Instruction& i, Context& c) {
  const T* in = c.At<T>(i.in[0]);
  const uint64_t* indices = c.At<uint64_t>(i.in[1]);
  const int64_t from = i.numbers[0], to = i.numbers[1], inner = i.numbers[2];
  for (int64_t k = 0; k < i.lanes; in += from * inner) {
    for (int64_t along = 0; along < to; ++along) {
      for (int64_t at = 0; at < inner; ++at, ++k) {
        c.At<T>(i.out)[k] = in[std::min<uint64_t>(indices[k], from - 1) * inner + at];
      }
    }
  }
}

/// A reduction as a tree, as on a GPU. The numbers are the size of the axis, which is a power of
/// two, and the lanes inside it.
template <class T, T (*kCombine)(T, T)>
void Fold(const Instruction& i, Context& c) {
  const int64_t inner = i.numbers[1], whole = i.numbers[0] * inner;
  T* __restrict part = c.machine->Scratch<T>(whole);
  for (int64_t outer = 0; outer < i.lanes / whole; ++outer) {
    const T* __restrict in = c.At<T>(i.in[0]) + outer * whole;
    int64_t half = whole / 2;
    for (int64_t k = 0; k < half; ++k) part[k] = kCombine(in[k], in[k + half]);
    while ((half /= 2) >= inner) {
#pragma GCC ivdep
      for (int64_t k = 0; k < half; ++k) part[k] = kCombine(part[k], part[k + half]);
    }
    for (int64_t k = 0; k < inner; ++k) c.At<T>(i.out)[outer * inner + k] = part[k];
  }
}

/// `kRows` by `kColumns` of a product, which stay in the processor's registers.
template <class T, int kRows, int kColumns>
inline void MultiplyTile(T* out, const T* a, const T* b, const T* start, int64_t k, int64_t n) {
  T sums[kRows][kColumns];
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column) sums[row][column] = start[row * n + column];
  }
  for (int64_t at = 0; at < k; ++at) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma omp simd
      for (int column = 0; column < kColumns; ++column) {
        const T x = a[row * k + at], y = b[at * n + column];
        if constexpr (std::is_floating_point_v<T>) {
          sums[row][column] = std::fma(x, y, sums[row][column]);
        } else {
          sums[row][column] = Add(Multiply(x, y), sums[row][column]);
        }
      }
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column) out[row * n + column] = sums[row][column];
  }
}

/// The third input plus the product of the first two. The numbers are M, K and N.
template <class T, int kRows, int kColumns>
void Dot(const Instruction& i, Context& c) {
  const int64_t m = i.numbers[0], k = i.numbers[1], n = i.numbers[2];
  if constexpr (kRows > 1) {
    if (m % kRows || n % kColumns) return Dot<T, 1, 1>(i, c);
  }
  for (int64_t row = 0; row < i.lanes / n; row += kRows) {
    for (int64_t column = 0; column < n; column += kColumns) {
      const int64_t at = row * n + column;
      MultiplyTile<T, kRows, kColumns>(c.At<T>(i.out) + at, c.At<T>(i.in[0]) + row * k,
                                       c.At<T>(i.in[1]) + row / m * k * n + column,
                                       c.At<T>(i.in[2]) + at, k, n);
    }
  }
}

#ifdef WB_HAS_WIDE_STEPS
[[gnu::target("avx512f"), gnu::flatten]] void WidestDot(const Instruction& i, Context& c) {
  if (i.numbers[0] % 8 || i.numbers[2] % 32) return Dot<float, 4, 16>(i, c);
  Dot<float, 8, 32>(i, c);
}
#endif

/// What `tl.multiple_of` claims of 64-bit lanes: each is a multiple of `numbers[0]`, or is
/// `numbers[1]` more than the one before it on some axis. The other numbers are the shape.
void AreMultiples(const Instruction& i, Context& c) {
  const int64_t* in = c.At<int64_t>(i.in[0]);
  bool holds = true;
  for (int64_t k = 0; k < i.lanes && holds; ++k) {
    holds = in[k] % i.numbers[0] == 0;
    for (int64_t axis = i.numbers.size() - 1, step = 1; axis > 1 && !holds; --axis) {
      holds = k / step % i.numbers[axis] && Subtract(in[k], in[k - step]) == i.numbers[1];
      step *= i.numbers[axis];
    }
  }
  *c.At<int8_t>(i.out) = holds;
}

template <class T>
void AddMovingSteps(Steps& steps) {
  const std::string type = ".i" + std::to_string(8 * sizeof(T));
  steps.insert({{"fill" + type, Fill<T>},
                {"copy" + type, Fastest<Copy<T>>()},
                {"gather" + type, Gather<T>}});
}

template <class T>
void AddSummingSteps(Steps& steps, const std::string& type) {
  steps.insert({{"fold_add." + type, Fastest<Fold<T, Add<T>>>()},
                {"fold_max." + type, Fastest<Fold<T, Larger<T>>>()},
                {"fold_min." + type, Fastest<Fold<T, Smaller<T>>>()}});
}

}  // namespace

void AddShapeSteps(Steps& steps) {
  AddMovingSteps<uint8_t>(steps);
  AddMovingSteps<uint16_t>(steps);
  AddMovingSteps<uint32_t>(steps);
  AddMovingSteps<uint64_t>(steps);
  AddSummingSteps<float>(steps, "f32");
  AddSummingSteps<int32_t>(steps, "i32");
  steps.insert({{"dot.f32", Fastest<Dot<float, 4, 16>>()},
                {"dot.f64", Fastest<Dot<double, 4, 8>>()},
                {"dot.i32", Fastest<Dot<int32_t, 4, 16>>()},
                {"multiples", AreMultiples}});
#ifdef WB_HAS_WIDE_STEPS
  if (__builtin_cpu_supports("avx512f")) steps["dot.f32"] = WidestDot;
#endif
}

}  // namespace wb::executor
