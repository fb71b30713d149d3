#include "core/launch.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/memory.h"
#include "core/pool.h"

namespace wb {
namespace {

using Addresses = SmallVector<uint64_t, 8>;

uint64_t Address(const void* data) { return reinterpret_cast<uintptr_t>(data); }

void RunBlock(const std::string& op, const Launch& launch, const uint64_t* slots, uint32_t block) {
  int status = 0;
  try {
    status = launch.entry(slots, block, launch.blocks);
  } catch (const std::exception& error) {
    Fail(Fault::kKernel, op, "its C++ kernel threw an exception: ", error.what());
  } catch (...) {
    Fail(Fault::kKernel, op, "its C++ kernel threw something that is not a std::exception.");
  }
  if (status != 0) {
    Fail(Fault::kKernel, op, "its C++ kernel (", launch.name, ") failed with status ", status,
         " in block ", block, " of ", launch.blocks, ". Only 0 means success.");
  }
}

/// NumPy reads such an input as it was before the writes, and so must a kernel.
bool OverlapsMutated(const Schema& schema, const Call& call, const Tensor& tensor) {
  const Tensor* other = call.inputs.values.begin();
  for (size_t port = 0; port < schema.inputs.size(); other += call.inputs.counts[port++]) {
    for (size_t i = 0; schema.inputs[port].mutated && i < call.inputs.counts[port]; ++i) {
      const uint64_t mine = Address(tensor.data), theirs = Address(other[i].data);
      if (other[i].contiguous && mine < theirs + other[i].bytes() && theirs < mine + tensor.bytes())
        return true;
    }
  }
  return false;
}

void CheckGuard(const std::string& op, const Tensor& tensor, const std::string& what) {
  if (tensor.Overrun()) {
    Fail(Fault::kContract, op, "the kernel wrote past the end of ", what, ", which is ",
         tensor.bytes(), " bytes long. Check its sizes and loop bounds.");
  }
}

}  // namespace

void Launches::Validate(const std::string& op, const Call& call) const {
  const size_t inputs = call.inputs.values.size();
  const size_t counts[] = {SIZE_MAX, inputs, outputs.values.size(), workspaces.size()};
  for (const Launch& launch : launches) {
    bool valid = launch.blocks > 0;
    for (const auto& [kind, value] : launch.slots) {
      valid &= kind == Launch::Slot::kScalar || value < counts[kind];
    }
    if (!valid) {
      Fail(Fault::kContract, op, "launch '", launch.name,
           "' has no blocks, or a slot for something that the call lacks.");
    }
  }
  bool valid = aliases.size() == outputs.values.size();
  for (size_t i = 0; valid && i < aliases.size(); ++i) {
    valid = aliases[i] == kFresh || (static_cast<size_t>(aliases[i]) < inputs &&
                                     outputs.values[i].Admits(call.inputs.values[aliases[i]]));
  }
  if (!valid)
    Fail(Fault::kContract, op, "infer gave an output that differs from the input that it is.");
}

void Launches::RequireRunnable(const std::string& op) const {
  for (const Spec& spec : outputs.values) {
    if (std::count(spec.shape.begin(), spec.shape.end(), kUnknown)) {
      Fail(Fault::kUnsupported, op, "infer gave ", spec,
           ", but a launch's outputs are allocated before it runs. Give every dimension.");
    }
  }
  for (const Launch& launch : launches) {
    if (!launch.entry) {
      Fail(Fault::kUnsupported, op, "launch '", launch.name,
           "' cannot run here: its binary is not "
           "one for this machine with an entry of that name. Make one with wb.build_kernel.");
    }
  }
}

void Launches::Replay(const Schema& schema, const Call& call, Ports<Tensor>& results,
                      Caller& caller) const {
  RequireRunnable(schema.op);
  Addresses addresses[4];
  std::vector<Tensor> scratch;
  std::vector<std::pair<size_t, const Tensor*>> write_backs;
  std::vector<std::pair<Tensor, std::string>> guards;
  const bool guarding = guarded || Scrutiny::OfThisThread().fence != Fence::kNone;
  const auto guard = [&](const Tensor& tensor, const std::string& name) {
    NameFenced(tensor.data, name);
    guards.emplace_back(tensor.Borrowed(), name);
  };

  const Tensor* input = call.inputs.values.begin();
  for (size_t port = 0; port < schema.inputs.size(); ++port) {
    for (size_t i = 0; i < call.inputs.counts[port]; ++i, ++input) {
      const Tensor* dense = input;
      if (!input->contiguous) dense = &scratch.emplace_back(caller.Gather(*input));
      if (!guarding && !schema.inputs[port].mutated && OverlapsMutated(schema, call, *dense)) {
        dense = &scratch.emplace_back(dense->Copy());
      }
      if (guarding) {
        dense = &scratch.emplace_back(dense->Copy(true));
        guard(*dense, "input " + schema.inputs[port].Label(i));
      }
      if (dense != input && (schema.inputs[port].mutated || call.exposed))
        write_backs.emplace_back(scratch.size() - 1, input);
      addresses[Launch::Slot::kInput].push_back(Address(dense->data));
    }
  }
  caller.Suspend();
  results.counts = outputs.counts;
  for (size_t i = 0; i < aliases.size(); ++i) {
    const bool fresh = aliases[i] == kFresh;
    results.values.push_back(fresh ? Tensor::Allocate(outputs.values[i], guarding)
                                   : call.inputs.values[aliases[i]].Borrowed());
    if (guarding && fresh) guard(results.values[i], "output " + std::to_string(i));
    addresses[Launch::Slot::kOutput].push_back(fresh ? Address(results.values[i].data)
                                                     : addresses[Launch::Slot::kInput][aliases[i]]);
  }
  for (const size_t size : workspaces) {
    const Spec bytes{DType::Intern("uint8", 1), {static_cast<int64_t>(size)}};
    addresses[Launch::Slot::kWorkspace].push_back(
        Address(scratch.emplace_back(Tensor::Allocate(bytes, guarding)).data));
    if (guarding) guard(scratch.back(), "a workspace");
  }

  for (const Launch& launch : launches) {
    SmallVector<uint64_t, 32> slots;
    for (const auto& [kind, value] : launch.slots) {
      slots.push_back(kind == Launch::Slot::kScalar ? value : addresses[kind][value]);
    }
    if (launch.blocks == 1) {
      RunBlock(schema.op, launch, slots.begin(), 0);
    } else {
      RunBlocks(
          launch.blocks, [&](uint32_t block) { RunBlock(schema.op, launch, slots.begin(), block); },
          [&] { caller.Poll(); });
    }
  }
  for (const auto& [tensor, name] : guards) CheckGuard(schema.op, tensor, name);
  for (const auto& [copy, original] : write_backs) {
    if (!original->contiguous) {
      caller.Scatter(scratch[copy], *original);
    } else if (const size_t size = original->bytes()) {
      std::memcpy(original->data, scratch[copy].data, size);
    }
  }
}

}  // namespace wb
