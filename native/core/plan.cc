#include "core/plan.h"

#include <unordered_map>

#include "core/error.h"

namespace wb {

/// The values of one run. An output that is its node's input shares that input's cell.
class Plan::Values {
 public:
  explicit Values(size_t count) : cells_(count) {}

  Tensor& operator[](int value) { return *cells_[cells_[value].home].tensor; }
  bool Has(int value) const { return cells_[value].home >= 0; }

  void Set(int value, Tensor&& tensor) {
    cells_[value].tensor.emplace(std::move(tensor));
    Join(value, value);
  }
  void Alias(int value, int original) { Join(value, cells_[original].home); }

  void Drop(int value) {
    if (!Has(value)) return;
    Cell& home = cells_[cells_[value].home];
    if (--home.names == 0) home.tensor.reset();
  }

 private:
  struct Cell {
    Cell() {}  // Leaves the tensor's storage unwritten.
    std::optional<Tensor> tensor;
    int home = -1;
    int names = 0;
  };

  void Join(int value, int home) {
    cells_[value].home = home;
    ++cells_[home].names;
  }

  std::vector<Cell> cells_;
};

Plan::Plan(std::vector<Node> nodes, size_t given, std::vector<int> results)
    : results_(std::move(results)), value_count_(given) {
  std::unordered_map<Holder*, size_t> pins;
  std::unordered_map<int, size_t> last_use;
  for (Node& node : nodes) {
    const auto [pin, added] = pins.try_emplace(node.holder, holders_.size());
    if (added) holders_.push_back(node.holder);
    Step step{std::move(node), pin->second, {}, {}};
    for (const Operand& operand : step.node.inputs.values) {
      if (operand.number) {
        step.numbers.push_back(std::make_unique<SignatureCache<Scalar>>());
      } else {
        last_use[operand.value] = steps_.size();
      }
    }
    for (const int value : step.node.outputs.values) {
      last_use[value] = steps_.size();
      value_count_ = std::max<size_t>(value_count_, value + 1);
    }
    steps_.push_back(std::move(step));
  }
  for (const int value : results_) last_use.erase(value);
  for (const auto& [value, step] : last_use) steps_[step].last_uses.push_back(value);
}

bool Plan::pending() const {
  return std::any_of(holders_.begin(), holders_.end(),
                     [](const Holder* holder) { return holder->entry().pending.load(); });
}

std::optional<std::vector<Tensor>> Plan::Execute(Run& run) const {
  std::vector<Holder::Use> pins;
  pins.reserve(holders_.size());
  for (run.position = 0; run.position < steps_.size(); ++run.position) {
    const Step& step = steps_[run.position];
    if (step.pin == pins.size()) pins.push_back(step.node.holder->Acquire());
    if (pins[step.pin]->revision() != step.node.revision) return std::nullopt;
  }

  // Holders count calls, and instances die, on the caller's terms.
  struct Finish {
    const std::vector<Step>& steps;
    Run& run;
    ~Finish() {
      run.caller.Resume();
      for (size_t i = 0; i < run.position; ++i) steps[i].node.holder->CountCall();
    }
  } finish{steps_, run};

  Values values(value_count_);
  for (size_t i = 0; i < run.given.size(); ++i) values.Set(i, std::move(run.given[i]));
  for (run.position = 0; run.position < steps_.size(); ++run.position) {
    const Step& step = steps_[run.position];
    run.caller.Poll();
    RunStep(step, *pins[step.pin], values, run);
    for (const int value : step.last_uses) values.Drop(value);
  }

  run.caller.Resume();
  std::vector<Tensor> results(results_.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (values.Has(results_[i])) results[i] = run.caller.Retain(values[results_[i]]);
  }
  return results;
}

void Plan::RunStep(const Step& step, Adapter& adapter, Values& values, Run& run) const {
  const Node& node = step.node;
  const Schema& schema = node.revision->schema;
  const int backend = node.revision->Resolve(node.backend);
  const bool shared = !node.revision->Launches(backend) || run.observer;
  if (shared) run.caller.Resume();

  Call call;
  call.backend = backend;
  call.inputs.counts.assign(node.inputs.counts.begin(), node.inputs.counts.size());
  for (const Operand& operand : node.inputs.values) {
    Tensor& input = call.inputs.values.emplace_back();
    if (operand.value < 0) continue;
    if (!values.Has(operand.value)) {
      Fail(Fault::kCall, schema.op, "is given the result of an op that returned None.");
    }
    if (shared) run.caller.Share(values[operand.value]);
    input.Borrow(values[operand.value]);
  }
  for (const Attribute& attribute : node.attributes)
    call.attributes.push_back(attribute.Borrowed());

  SmallVector<std::shared_ptr<const Scalar>, 2> scalars;
  if (!step.numbers.empty()) {
    const Signature signature(call, 0);
    for (const Operand& operand : node.inputs.values) {
      if (!operand.number) continue;
      SignatureCache<Scalar>& cache = *step.numbers[scalars.size()];
      auto scalar = cache.Find(signature);
      if (!scalar) cache.Store(signature, scalar = std::make_shared<Scalar>(operand.number(call)));
      scalars.push_back(std::move(scalar));
    }
    const auto* scalar = scalars.begin();
    for (Tensor& input : call.inputs.values) {
      if (input.dtype) continue;
      input.dtype = (*scalar)->dtype;
      input.data = const_cast<char*>((*scalar++)->bytes);
      if (shared) run.caller.Share(input);
    }
  }

  Ports<Tensor> outputs;
  adapter.Execute(call, outputs, run.caller);
  if (run.observer) {
    run.caller.Resume();
    for (Tensor& output : outputs.values) run.caller.Share(output);
    run.observer(run.position, adapter, call, outputs);
  }

  Tensor* output = outputs.values.begin();
  const int* value = node.outputs.values.begin();
  for (size_t port = 0; port < outputs.counts.size(); ++port) {
    const uint32_t count = outputs.counts[port], traced = node.outputs.counts[port];
    if (count != traced && schema.outputs[port].arity != Arity::kOptional) {
      Fail(Fault::kContract, schema.op, "gave ", count, " arrays for output '",
           schema.outputs[port].name, "', where the graph has ", traced, ". Trace it again.");
    }
    for (uint32_t i = 0; i < std::min(count, traced); ++i) {
      if (output[i].owner.owned()) {
        values.Set(value[i], std::move(output[i]));
        continue;
      }
      const Tensor* input = call.inputs.values.begin();
      while (input->data != output[i].data) ++input;
      values.Alias(value[i], node.inputs.values[input - call.inputs.values.begin()].value);
    }
    output += count;
    value += traced;
  }
}

}  // namespace wb
