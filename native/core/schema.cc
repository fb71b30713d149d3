#include "core/schema.h"

#include <set>

#include "core/error.h"

namespace wb {

std::string Port::Label(size_t index) const {
  return "'" + name + (arity == Arity::kDynamic ? "[" + std::to_string(index) + "]'" : "'");
}

void Schema::Validate() const {
  std::set<std::string> seen;
  const auto claim = [&](const std::string& name) {
    if (name.empty() || !seen.insert(name).second) {
      Fail(Fault::kDefinition, op, "the name '", name, "' is empty or used twice. Rename it.");
    }
  };
  for (const Port& input : inputs) claim(input.name);
  for (const std::string& attribute : attributes) claim(attribute);
  seen.clear();
  for (const Port& output : outputs) claim(output.name);
}

void Schema::CheckCall(const Call& call) const {
  const auto& counts = call.inputs.counts;
  if (counts.size() != inputs.size() || call.attributes.size() != attributes.size()) {
    Fail(Fault::kCall, op, "takes ", inputs.size(), " inputs and ", attributes.size(),
         " attributes, but got ", counts.size(), " and ", call.attributes.size(), ".");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].Takes(counts[i])) {
      Fail(Fault::kCall, op, "input '", inputs[i].name, "' is one array, but got ", counts[i], ".");
    }
  }
}

void Schema::CheckOutputs(const SmallVector<uint32_t, 6>& counts, const char* who) const {
  if (counts.size() != outputs.size()) {
    Fail(Fault::kContract, op, "declares ", outputs.size(), " outputs, but ", who, " gave ",
         counts.size(), ".");
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].Takes(counts[i])) {
      Fail(Fault::kContract, op, "output '", outputs[i].name, "' is one array, but ", who, " gave ",
           counts[i], ".");
    }
  }
}

}  // namespace wb
