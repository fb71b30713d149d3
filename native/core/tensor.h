#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include "core/ref.h"
#include "core/small_vector.h"

namespace wb {

/// An element type. The set is open, because ml_dtypes keeps adding to it.
struct DType {
  /// The one DType of that name, so that addresses can be compared. It lives for ever.
  static const DType* Intern(const std::string& name, size_t size);

  std::string name;  ///< As NumPy spells it.
  size_t size;       ///< In bytes.
  size_t index;      ///< Counts from zero, for side tables.
};

using Dims = SmallVector<int64_t, 6>;

/// In an inferred shape, a dimension that only the kernel can know.
constexpr int64_t kUnknown = -1;

struct Spec {
  const DType* dtype = nullptr;
  Dims shape;

  /// Whether `actual` equals this in all but the unknown dimensions.
  bool Admits(const Spec& actual) const {
    if (dtype != actual.dtype || shape.size() != actual.shape.size()) return false;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] != actual.shape[i] && shape[i] != kUnknown) return false;
    }
    return true;
  }

  /// Throws std::bad_alloc if it could not be addressed.
  size_t bytes() const;
};

/// Prints as `float32 (3, None)`.
std::ostream& operator<<(std::ostream& out, const Spec& spec);

/// What follows a guarded tensor.
std::string_view GuardPattern();

/// Inference reads only the Spec. A tensor with no dtype stands for a gradient that is absent.
struct Tensor : Spec {
  void* data = nullptr;
  bool contiguous = true;  ///< In C order and aligned. If not, only `owner` knows the layout.
  Ref owner;               ///< Keeps `data` alive.

  /// On new, uninitialised memory, which `owner` holds as Free does.
  /// If `guarded`, a known pattern follows the last byte, unless the thread's Scrutiny fences it.
  static Tensor Allocate(const Spec& spec, bool guarded = false);
  /// The same, on a tensor that is still empty, which spares a call some moves.
  void Reserve(const Spec& spec, bool guarded = false);
  static Tensor Owning(const Spec& spec, void* data);
  static void Free(void* data) noexcept;

  /// Of a contiguous tensor.
  Tensor Copy(bool guarded = false) const;

  /// Of a guarded tensor: whether something has written just past its end.
  bool Overrun() const;

  /// Makes this new tensor the same as `other`, which must outlive it.
  void Borrow(const Tensor& other) {
    dtype = other.dtype;
    shape.assign(other.shape.begin(), other.shape.size());
    data = other.data;
    contiguous = other.contiguous;
    owner = other.owner.Borrowed();
  }

  Tensor Borrowed() const {
    Tensor tensor;
    tensor.Borrow(*this);
    return tensor;
  }
};

/// The values on an op's inputs or outputs, flattened. A port is one declared input or output:
/// a required one has one value, an optional one up to one, and a dynamic one any number.
template <class T>
struct Ports {
  SmallVector<T, 4> values;
  SmallVector<uint32_t, 6> counts;

  void StartPort() { counts.push_back(0); }

  /// Adds a port with one value.
  T& AddPort() {
    counts.push_back(1);
    return values.emplace_back();
  }

  /// Adds a value to the port started last.
  T& Add() {
    ++counts.back();
    return values.emplace_back();
  }
};

}  // namespace wb
