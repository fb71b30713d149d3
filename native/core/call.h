#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace wb {

/// An attribute's value in one call.
struct Attribute {
  enum class Type {
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kDType,
    kList,
    kTuple,
    kScalar,  ///< Typed, like a NumPy scalar. Laid out as an array.
    kArray,   ///< `text` is the data; `items` are the dtype and then the dimensions.
    kOpaque,  ///< Cannot be compared, so nothing that depends on it is cached.
  };

  Type type = Type::kNone;
  uint64_t bits = 0;  ///< A bool, an int64 or a double.
  std::string text;   ///< A string, or a dtype's name.
  std::vector<Attribute> items;
  Ref origin;  ///< The caller's own object, which a kernel in the same language gets as it is.

  Attribute Borrowed() const {
    Attribute copy{type, bits, text, {}, origin.Borrowed()};
    for (const Attribute& item : items) copy.items.push_back(item.Borrowed());
    return copy;
  }
};

/// The arguments of one call, in the schema's order.
struct Call {
  Ports<Tensor> inputs;
  SmallVector<Attribute, 4> attributes;
  int backend = 0;  ///< Which of the revision's kernels to run.
  /// For checks: show what the kernel does when nothing shields the caller from it. It may write
  /// to any input, and its results are neither copied nor held to the infer rule.
  bool exposed = false;
};

}  // namespace wb
