#pragma once

#include <cstdint>
#include <ctime>
#include <thread>

namespace wb {

/// Holds the core's only lock. What it guards is brief and runs no foreign code, so one lock
/// is enough: there is no lock order, and a fork has a single thing to wait for.
class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
};

/// It moves every few milliseconds, and costs far less than a precise clock.
inline int64_t CoarseMilliseconds() {
  timespec now;
#ifdef CLOCK_MONOTONIC_COARSE
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

/// Grows in a forked child, where whatever other threads were doing will never finish.
uint32_t ForkCount(const Lock&);

/// The right to do slow work, such as compiling, that other threads must wait for and not repeat.
class Turn {
 public:
  /// Gives a turn back at the end of a scope.
  struct Guard {
    Turn& turn;
    ~Guard() {
      const Lock lock;
      turn.owner_ = {};
    }
  };

  bool Taken(const Lock& lock) const {
    return owner_ != std::thread::id() && (forks_ == ForkCount(lock) || Mine(lock));
  }
  bool Mine(const Lock&) const { return owner_ == std::this_thread::get_id(); }

  bool Take(const Lock& lock) {
    if (Taken(lock)) return false;
    owner_ = std::this_thread::get_id();
    forks_ = ForkCount(lock);
    return true;
  }

 private:
  std::thread::id owner_;
  uint32_t forks_ = 0;
};

}  // namespace wb
