#pragma once

#include <atomic>
#include <cstdint>

namespace wb {

/// A base that counts the living objects of its class, so that tests can see a leak.
template <class T>
class Counted {
 public:
  static int64_t Living() { return living_; }

 protected:
  Counted() { ++living_; }
  Counted(const Counted&) noexcept { ++living_; }
  Counted& operator=(const Counted&) = default;
  ~Counted() { --living_; }

 private:
  static inline std::atomic<int64_t> living_{0};
};

}  // namespace wb
