#include "core/adapter.h"

#include "core/error.h"
#include "core/frame.h"

namespace wb {
namespace {

bool Agree(const Ports<Spec>& expected, const Ports<Tensor>& outputs) {
  return expected.counts == outputs.counts &&
         std::equal(expected.values.begin(), expected.values.end(), outputs.values.begin(),
                    [](const Spec& spec, const Tensor& output) { return spec.Admits(output); });
}

/// Throws for the first place in which `outputs` are not what infer gave.
void ReportDisagreement(const Revision& revision, const Ports<Spec>& expected,
                        const Ports<Tensor>& outputs) {
  const auto fail = [&](const auto&... parts) {
    Fail(Fault::kContract, revision.op(), "infer gave ", parts...,
         ". Change one of them so that they agree. The rule is at ",
         revision.callbacks.locate(kInfer));
  };
  size_t at = 0;
  for (size_t port = 0; port < outputs.counts.size(); ++port) {
    const Port& output = revision.schema.outputs[port];
    if (expected.counts[port] != outputs.counts[port]) {
      fail(expected.counts[port], " specs for output '", output.name, "', but the kernel returned ",
           outputs.counts[port], " arrays");
    }
    for (size_t i = 0; i < outputs.counts[port]; ++i, ++at) {
      if (!expected.values[at].Admits(outputs.values[at])) {
        fail(expected.values[at], " for output ", output.Label(i), ", but the kernel returned ",
             static_cast<const Spec&>(outputs.values[at]));
      }
    }
  }
}

void CheckGradients(const Revision& revision, const Ports<Tensor>& inputs,
                    const Ports<Tensor>& gradients) {
  Error::Shapes shapes;
  const auto fail = [&](const auto&... parts) {
    throw Error(Fault::kContract,
                Message(revision.op(), "backward gave ", parts...,
                        ". A gradient is None, or has its input's shape and dtype. The rule is at ",
                        revision.callbacks.locate(kBackward)),
                shapes);
  };
  if (gradients.counts.size() != inputs.counts.size()) {
    fail(gradients.counts.size(), " gradients for ", inputs.counts.size(), " inputs");
  }
  size_t at = 0;
  for (size_t port = 0; port < inputs.counts.size(); ++port) {
    const Port& input = revision.schema.inputs[port];
    if (gradients.counts[port] != inputs.counts[port]) {
      fail(gradients.counts[port], " gradients for input '", input.name, "', which was given ",
           inputs.counts[port], " arrays");
    }
    for (size_t i = 0; i < inputs.counts[port]; ++i, ++at) {
      const Spec& gradient = gradients.values[at];
      const Spec& value = inputs.values[at];
      if (gradient.dtype && !value.Admits(gradient)) {
        shapes = {{gradient.shape.begin(), gradient.shape.end()},
                  {value.shape.begin(), value.shape.end()}};
        fail(gradient, " for input ", input.Label(i), ", which is ", value);
      }
    }
  }
}

}  // namespace

std::shared_ptr<Adapter> Adapter::Create(RevisionPtr revision, const Ref& arguments) {
  const Frame frame(nullptr, revision->op());
  Ref state = revision->callbacks.create ? revision->callbacks.create(arguments) : Ref();
  return std::make_shared<Adapter>(std::move(revision), std::move(state));
}

bool Adapter::Review() {
  if (Frame::Inside(this)) return true;  // Its own code may be halfway through changing the data.
  revision_->callbacks.review();
  ForgetOutdatedLaunches();
  if (const uint32_t epoch = revision_->instances_epoch; instances_epoch_ != epoch) {
    const Frame frame(this, revision_->op());
    outdated_ = outdated_ || revision_->callbacks.outdated(state_);
    instances_epoch_ = epoch;
  }
  return !outdated_;
}

void Adapter::ForgetOutdatedLaunches() {
  const uint32_t epoch = revision_->shapes_epoch;
  if (shapes_epoch_ == epoch) return;
  for (SignatureCache<Launches>& cache : declared_) cache.Clear();
  shapes_epoch_ = epoch;
}

Adapter::Specs Adapter::Infer(const Call& call) const {
  revision_->Require(kInfer);
  if (Specs cached = revision_->inferred.FindRecent(call, revision_->infer_reads)) return cached;
  const Signature signature(call, revision_->infer_reads);
  if (Specs cached = revision_->inferred.Find(signature)) return cached;
  return RunInfer(call, signature);
}

[[gnu::cold]] Adapter::Specs Adapter::RunInfer(const Call& call, const Signature& signature) const {
  const Frame frame(this, revision_->op());
  revision_->schema.CheckCall(call);
  auto specs = std::make_shared<const Ports<Spec>>(revision_->callbacks.infer(state_, call));
  revision_->schema.CheckOutputs(specs->counts, "infer");
  if (!revision_->infer_reads_state) revision_->inferred.Store(signature, specs);
  return specs;
}

template <class T, class Make>
std::shared_ptr<const T> Adapter::Once(SignatureCache<T>& cache, const Call& call, Make make) {
  const Signature signature(call);
  const auto find_or_make = [&] {
    std::shared_ptr<const T> value = cache.Find(signature);
    if (value) return value;
    revision_->schema.CheckCall(call);
    const Frame frame(this, revision_->op());
    cache.Store(signature, value = std::make_shared<const T>(make()));
    return value;
  };
  for (;; revision_->callbacks.pause()) {
    if (std::shared_ptr<const T> value = cache.Find(signature)) return value;
    if (preparing_.Mine(Lock())) return find_or_make();
    if (preparing_.Take(Lock())) {
      const Turn::Guard guard{preparing_};
      return find_or_make();
    }
  }
}

void Adapter::Compile(const Call& call) {
  revision_->Require(kCompile);
  Once(compiled_, call, [&] {
    revision_->callbacks.compile(state_, call);
    return true;
  });
}

std::shared_ptr<const Launches> Adapter::Declare(const Call& call) {
  revision_->Require(kDeclareLaunches);
  if (auto recent = declared_[call.backend].FindRecent(call, call.attributes.size())) return recent;
  return Once(declared_[call.backend], call, [&] {
    Launches launches;
    launches.outputs = *Infer(call);
    if (revision_->Can(kCompile)) Compile(call);
    revision_->callbacks.declare_launches(state_, call, launches);
    launches.Validate(revision_->op(), call);
    return launches;
  });
}

[[gnu::cold]] void Adapter::RunAndTell(const Call& call, Ports<Tensor>& outputs, Caller& caller) {
  const Ref begun = revision_->callbacks.begin_call(state_, call);
  try {
    Run(call, outputs, caller);
  } catch (const Error& error) {
    if (error.fault() != Fault::kInterrupt) revision_->callbacks.end_call(begun, nullptr);
    throw;
  }
  revision_->callbacks.end_call(begun, &outputs);
}

void Adapter::Run(const Call& call, Ports<Tensor>& outputs, Caller& caller) {
  const Revision& revision = *revision_;
  if (revision.Launches(call.backend)) {
    return Declare(call)->Replay(revision.schema, call, outputs, caller);
  }
  revision.Require(kExecute);
  const Specs expected = revision.Can(kInfer) && !call.exposed ? Infer(call) : nullptr;
  // Inference has checked a call with these inputs.
  if (!expected || call.attributes.size() != revision.schema.attributes.size()) {
    revision.schema.CheckCall(call);
  }
  if (revision.Can(kCompile)) Compile(call);
  {
    const Frame frame(this, revision.op());
    revision.callbacks.execute(state_, call, outputs);
  }
  if (expected && Agree(*expected, outputs)) return;
  revision.schema.CheckOutputs(outputs.counts, "the kernel");
  if (expected) CheckOutputs(call, *expected, outputs);
}

[[gnu::cold]] void Adapter::CheckOutputs(const Call& call, const Ports<Spec>& expected,
                                         const Ports<Tensor>& outputs) const {
  if (revision_->infer_reads_state) return ReportDisagreement(*revision_, expected, outputs);
  // The cached answer may predate a change to a mutable object that the rule reads.
  ReportDisagreement(*revision_, *RunInfer(call, Signature(call, revision_->infer_reads)), outputs);
}

Ports<Tensor> Adapter::Backward(const Call& call, const Ports<Tensor>& outputs,
                                const Ports<Tensor>& output_gradients) const {
  revision_->Require(kBackward);
  revision_->schema.CheckCall(call);
  if (revision_->watched) revision_->callbacks.review();
  const Frame frame(this, revision_->op());
  Ports<Tensor> gradients = revision_->callbacks.backward(state_, call, outputs, output_gradients);
  CheckGradients(*revision_, call.inputs, gradients);
  return gradients;
}

std::string Adapter::Serialize() const {
  revision_->Require(kSerialize);
  const Frame frame(this, revision_->op());
  return revision_->callbacks.serialize(state_);
}

void Adapter::Deserialize(const std::string& data) {
  revision_->Require(kSerialize);
  const Frame frame(this, revision_->op());
  revision_->callbacks.deserialize(state_, data);
}

}  // namespace wb
