#include "core/launch.h"

#include <algorithm>
#include <csignal>
#include <cstring>

#include "core/error.h"
#include "core/fences.h"
#include "core/memory.h"
#include "core/pool.h"

namespace wb {
namespace {

// A larger result keeps its fences, since copying it out of them would cost too much.
constexpr size_t kMostCopied = 16 << 20;

using Addresses = SmallVector<uint64_t, 8>;

uint64_t Address(const void* data) { return reinterpret_cast<uintptr_t>(data); }

std::string Cause(const Trap& trap, const Fences* fences) {
  const auto address = reinterpret_cast<uintptr_t>(trap.address);
  switch (trap.signal) {
    case SIGFPE: return "it divided an integer by zero, or the quotient overflowed (SIGFPE)";
    case SIGABRT: return "an assert failed, or it called abort (SIGABRT)";
    case SIGILL:
    case SIGTRAP:
      return "it reached a trap, which a compiler also puts where code is sure to divide by zero "
             "or use a null pointer (SIGILL)";
  }
  if (const std::string place = fences ? fences->Describe(trap.address) : ""; !place.empty()) {
    return "it went out of bounds, to " + place;
  }
  if (trap.stack_overflow) return "it overflowed its stack (SIGSEGV)";
  return address < 4096 ? "it used a null pointer (SIGSEGV)"
                        : "it touched memory that is not its own (SIGSEGV)";
}

void RunBlock(const std::string& op, const Guard& guard, const Launch& launch,
              const uint64_t* slots, uint32_t block) {
  int status = 0;
  try {
    status = guard.Run(launch.entry, slots, block, launch.blocks);
  } catch (const Trap&) {
    throw;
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

void RunLaunch(const std::string& op, const Launch& launch, const uint64_t* slots,
               const Fences* fences, Caller& caller) {
  try {
    const Guard guard;
    if (launch.blocks == 1) return RunBlock(op, guard, launch, slots, 0);
    RunBlocks(
        launch.blocks, [&](uint32_t block) { RunBlock(op, guard, launch, slots, block); },
        [&] { caller.Poll(); });
  } catch (const Trap& trap) {
    if (trap.signal) {
      Fail(Fault::kCrash, op, "its C++ kernel crashed: ", Cause(trap, fences),
           ". Mend it and call it again.", launch.locate(trap.offsets));
    }
    caller.Resume();
    caller.Poll();  // It throws the Ctrl-C, which would otherwise come a second time.
    Fail(Fault::kInterrupt, op, "its C++ kernel was stopped.");
  }
}

/// `addresses` are by the kind of slot.
void RunLaunches(const std::string& op, const std::vector<Launch>& launches,
                 const Addresses* addresses, const Fences* fences, Caller& caller) {
  for (const Launch& launch : launches) {
    SmallVector<uint64_t, 64> slots;
    uint64_t* slot = slots.Extend(launch.slots.size());
    for (const auto& [kind, value] : launch.slots) {
      *slot++ = __builtin_expect(kind == Launch::Slot::kScalar, 1) ? value : addresses[kind][value];
    }
    RunLaunch(op, launch, slots.begin(), fences, caller);
  }
}

/// Whether it shares memory with another input that is written to.
bool OverlapsMutated(const Schema& schema, const Call& call, const Tensor& tensor) {
  const Tensor* other = call.inputs.values.begin();
  for (size_t port = 0; port < schema.inputs.size(); other += call.inputs.counts[port++]) {
    for (size_t i = 0; schema.inputs[port].mutated && i < call.inputs.counts[port]; ++i) {
      const uint64_t mine = Address(tensor.data), theirs = Address(other[i].data);
      const bool overlaps = mine < theirs + other[i].bytes() && theirs < mine + tensor.bytes();
      if (overlaps && other[i].contiguous && other + i != &tensor) return true;
    }
  }
  return false;
}

[[gnu::cold]] std::string OutputName(const Schema& schema, const Ports<Spec>& outputs, size_t i) {
  size_t port = 0;
  while (i >= outputs.counts[port]) i -= outputs.counts[port++];
  return "output " + schema.outputs[port].Label(i);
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
  Addresses addresses[4];
  bool direct = proven->load(std::memory_order_relaxed) && !guarded && workspaces.empty();
  for (const Port& port : schema.inputs) direct &= !port.mutated;
  for (const int alias : aliases) direct &= alias == kFresh;
  for (const Tensor& input : call.inputs.values) {
    direct &= input.contiguous;
    addresses[Launch::Slot::kInput].push_back(Address(input.data));
  }
  if (!direct || Scrutiny::OfThisThread().fence != Fence::kNone) {
    return ReplayWithCopies(schema, call, results, caller);
  }
  caller.Suspend();
  results.counts.assign(outputs.counts.begin(), outputs.counts.size());
  for (const Spec& spec : outputs.values) {
    Tensor& result = results.values.emplace_back();
    result.Reserve(spec);
    addresses[Launch::Slot::kOutput].push_back(Address(result.data));
  }
  RunLaunches(schema.op, launches, addresses, nullptr, caller);
}

[[gnu::noinline]] void Launches::ReplayWithCopies(const Schema& schema, const Call& call,
                                                  Ports<Tensor>& results, Caller& caller) const {
  const bool is_first = !proven->load(std::memory_order_relaxed);
  if (is_first) RequireRunnable(schema.op);
  Addresses addresses[4];
  std::vector<Tensor> scratch;
  std::vector<std::pair<size_t, const Tensor*>> write_backs;
  std::vector<std::pair<Tensor, std::string>> guards;
  Fences fences;
  const bool scrutinized = Scrutiny::OfThisThread().fence != Fence::kNone;
  const bool guarding = guarded || scrutinized;
  const bool fencing = is_first && !scrutinized;
  if (fencing) Guard::Rearm();
  const auto allocate = [&](const Spec& spec, const auto& name) {
    if (!fencing && !guarding) return Tensor::Allocate(spec);
    Tensor tensor = fencing ? fences.Allocate(spec, name(), guarded) : Tensor::Allocate(spec, true);
    if (guarding) {
      NameFenced(tensor.data, name());
      guards.emplace_back(tensor.Borrowed(), name());
    }
    if (const int fill = Scrutiny::OfThisThread().fill; fencing && fill >= 0) {
      std::memset(tensor.data, fill, tensor.bytes());
    }
    return tensor;
  };

  const Tensor* input = call.inputs.values.begin();
  for (size_t port = 0; port < schema.inputs.size(); ++port) {
    const bool mutated = schema.inputs[port].mutated;
    for (size_t i = 0; i < call.inputs.counts[port]; ++i, ++input) {
      const Tensor* dense = input;
      if (!input->contiguous) dense = &scratch.emplace_back(caller.Gather(*input));
      // Only a result is fenced through a copy: another thread may be watching other arrays.
      const auto is_result = [&] {
        return mutated && !OverlapsMutated(schema, call, *dense) &&
               std::count(aliases.begin(), aliases.end(), input - call.inputs.values.begin());
      };
      if (guarding || (fencing && is_result())) {
        Tensor copy = allocate(*dense, [&] { return "input " + schema.inputs[port].Label(i); });
        if (const size_t size = copy.bytes()) std::memcpy(copy.data, dense->data, size);
        dense = &scratch.emplace_back(std::move(copy));
      } else if (!mutated && OverlapsMutated(schema, call, *dense)) {
        // NumPy reads such an input as it was before the writes, and so must a kernel.
        dense = &scratch.emplace_back(dense->Copy());
      }
      if (dense != input && (mutated || call.exposed))
        write_backs.emplace_back(scratch.size() - 1, input);
      addresses[Launch::Slot::kInput].push_back(Address(dense->data));
    }
  }
  caller.Suspend();
  results.counts = outputs.counts;
  for (size_t i = 0; i < aliases.size(); ++i) {
    const bool fresh = aliases[i] == kFresh;
    results.values.push_back(
        fresh ? allocate(outputs.values[i], [&] { return OutputName(schema, outputs, i); })
              : call.inputs.values[aliases[i]].Borrowed());
    addresses[Launch::Slot::kOutput].push_back(fresh ? Address(results.values[i].data)
                                                     : addresses[Launch::Slot::kInput][aliases[i]]);
  }
  for (const size_t size : workspaces) {
    const Spec bytes{DType::Intern("uint8", 1), {static_cast<int64_t>(size)}};
    scratch.push_back(allocate(bytes, [] { return "a workspace"; }));
    addresses[Launch::Slot::kWorkspace].push_back(Address(scratch.back().data));
  }

  RunLaunches(schema.op, launches, addresses, &fences, caller);
  for (const auto& [tensor, name] : guards) CheckGuard(schema.op, tensor, name);
  if (fencing) {
    if (const void* stray = fences.FindStray()) {
      Fail(Fault::kCrash, schema.op, "its C++ kernel went out of bounds, to ",
           fences.Describe(stray), ". Mend it and call it again.");
    }
    for (size_t i = 0; i < aliases.size(); ++i) {
      Tensor& result = results.values[i];
      if (aliases[i] == kFresh && result.bytes() <= kMostCopied) result = result.Copy();
    }
    *proven = true;
  }
  for (const auto& [copy, original] : write_backs) {
    if (!original->contiguous) {
      caller.Scatter(scratch[copy], *original);
    } else if (const size_t size = original->bytes()) {
      std::memcpy(original->data, scratch[copy].data, size);
    }
  }
}

}  // namespace wb
