#pragma once

#include <chrono>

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
  std::chrono::steady_clock::time_point next_poll_;
};

}  // namespace wb::bridge
