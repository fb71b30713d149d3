// The executor runs Triton kernels on the CPU. Python lowers a kernel to instructions, each of
// which works on whole registers of lanes, and formats every message.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace wb::executor {

class Machine;
struct Instruction;

/// One program of the grid, running or waiting.
struct Context {
  Machine* machine = nullptr;
  char* registers = nullptr;
  /// Null once it has ended or given way to another program.
  const Instruction* next = nullptr;

  template <class T>
  T* At(int64_t offset) const {
    return offset < 0 ? nullptr : reinterpret_cast<T*>(registers + offset);
  }
};

using Step = void (*)(const Instruction&, Context&);

struct Instruction {
  Step step;
  int64_t lanes;
  /// Its row in the launch's table of counts, if it has one.
  int64_t site;
  /// Offsets among the registers, or -1 for none.
  int64_t out, in[4];
  /// Their meaning is given with each step.
  std::vector<int64_t> numbers;
};

/// By a name such as "add.f32".
using Steps = std::unordered_map<std::string, Step>;

void AddElementwiseSteps(Steps& steps);
void AddShapeSteps(Steps& steps);
void AddMemorySteps(Steps& steps);
void AddControlSteps(Steps& steps);

#if defined(__x86_64__) && defined(__OPTIMIZE__)
#define WB_HAS_WIDE_STEPS 1
template <Step kStep>
[[gnu::target("avx2,fma"), gnu::flatten]] void Wide(const Instruction& i, Context& c) {
  kStep(i, c);
}
#endif

/// The step, compiled for this processor's vectors. Its results are the same bits.
template <Step kStep>
Step Fastest() {
#ifdef WB_HAS_WIDE_STEPS
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Wide<kStep>;
#endif
  return kStep;
}

}  // namespace wb::executor
