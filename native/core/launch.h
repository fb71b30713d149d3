#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/caller.h"
#include "core/guard.h"
#include "core/schema.h"

namespace wb {

/// One run of a native function, over some number of blocks.
struct Launch {
  using Entry = KernelEntry;

  struct Slot {
    enum Kind { kScalar, kInput, kOutput, kWorkspace } kind;
    uint64_t value;  ///< The scalar, or else an index among the flattened tensors or workspaces.
  };

  std::string name;
  Entry entry;  ///< Null if its binary is for another machine.
  uint32_t blocks;
  std::vector<Slot> slots;
  /// Words on the user's line, given Trap::offsets. They follow a sentence, and may be empty.
  std::function<std::string(const std::vector<uint64_t>&)> locate = [](auto&) { return ""; };
};

/// All that an op does for one signature. It holds no address, so it can be replayed.
struct Launches {
  static constexpr int kFresh = -1;

  std::vector<Launch> launches;
  std::vector<size_t> workspaces;  ///< Their sizes in bytes.
  Ports<Spec> outputs;
  std::vector<int> aliases;  ///< For each output, the input that it is, or kFresh.
  /// Give the launches copies of the inputs, and report a write just past the end of anything.
  bool guarded = false;
  Ref origin;  ///< The declarer's own form of all this.

  /// Set once a replay has stayed inside its arrays. Until then they are fenced.
  std::shared_ptr<std::atomic<bool>> proven = std::make_shared<std::atomic<bool>>();

  /// Throws Fault::kContract for a slot or an alias that `call` has nothing for.
  void Validate(const std::string& op, const Call& call) const;

  /// Throws Fault::kUnsupported for what can be declared to a host, but not replayed here.
  void RequireRunnable(const std::string& op) const;

  /// Allocates the outputs and runs the launches in order. An alias borrows from its input.
  void Replay(const Schema& schema, const Call& call, Ports<Tensor>& results, Caller& caller) const;

 private:
  /// For a call whose arrays cannot all be handed over as they are.
  void ReplayWithCopies(const Schema& schema, const Call& call, Ports<Tensor>& results,
                        Caller& caller) const;
};

}  // namespace wb
