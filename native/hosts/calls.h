// The one table through which a host's library calls ops. The module hands it out in a capsule,
// so that no host links a second copy of the core.

#pragma once

#include <cstddef>
#include <cstdint>

namespace wb::hosts {

/// Contiguous, and the host's own for as long as the call lasts.
struct Array {
  const char* dtype;  ///< As NumPy spells it.
  size_t item_size;
  size_t rank;
  const int64_t* shape;
  void* data;
};

/// Gives the memory for an output, or null if it cannot.
using Allocate = void* (*)(void* host, size_t index, const int64_t* shape, size_t rank);

/// Any thread may call these, with or without the GIL. None throws.
struct Calls {
  /// The site that Python made under that number, or null.
  void* (*open)(int64_t number);
  void (*close)(void* site);
  /// Null on success, or else a message that lasts until this thread's next call.
  const char* (*run)(void* site, const Array* inputs, size_t count, Allocate allocate, void* host);
};

constexpr char kCallsCapsule[] = "workbench._native.host_calls";

}  // namespace wb::hosts
