#include "core/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "core/guard.h"
#include "core/sync.h"

namespace wb {
namespace {

struct Mapping {
  char* start;
  size_t length;
  size_t size;
  std::string name;
};

auto& mappings = *new std::map<const void*, Mapping>;
std::atomic<bool> any_mapped{false};
int fault_descriptor = -1;

void* Map(size_t size, Fence fence, size_t margin = 0) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t usable = (size + margin + page - 1) / page * page, length = usable + 2 * kFenceBytes;
  void* mapped = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* const start = static_cast<char*>(mapped);
  if (mprotect(start + kFenceBytes, usable, PROT_READ | PROT_WRITE) != 0) {
    munmap(start, length);
    return nullptr;
  }
  char* const data = start + kFenceBytes + (fence == Fence::kAfter ? usable - size : 0);
  const Lock lock;
  mappings[data] = {start, length, size, "an array"};
  any_mapped = true;
  return data;
}

/// A wide vector that straddles two cache lines takes twice as long to store.
void* AllocateAligned(size_t size) {
  constexpr size_t kLine = 64, kSmall = 4096;  // Aligning would slow a small call.
  if (size < kSmall) return std::malloc(std::max<size_t>(size, 1));
  void* data = nullptr;
  return posix_memalign(&data, kLine, size) == 0 ? data : nullptr;
}

/// It stays valid until its memory is freed.
Mapping* Find(const void* data) {
  if (!any_mapped) return nullptr;
  const Lock lock;
  const auto found = mappings.find(data);
  return found == mappings.end() ? nullptr : &found->second;
}

// It takes no lock: the process is ending, and the thread at fault may hold it.
void OnFault(int signal, siginfo_t* info, void*) {
  const char* const at = static_cast<const char*>(info->si_addr);
  for (const auto& [data, mapping] : mappings) {
    if (at < mapping.start || at >= mapping.start + mapping.length) continue;
    char text[256];
    const int length =
        std::snprintf(text, sizeof text, "byte %td of %.150s, which is %zu bytes long\n",
                      at - static_cast<const char*>(data), mapping.name.c_str(), mapping.size);
    if (write(fault_descriptor, text, length) < 0) break;
  }
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace

Scrutiny& Scrutiny::OfThisThread() {
  thread_local Scrutiny scrutiny;
  return scrutiny;
}

void* AllocateBytes(size_t size, bool for_kernel) noexcept {
  Scrutiny& scrutiny = Scrutiny::OfThisThread();
  const bool fenced = scrutiny.fence != Fence::kNone && (for_kernel || scrutiny.fence_all);
  void* data = fenced ? Map(size, scrutiny.fence) : AllocateAligned(size);
  if (data && scrutiny.fill >= 0) std::memset(data, scrutiny.fill, size);
  scrutiny.allocated += size;
  return data;
}

void* AllocateFenced(size_t size, size_t margin) noexcept {
  return Map(size, Fence::kAfter, margin);
}

void* ReallocateBytes(void* data, size_t size) noexcept {
  const Mapping* mapping = Find(data);
  if (!mapping) return std::realloc(data, size);
  void* moved = AllocateBytes(size);
  if (!moved) return nullptr;
  std::memcpy(moved, data, std::min(size, mapping->size));
  FreeBytes(data);
  return moved;
}

void FreeBytes(void* data) noexcept {
  const Mapping* mapping = Find(data);
  if (!mapping) return std::free(data);
  const Lock lock;
  munmap(mapping->start, mapping->length);
  mappings.erase(data);
  any_mapped = !mappings.empty();
}

void NameFenced(const void* data, const std::string& name) {
  if (Mapping* mapping = Find(data)) mapping->name = name;
}

void ReportFaults(int descriptor) {
  Guard::Disable();
  fault_descriptor = descriptor;
  struct sigaction action{};
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO;
  for (const int signal : {SIGSEGV, SIGBUS}) sigaction(signal, &action, nullptr);
  for (const int signal : {SIGFPE, SIGILL, SIGTRAP, SIGABRT}) std::signal(signal, SIG_DFL);
}

}  // namespace wb
