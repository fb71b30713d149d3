#pragma once

// Ops written in C++, for tests of the core with no Python.

#include <atomic>

#include "core/holder.h"
#include "testing.h"

namespace wb::testing {

inline const DType* Float32() { return DType::Intern("float32", 4); }

inline Call CallWith(Dims shape) {
  Call call;
  Tensor& input = call.inputs.AddPort();
  input.dtype = Float32();
  input.shape = std::move(shape);
  return call;
}

/// It gives an output like its input, and its infer rule says so.
inline std::shared_ptr<Revision> Identity(const std::string& op = "same", int number = 1) {
  auto revision = std::make_shared<Revision>();
  revision->descriptor = {op, "tests:Identity:" + op, kInfer | kExecute};
  revision->number = number;
  revision->schema = {op, {{"x"}}, {}, {{"y"}}};
  revision->callbacks.infer = [](const Ref&, const Call& call) {
    Ports<Spec> specs;
    specs.AddPort() = call.inputs.values[0];
    return specs;
  };
  revision->callbacks.execute = [](const Ref&, const Call& call, Ports<Tensor>& outputs) {
    static_cast<Spec&>(outputs.AddPort()) = call.inputs.values[0];
  };
  return revision;
}

struct Tally {
  static inline std::atomic<int> alive{0};
  static void Release(void* tally) noexcept { delete static_cast<Tally*>(tally); }
  static Tally& Of(const Ref& state) { return *static_cast<Tally*>(state.As(Release)); }

  Tally() { ++alive; }
  ~Tally() { --alive; }
  std::atomic<int> count{0};
};

/// It counts its calls in a Tally, which moves from revision to revision.
inline std::shared_ptr<Revision> Counter(int number = 1) {
  auto revision = Identity("counter", number);
  revision->descriptor.capabilities |= kSerialize;
  Callbacks& callbacks = revision->callbacks;
  callbacks.create = [](const Ref&) { return Ref::Own(new Tally, Tally::Release); };
  callbacks.execute = [same = callbacks.execute](const Ref& state, const Call& call,
                                                 Ports<Tensor>& outputs) {
    same(state, call, outputs);
    ++Tally::Of(state).count;
  };
  callbacks.serialize = [](const Ref& state) { return std::to_string(Tally::Of(state).count); };
  callbacks.deserialize = [](const Ref& state, const std::string& data) {
    Tally::Of(state).count = std::stoi(data);
  };
  return revision;
}

inline void Replace(Registry& registry, RevisionPtr revision) {
  registry.Apply({{}, {std::move(revision)}, {}});
}

/// Calls the holder, and returns the number of the revision that ran.
inline int RunOnce(Holder& holder) {
  const Holder::Use use = holder.Acquire();
  Ports<Tensor> outputs;
  Caller caller;
  use->Execute(CallWith({2}), outputs, caller);
  return use->revision()->number;
}

inline void OnThreads(int count, const std::function<void()>& work) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(work);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace wb::testing
