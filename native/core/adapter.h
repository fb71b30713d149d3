#pragma once

#include <memory>
#include <string>

#include "core/revision.h"

namespace wb {

/// One instance of one revision, behind its capability mask. It holds the op's code to the
/// schema and the rules. Safe from any thread; `execute` may run on several at once.
class Adapter : public Counted<Adapter> {
 public:
  using Specs = std::shared_ptr<const Ports<Spec>>;

  Adapter(RevisionPtr revision, Ref state)
      : revision_(std::move(revision)),
        state_(std::move(state)),
        declared_(revision_->Can(kDeclareLaunches) ? revision_->backends.size() : 0) {}

  /// With a new instance.
  static std::shared_ptr<Adapter> Create(RevisionPtr revision, const Ref& arguments);

  const RevisionPtr& revision() const { return revision_; }
  const Ref& state() const { return state_; }

  /// Whether its instance was made from data that has changed since.
  bool outdated() const { return outdated_; }

  /// For a watched revision: has it reviewed, and says whether the instance still holds.
  bool Review();

  /// Drops the launches that were declared for shapes which infer may no longer give.
  void ForgetOutdatedLaunches();

  /// The specs of all outputs. Cached by signature.
  Specs Infer(const Call& call) const;

  /// Runs once for each signature, however many threads ask.
  void Compile(const Call& call);

  /// Declared once for each signature.
  std::shared_ptr<const Launches> Declare(const Call& call);

  /// Infers and compiles as far as the revision can, runs the call's backend, and checks the
  /// result. After launches, the caller is left suspended.
  void Execute(const Call& call, Ports<Tensor>& outputs, Caller& caller) {
    if (revision_->listened.load(std::memory_order_relaxed))
      return RunAndTell(call, outputs, caller);
    Run(call, outputs, caller);
  }

  /// A gradient for each input of `call`, which gave `outputs`.
  Ports<Tensor> Backward(const Call& call, const Ports<Tensor>& outputs,
                         const Ports<Tensor>& output_gradients) const;

  std::string Serialize() const;
  void Deserialize(const std::string& data);

 private:
  void Run(const Call& call, Ports<Tensor>& outputs, Caller& caller);
  void RunAndTell(const Call& call, Ports<Tensor>& outputs, Caller& caller);
  template <class T, class Make>
  std::shared_ptr<const T> Once(SignatureCache<T>& cache, const Call& call, Make make);
  Specs RunInfer(const Call& call, const Signature& signature) const;
  void CheckOutputs(const Call& call, const Ports<Spec>& expected,
                    const Ports<Tensor>& outputs) const;

  const RevisionPtr revision_;
  const Ref state_;
  SignatureCache<bool> compiled_;
  std::vector<SignatureCache<Launches>> declared_;  ///< By backend.
  Turn preparing_;
  std::atomic<bool> outdated_{false};
  std::atomic<uint32_t> instances_epoch_{revision_->instances_epoch.load()};
  std::atomic<uint32_t> shapes_epoch_{revision_->shapes_epoch.load()};
};

}  // namespace wb
