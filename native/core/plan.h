#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/holder.h"

namespace wb {

/// A graph's calls in program order, bound to the revisions that were current when it was made.
/// Values are numbered. It may run on several threads at once.
class Plan : public Counted<Plan> {
 public:
  /// A number with no dtype of its own, in the dtype that it takes beside a call's other inputs.
  struct Scalar {
    const DType* dtype;
    alignas(16) char bytes[32];
  };

  struct Operand {
    int value = -1;
    /// Set in place of `value`. It is given the call with such numbers still absent.
    std::function<Scalar(const Call&)> number;
  };

  struct Node {
    Holder* holder;  ///< Must outlive the plan.
    RevisionPtr revision;
    int backend = kChosen;
    Ports<Operand> inputs;
    SmallVector<Attribute, 4> attributes;
    Ports<int> outputs;
  };

  /// Told of each node that has run.
  using Observer =
      std::function<void(size_t node, const Adapter&, const Call&, const Ports<Tensor>&)>;

  struct Run {
    std::vector<Tensor> given;  ///< The first values: the graph's inputs and constants.
    Caller& caller;
    Observer observer = nullptr;
    size_t position = 0;  ///< The node that is running, or that threw.
  };

  Plan(std::vector<Node> nodes, size_t given, std::vector<int> results);
  Plan(Plan&&) = default;

  /// Pins every node, and runs them unless one has another revision by now. Each value is freed
  /// after its last use. The results are shared with the caller; a value that was not made, as an
  /// optional output may not be, has no dtype.
  std::optional<std::vector<Tensor>> Execute(Run& run) const;

  /// Whether a node's op has something to settle first.
  bool pending() const;

 private:
  struct Step {
    Node node;
    size_t pin;
    std::vector<int> last_uses;
    std::vector<std::unique_ptr<SignatureCache<Scalar>>> numbers;
  };
  class Values;

  void RunStep(const Step& step, Adapter& adapter, Values& values, Run& run) const;

  std::vector<Step> steps_;
  std::vector<Holder*> holders_;
  std::vector<int> results_;
  size_t value_count_;
};

}  // namespace wb
