#pragma once

#include <string>
#include <vector>

#include "core/tensor.h"

namespace wb {

/// Memory for the arrays that a kernel writes, on a call that has yet to show that it stays
/// inside them. A stray write faults, or lands in a margin where it harms nothing and is found.
class Fences {
 public:
  /// `guarded` is as for Tensor::Allocate.
  Tensor Allocate(const Spec& spec, std::string name, bool guarded);

  /// As in "byte 32 of output 'y', which is 32 bytes long", or empty if it is near none of them.
  std::string Describe(const void* address) const;

  /// The first byte that was written in a margin, or null.
  const void* FindStray() const;

 private:
  struct Array {
    const char* data;
    size_t size;
    std::string name;
  };
  std::vector<Array> arrays_;
};

}  // namespace wb
