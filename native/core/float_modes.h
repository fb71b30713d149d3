#pragma once

#include <cfenv>
#include <cstring>

namespace wb {

/// At the end of the scope, puts back this thread's rounding and its handling of tiny numbers.
class FloatModes {
 public:
  FloatModes(const FloatModes&) = delete;
  FloatModes& operator=(const FloatModes&) = delete;

#ifdef FE_DFL_MODE
  FloatModes() { fegetmode(&before_); }
  ~FloatModes() {
    femode_t now{};
    fegetmode(&now);
    if (std::memcmp(&now, &before_, sizeof now) != 0) fesetmode(&before_);
  }

 private:
  femode_t before_{};
#else
  FloatModes() { fegetenv(&before_); }
  ~FloatModes() { fesetenv(&before_); }

 private:
  fenv_t before_;
#endif
};

}  // namespace wb
