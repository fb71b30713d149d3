#pragma once

#include <pthread.h>

#include <cstdint>
#include <vector>

namespace wb {

using KernelEntry = int (*)(const uint64_t* slots, uint32_t block, uint32_t block_count);

/// Thrown in place of a kernel that was cut short. Its destructors did not run.
struct Trap {
  int signal;  ///< Or 0 if it was stopped on request.
  const void* address;
  bool stack_overflow;
  /// The instructions that it had reached in its own binary, as offsets, innermost first.
  std::vector<uint64_t> offsets;
};

struct GuardedThread;

/// Lets the process outlive the kernels of one call, if they fault or never return.
/// A signal that comes from anything else goes on to the handler that was there before.
class Guard {
 public:
  Guard();
  ~Guard();
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  /// On any thread. Throws Trap, or what the kernel throws.
  int Run(KernelEntry entry, const uint64_t* slots, uint32_t block, uint32_t count) const;

  /// Stops the kernels of the call that a thread is making, if it is making one.
  static void Stop(pthread_t thread);

  /// Says that signal handlers may have been replaced, so the next guard looks at them.
  static void Rearm();

  /// From now on a fault ends the process, as a supervisor may want.
  static void Disable();

  /// Whether one Ctrl-C stops that thread's call. A call that lasts through two is always stopped.
  static inline bool (*interrupts)(pthread_t) = [](pthread_t) { return false; };

 private:
  GuardedThread& thread_;
  const uint64_t id_, outer_;
};

}  // namespace wb
