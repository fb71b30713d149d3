#include "core/sync.h"

#include <pthread.h>

#include <atomic>

namespace wb {
namespace {

// A flag costs a call a tenth of what a mutex does, and has no destructor to run while
// daemon threads are still calling ops.
std::atomic<bool> held{false};
uint32_t forks = 0;

void Acquire() {
  while (held.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
}

void Release() { held.store(false, std::memory_order_release); }

[[maybe_unused]] const int fork_handlers = pthread_atfork(Acquire, Release, [] {
  ++forks;
  Release();
});

}  // namespace

Lock::Lock() { Acquire(); }
Lock::~Lock() { Release(); }

uint32_t ForkCount(const Lock&) { return forks; }

}  // namespace wb
