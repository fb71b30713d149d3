#pragma once

#include <string>
#include <vector>

#include "core/call.h"

namespace wb {

enum class Arity { kOne, kOptional, kDynamic };

struct Port {
  std::string name;
  Arity arity = Arity::kOne;
  bool mutated = false;  ///< Inputs only: the kernel writes to it.

  bool Takes(size_t count) const {
    return arity == Arity::kDynamic || count == 1 || (arity == Arity::kOptional && count == 0);
  }

  /// How messages name one of its values: 'x', or 'xs[2]'.
  std::string Label(size_t index) const;
};

struct Schema {
  std::string op;
  std::vector<Port> inputs;
  std::vector<std::string> attributes;
  std::vector<Port> outputs;

  /// Throws Fault::kDefinition for an empty or repeated name.
  void Validate() const;

  /// Throws Fault::kCall unless the call has the declared inputs and attributes.
  void CheckCall(const Call& call) const;

  /// Throws Fault::kContract unless `counts`, which `who` gave, fit the declared outputs.
  void CheckOutputs(const SmallVector<uint32_t, 6>& counts, const char* who) const;
};

}  // namespace wb
