// One launch: its memory, and the turns that its programs take.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <optional>

#include "executor/code.h"
#include "executor/races.h"

namespace wb::executor {

/// A pointer has the number of its buffer, from 1, above an offset in bytes that starts from the
/// middle of the other bits. With 0 for a number, those bits are an address.
constexpr int kOffsetBits = 48;
constexpr uint64_t kOffsetMask = (uint64_t{1} << kOffsetBits) - 1;
constexpr int64_t kOffsetZero = int64_t{1} << (kOffsetBits - 1);

/// One tensor's memory.
struct Buffer {
  uintptr_t start;
  int64_t bytes, itemsize;
  /// If it has gaps: the bytes between two gaps, and the stride and size of each axis outside
  /// those, the longest stride first.
  int64_t dense;
  std::vector<std::array<int64_t, 2>> axes;
  /// Whether the kernel's code may write to it, and may acquire from it.
  bool is_written, is_polled;
  /// Or zero. The address of an int64 for each element, which gets the launch's `owner`, plus the
  /// last store's program times 65,536, plus its site.
  uintptr_t owners;
  Shadow* shadow = nullptr;
};

/// A row of the table that Python gives for a launch. It reads `fill`, and adds to the rest.
struct Counts {
  int64_t runs, lanes, active;
  /// A bit for each way that it went: a branch's, up to three turns, or no, some and all lanes.
  int64_t outcomes;
  /// A bit for each buffer that it touched. The last stands for all later ones.
  int64_t buffers;
  /// The first program, plus one, in which a load left lanes undefined, and what those get.
  int64_t undefined, fill;
};

enum class FaultKind {
  kOutside,
  kGap,
  kMisaligned,
  kUnknown,
  kTwoValues,
  kUnmet,
  kDeadlock,
  kCrowd
};

/// Thrown to end the launch.
struct Fault {
  FaultKind kind;
  int64_t site, program, buffer = -1, offset = 0;
};

struct Code {
  /// It begins with what is the same for all programs, which ends as they do.
  std::vector<Instruction> instructions;
  int64_t start, register_bytes;
};

struct Settings {
  std::array<int64_t, 3> grid;
  /// The first program to start, and one whose end is the launch's, or -1.
  int64_t first, last;
  /// The program for which watching steps call back, or -1.
  int64_t watched;
  /// How many programs the GPU holds at once.
  int64_t most_resident;
  bool finds_races;
  /// The fewest bytes that an access may have.
  int64_t narrowest;
  int64_t owner;
  std::vector<int64_t> arguments;
  Counts* counts;
  /// Called after each few milliseconds of work, with the work so far. Any of these may throw.
  std::function<void(int64_t work, int64_t started)> tick;
  std::function<void(int64_t index, char* registers, int64_t program)> call;
  std::function<std::optional<Buffer>(uintptr_t address)> find;
};

/// A program that has started.
struct Program : Context {
  Ordering ordering;
  /// How a loop that waits for memory stood at its last turn.
  const Instruction* resume = nullptr;
  uint64_t state = 0;
  int64_t changes = -1, turns = 0;
  bool is_stuck = false;
};

class Machine {
 public:
  Machine(const Code& code, Settings settings, std::vector<Buffer> buffers);

  /// Throws a Fault.
  void Run();

  /// The number of the buffer that has the address, from 0, or -1.
  int64_t Find(uintptr_t address);
  void Tick();
  int64_t started() const { return started_; }

  /// Good until the next call.
  template <class T>
  T* Scratch(int64_t count) {
    scratch_.resize(std::max<size_t>(scratch_.size(), (count * sizeof(T) + 7) / 8));
    return reinterpret_cast<T*>(scratch_.data());
  }

  const Code& code;
  const Settings settings;
  std::vector<Buffer> buffers;
  Races races;
  /// A count of the stores, and of the atomics that changed a value.
  int64_t changes = 0;
  /// In lanes, with some more for each instruction.
  int64_t work = 0, next_tick = 0;

 private:
  struct alignas(64) Line {
    char bytes[64];
  };

  void ShadowAll();
  Shadow* NewShadow(uintptr_t start, uintptr_t end, int64_t itemsize);
  char* NewRegisters();
  /// False if it has to wait.
  bool Resume(Program& program);
  /// Lets each waiting program try again, until one of them ends.
  void Unblock();

  std::deque<Shadow> shadows_;
  std::vector<std::vector<Line>> registers_;
  std::vector<char*> spare_;
  std::vector<Program> waiting_;
  std::vector<int64_t> scratch_;
  int64_t started_ = 0;
  bool is_done_ = false;
};

}  // namespace wb::executor
