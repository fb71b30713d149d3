#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "core/census.h"
#include "core/launch.h"
#include "core/schema.h"
#include "core/signature.h"

namespace wb {

enum Capability : uint32_t {
  kInfer = 1 << 0,
  kExecute = 1 << 1,
  kCompile = 1 << 2,
  kBackward = 1 << 3,
  kSerialize = 1 << 4,
  kDeclareLaunches = 1 << 5,
};

std::vector<std::string> CapabilityNames(uint32_t mask);

/// What a registry entry is known by.
struct Descriptor {
  std::string op;
  std::string key;  ///< module:qualname:op
  uint32_t capabilities = 0;
};

/// An op's code. Any thread may call any of it, never under a Lock. `state` is what `create` made.
struct Callbacks {
  /// May be left out by an op that keeps no state.
  std::function<Ref(const Ref& arguments)> create;
  std::function<Ports<Spec>(const Ref& state, const Call&)> infer;
  std::function<void(const Ref& state, const Call&)> compile;
  std::function<void(const Ref& state, const Call&, Ports<Tensor>& outputs)> execute;
  std::function<Ports<Tensor>(const Ref& state, const Call&, const Ports<Tensor>& outputs,
                              const Ports<Tensor>& output_gradients)>
      backward;
  /// Fills in all but the outputs, which are what infer gave.
  std::function<void(const Ref& state, const Call&, Launches&)> declare_launches;
  std::function<std::string(const Ref& state)> serialize;
  std::function<void(const Ref& state, const std::string& data)> deserialize;

  /// Asked before each use of a revision that is `watched`. It may outdate what is kept for it.
  std::function<void()> review = [] {};

  /// Whether an instance would be made otherwise now. Asked when `instances_epoch` has grown.
  std::function<bool(const Ref& state)> outdated = [](const Ref&) { return true; };

  /// For a revision that is `listened` to: before each call, and after it with what that gave.
  /// The outputs are null if the call failed.
  std::function<Ref(const Ref& state, const Call&)> begin_call;
  std::function<void(const Ref& begun, const Ports<Tensor>* outputs)> end_call;

  /// Where a capability's code is written, for messages.
  std::function<std::string(Capability)> locate = [](Capability) { return "native code"; };
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  /// Called while waiting for another thread: lets it run, and throws on an interrupt.
  std::function<void()> pause = [] { std::this_thread::yield(); };
};

/// In place of a backend's index: whichever a plain call runs at the time.
constexpr int kChosen = -1;

/// One of an op's kernels.
struct Backend {
  std::string name;
  bool launches = false;  ///< It is `declare_launches`, and not `execute`.
};

/// One version of an op. Shared as const, so a call that holds one is not disturbed by edits.
struct Revision : Counted<Revision> {
  Descriptor descriptor;
  int number = 0;
  Schema schema;
  Callbacks callbacks;
  std::vector<Backend> backends{{"native"}};
  /// The one that a plain call runs. Switching it is no edit, so instances keep their state.
  mutable std::atomic<int> chosen{0};
  AttributeMask infer_reads = kAllAttributes;
  bool infer_reads_state = false;  ///< If so, its answers cannot be cached.
  bool stateless = false;
  bool hosted = false;  ///< It has no schema, and its kernels take the caller's own arguments.
  std::shared_ptr<void> context;  ///< For whoever made the callbacks.
  mutable SignatureCache<Ports<Spec>> inferred;

  /// Whether something that is kept for it depends on data that may change, or ever did change.
  mutable std::atomic<bool> watched{false};
  mutable std::atomic<bool> listened{false};
  /// Each grows when such data changes: what instances were made from, and what infer read.
  mutable std::atomic<uint32_t> instances_epoch{0}, shapes_epoch{0};

  const std::string& op() const { return descriptor.op; }
  bool Can(Capability capability) const { return descriptor.capabilities & capability; }

  int Resolve(int backend) const { return backend == kChosen ? chosen.load() : backend; }
  bool Launches(int backend) const { return Can(kDeclareLaunches) && backends[backend].launches; }

  /// Throws Fault::kUnsupported, naming those that there are.
  int FindBackend(const std::string& name) const;

  /// Throws Fault::kUnsupported, naming the op and the capability.
  void Require(Capability capability) const {
    if (!Can(capability)) Refuse(capability);
  }

  /// Throws Fault::kDefinition for an empty descriptor, or a capability without its callback.
  void Validate() const;

 private:
  [[noreturn]] void Refuse(Capability capability) const;
};

using RevisionPtr = std::shared_ptr<const Revision>;

}  // namespace wb
