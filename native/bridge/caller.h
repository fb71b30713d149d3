#pragma once

#include "bridge/python.h"
#include "core/caller.h"

namespace wb::bridge {

/// A Python thread's side of a call. It is made with the GIL, and has it again when it goes.
class PythonCaller final : public Caller {
 public:
  ~PythonCaller() override { Resume(); }

  void Suspend() override;
  void Resume() override {
    if (suspended_) TakeGil();
  }
  void Poll() override;
  void Share(Tensor& tensor) override;
  Tensor Retain(Tensor& tensor) override;
  Tensor Gather(const Tensor& tensor) override;
  void Scatter(const Tensor& copy, const Tensor& original) override;

 private:
  void TakeGil();

  PyThreadState* suspended_ = nullptr;
  int64_t next_poll_ = 0;  ///< In milliseconds, or 0 before the first poll.
};

}  // namespace wb::bridge
