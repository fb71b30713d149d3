#pragma once

#include "core/tensor.h"

namespace wb {

/// The side that makes a call: Python, or a host. The defaults suit one with no lock to let go
/// of, and with only contiguous tensors.
class Caller {
 public:
  virtual ~Caller() = default;

  /// Native code comes next, which needs nothing from the caller. It may be said twice.
  virtual void Suspend() {}
  virtual void Resume() {}

  /// Called between nodes and between blocks. It throws to interrupt.
  virtual void Poll() {}

  /// Readies a tensor that the core owns or borrows for a callback to use and keep.
  virtual void Share(Tensor&) {}

  /// The tensor as a result, which outlives the original. It may be asked for twice.
  virtual Tensor Retain(Tensor& tensor) { return tensor.Copy(); }

  /// A contiguous copy of one of the caller's tensors, and the way back into it.
  virtual Tensor Gather(const Tensor& tensor) { return tensor.Borrowed(); }
  virtual void Scatter(const Tensor& /*copy*/, const Tensor& /*original*/) {}
};

}  // namespace wb
