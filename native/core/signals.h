#pragma once

#include <csignal>

#include "core/sync.h"

namespace wb {

using SignalHandler = void (*)(int signal, siginfo_t* info, void* context);

/// Whether the signal is neither ignored nor left to its default.
bool HasHandler(int signal);

/// Installs the handler unless it is installed, and remembers the one that it replaces.
void PutInFront(const Lock&, int signal, SignalHandler handler);

/// From such a handler: does what would have happened without it.
void PassOn(int signal, siginfo_t* info, void* context);

struct Registers {
  char* instruction;
  char* stack;
};

/// Those of the code that a signal interrupted, given its handler's `context`.
Registers RegistersOf(void* context);

}  // namespace wb
