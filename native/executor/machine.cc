#include "executor/machine.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

namespace wb::executor {
namespace {

constexpr int64_t kWorkOfAStep = 24, kWorkOfATick = 1 << 23;
/// The turns that a loop which polls memory takes before other programs get theirs.
constexpr int64_t kPatience = 256;
/// With no change to memory, this many turns of such loops are taken for a deadlock.
constexpr int64_t kMostIdleTurns = 1 << 23;

Program& ProgramOf(Context& c) { return static_cast<Program&>(c); }

void Decide(const Instruction& i, Context& c, int64_t outcome) {
  if (i.site >= 0) c.machine->settings.counts[i.site].outcomes |= int64_t{1} << outcome;
}

// The first number of each step that jumps is where to.

void Jump(const Instruction& i, Context& c) {
  c.next = &c.machine->code.instructions[i.numbers[0]];
  c.machine->Tick();
}

void JumpUnless(const Instruction& i, Context& c) {
  const bool holds = *c.At<int8_t>(i.in[0]);
  Decide(i, c, holds);
  if (!holds) Jump(i, c);
}

template <class T>
void JumpIfFinite(const Instruction& i, Context& c) {
  const T* lanes = c.At<T>(i.in[0]);
  if (std::all_of(lanes, lanes + i.lanes, [](T x) { return x - x == 0; })) Jump(i, c);
}

void CountDown(const Instruction& i, Context& c) {
  if (--*c.At<int64_t>(i.out) < 0) Jump(i, c);
}

/// How many turns a loop from the first input to the second, in steps of the third, takes.
void CountTurns(const Instruction& i, Context& c) {
  const int64_t from = *c.At<int64_t>(i.in[0]), to = *c.At<int64_t>(i.in[1]);
  const int64_t step = *c.At<int64_t>(i.in[2]);
  if (step <= 0 && (from < to || (step < 0 && from > to))) {
    throw Fault{FaultKind::kUnmet, i.site, ProgramOf(c).ordering.program};
  }
  const int64_t turns = from < to ? (uint64_t(to) - from - 1) / step + 1 : 0;
  *c.At<int64_t>(i.out) = turns;
  Decide(i, c, std::clamp<int64_t>(turns, 0, 3));
}

/// The end of a turn of a `while` loop. The numbers are whether it has an atomic or a volatile
/// load, and then the offset and size of each register that it carries.
void Poll(const Instruction& i, Context& c) {
  Program& program = ProgramOf(c);
  uint64_t state = i.site;
  for (size_t at = 1; at < i.numbers.size(); at += 2) {
    const std::string_view bytes(c.At<char>(i.numbers[at]), i.numbers[at + 1]);
    state = 31 * state + std::hash<std::string_view>()(bytes);
  }
  program.is_stuck = state == program.state && c.machine->changes == program.changes;
  program.state = state, program.changes = c.machine->changes;
  if (program.is_stuck || (i.numbers[0] && ++program.turns % kPatience == 0)) {
    program.resume = std::exchange(c.next, nullptr);
  }
}

void End(const Instruction&, Context& c) { c.next = nullptr; }

void Require(const Instruction& i, Context& c) {
  if (std::memchr(c.At<char>(i.in[0]), 0, i.lanes)) {
    throw Fault{FaultKind::kUnmet, i.site, ProgramOf(c).ordering.program};
  }
}

void Count(const Instruction& i, Context& c) { ++c.machine->settings.counts[i.site].runs; }

void Argument(const Instruction& i, Context& c) {
  *c.At<int64_t>(i.out) = c.machine->settings.arguments[i.numbers[0]];
}

void ProgramId(const Instruction& i, Context& c) {
  const auto& grid = c.machine->settings.grid;
  const int64_t axis = i.numbers[0], before = axis == 0 ? 1 : grid[0] * (axis == 2 ? grid[1] : 1);
  *c.At<int64_t>(i.out) = ProgramOf(c).ordering.program / before % grid[axis];
}

void GridSize(const Instruction& i, Context& c) {
  *c.At<int64_t>(i.out) = c.machine->settings.grid[i.numbers[0]];
}

/// The numbers are the function's, and whether it is only for the program that is watched.
void CallBack(const Instruction& i, Context& c) {
  const Settings& settings = c.machine->settings;
  const int64_t program = ProgramOf(c).ordering.program;
  if (!i.numbers[1] || program == settings.watched)
    settings.call(i.numbers[0], c.registers, program);
}

/// Copies one lane, of `numbers[0]` bytes, out of a register or into one.
template <bool kTakes>
void MoveLane(const Instruction& i, Context& c) {
  const int64_t size = i.numbers[0], at = size * *c.At<int64_t>(i.in[1]);
  std::memcpy(c.At<char>(i.out) + (kTakes ? 0 : at), c.At<char>(i.in[0]) + (kTakes ? at : 0), size);
}

}  // namespace

void AddControlSteps(Steps& steps) {
  steps.insert({{"jump", Jump},
                {"jump_unless", JumpUnless},
                {"jump_if_finite.f32", JumpIfFinite<float>},
                {"jump_if_finite.f64", JumpIfFinite<double>},
                {"count_down", CountDown},
                {"turns", CountTurns},
                {"poll", Poll},
                {"end", End},
                {"require", Require},
                {"count", Count},
                {"argument", Argument},
                {"program_id", ProgramId},
                {"grid_size", GridSize},
                {"call", CallBack},
                {"take_lane", MoveLane<true>},
                {"put_lane", MoveLane<false>}});
}

Machine::Machine(const Code& code, Settings settings, std::vector<Buffer> given)
    : code(code), settings(std::move(settings)), buffers(std::move(given)) {
  next_tick = kWorkOfATick;
  if (this->settings.finds_races) ShadowAll();
}

/// Buffers that overlap share a shadow. One that nothing can write needs none.
void Machine::ShadowAll() {
  std::vector<Buffer*> sorted;
  for (Buffer& each : buffers) sorted.push_back(&each);
  std::sort(sorted.begin(), sorted.end(), [](auto a, auto b) { return a->start < b->start; });
  for (auto first = sorted.begin(), last = first; first != sorted.end(); first = last) {
    uintptr_t end = (*first)->start + 1;
    int64_t itemsize = 8;
    bool is_written = false, is_polled = false;
    for (; last != sorted.end() && (*last)->start < end; ++last) {
      end = std::max(end, (*last)->start + (*last)->bytes);
      itemsize = std::min(itemsize, (*last)->itemsize);
      is_written |= (*last)->is_written, is_polled |= (*last)->is_polled;
    }
    Shadow* shadow = is_written ? NewShadow((*first)->start, end, itemsize) : nullptr;
    for (auto each = first; each != last; ++each) {
      (*each)->shadow = shadow, (*each)->is_polled = is_polled;
    }
  }
}

Shadow* Machine::NewShadow(uintptr_t start, uintptr_t end, int64_t itemsize) {
  const int shift = __builtin_ctzll(std::min(itemsize, settings.narrowest));
  return &shadows_.emplace_back(start, end, shift);
}

int64_t Machine::Find(uintptr_t address) {
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (address - buffers[index].start < uint64_t(buffers[index].bytes)) return index;
  }
  const std::optional<Buffer> found =
      buffers.size() < UINT16_MAX ? settings.find(address) : std::nullopt;
  if (!found) return -1;
  Buffer& buffer = buffers.emplace_back(*found);
  if (settings.finds_races && buffer.is_written) {
    buffer.shadow = NewShadow(buffer.start, buffer.start + buffer.bytes, buffer.itemsize);
  }
  return buffers.size() - 1;
}

void Machine::Tick() {
  if (work < next_tick) return;
  next_tick = work + kWorkOfATick;
  settings.tick(work, started_);
}

/// The first set has what all programs share, which no program changes.
char* Machine::NewRegisters() {
  if (spare_.empty()) {
    registers_.push_back(registers_.empty() ? std::vector<Line>(code.register_bytes / 64 + 1)
                                            : registers_.front());
    return registers_.back().data()->bytes;
  }
  char* registers = spare_.back();
  spare_.pop_back();
  return registers;
}

bool Machine::Resume(Program& program) {
  program.next = std::exchange(program.resume, nullptr);
  while (const Instruction* instruction = program.next) {
    program.next = instruction + 1;
    work += kWorkOfAStep + instruction->lanes;
    instruction->step(*instruction, program);
  }
  if (program.resume) return false;
  spare_.push_back(program.registers);
  return true;
}

void Machine::Run() {
  const int64_t count = settings.grid[0] * settings.grid[1] * settings.grid[2];
  if (!count) return;
  const auto start = [&](int64_t index, int64_t at) {
    Program program;
    program.machine = this, program.registers = NewRegisters();
    program.ordering.program = index, program.resume = &code.instructions[at];
    if (Resume(program)) return true;
    waiting_.push_back(std::move(program));
    return false;
  };
  start(settings.first, 0);
  for (int64_t index = settings.first; index < count && !is_done_; ++index) {
    ++started_;
    is_done_ = start(index, code.start) && index == settings.last;
    Tick();
    while (!is_done_ && int64_t(waiting_.size()) >= settings.most_resident) Unblock();
  }
  while (!is_done_ && !waiting_.empty()) Unblock();
}

void Machine::Unblock() {
  for (int64_t idle = 0;;) {
    const size_t count = waiting_.size();
    const int64_t before = changes;
    bool are_stuck = true;
    for (size_t at = count; at-- > 0;) {
      if (Resume(waiting_[at])) {
        is_done_ |= waiting_[at].ordering.program == settings.last;
        waiting_.erase(waiting_.begin() + at);
      } else {
        are_stuck &= waiting_[at].is_stuck;
        idle += waiting_[at].is_stuck ? 1 : kPatience;
      }
      Tick();
    }
    if (waiting_.size() < count) return;
    if (changes != before) {
      idle = 0;
    } else if (are_stuck || idle > kMostIdleTurns) {
      const int64_t all = settings.grid[0] * settings.grid[1] * settings.grid[2];
      throw Fault{settings.first + started_ < all ? FaultKind::kCrowd : FaultKind::kDeadlock,
                  waiting_[0].resume[-1].site, waiting_[0].ordering.program};
    }
  }
}

}  // namespace wb::executor
