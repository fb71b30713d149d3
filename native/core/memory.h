#pragma once

#include <cstddef>
#include <string>

namespace wb {

/// Wide enough that a step of a whole row does not clear it. It costs only addresses.
constexpr size_t kFenceBytes = 1 << 20;

/// The side of a buffer that lies flush against pages which cannot be touched.
enum class Fence { kNone, kAfter, kBefore };

/// How a thread's memory is prepared while an op is checked, so that the op's faults show.
struct Scrutiny {
  int fill = -1;  ///< The byte that new memory holds, or -1 to leave it as it comes.
  Fence fence = Fence::kNone;
  bool fence_all = false;  ///< Also fence memory that is not meant for a native kernel.
  size_t allocated = 0;    ///< A measure of work that, unlike time, is the same in every run.

  static Scrutiny& OfThisThread();
};

/// As malloc, realloc and free, but under this thread's scrutiny.
void* AllocateBytes(size_t size, bool for_kernel = false) noexcept;
void* ReallocateBytes(void* data, size_t size) noexcept;
void FreeBytes(void* data) noexcept;

/// For FreeBytes. It ends at a fence, and has at least `margin` usable bytes before it.
void* AllocateFenced(size_t size, size_t margin) noexcept;

/// Says what fenced memory is, for the report of a fault. Other memory is ignored.
void NameFenced(const void* data, const std::string& name);

/// From now on, touching a fence writes the place to `descriptor` before the process dies of it.
void ReportFaults(int descriptor);

}  // namespace wb
