// Loads, stores and atomics, each held to the tensor that its pointer came from. The first input
// of each is the pointers, and the second is the mask, if there is one.
#include <algorithm>
#include <cstring>

#include "executor/machine.h"
#include "executor/numbers.h"

namespace wb::executor {
namespace {

/// Lanes whose elements follow one another in one buffer.
struct Stretch {
  int64_t lane, count;
  Buffer& buffer;
  int64_t index;
  char* memory;
};

inline bool IsInGap(const Buffer& buffer, int64_t offset, int64_t bytes) {
  for (const auto& [stride, size] : buffer.axes) {
    if (offset / stride >= size) return true;
    offset %= stride;
  }
  return offset + bytes > buffer.dense;
}

/// The end of the stretch that begins at `lane`.
template <int kSize>
inline int64_t StretchEnd(const uint64_t* pointers, int64_t lane, int64_t end) {
  const uint64_t zero = pointers[lane] - lane * kSize;
  if (lane + 1 == end || pointers[lane + 1] != zero + (lane + 1) * kSize) return lane + 1;
  for (; lane + 16 <= end; lane += 16) {
    uint64_t differences = 0;
#pragma omp simd reduction(| : differences)
    for (int k = 0; k < 16; ++k) differences |= pointers[lane + k] ^ (zero + (lane + k) * kSize);
    if (differences) break;
    if (lane + 16 < end && pointers[lane + 16] != zero + (lane + 16) * kSize) return lane + 16;
  }
  while (lane < end && pointers[lane] == zero + lane * kSize) ++lane;
  return lane;
}

/// Throws a Fault unless the first element is in its tensor. It may shorten the stretch.
template <int kSize>
inline Stretch Locate(const Instruction& i, Program& program, uint64_t pointer, int64_t lane,
                      int64_t count) {
  Machine& machine = *program.machine;
  int64_t index = (pointer >> kOffsetBits) - 1, offset = (pointer & kOffsetMask) - kOffsetZero;
  const auto fail = [&](FaultKind kind) {
    throw Fault{kind, i.site, program.ordering.program, index, offset};
  };
  if (uint64_t(index) >= machine.buffers.size()) {
    offset = pointer;
    index = index < 0 ? machine.Find(pointer) : -1;
    if (index < 0) fail(FaultKind::kUnknown);
    offset -= machine.buffers[index].start;
  }
  Buffer& buffer = machine.buffers[index];
  if (offset < 0 || offset + kSize > buffer.bytes) fail(FaultKind::kOutside);
  if ((buffer.start + offset) % kSize) fail(FaultKind::kMisaligned);
  count = std::min(count, (buffer.bytes - offset) / kSize);
  if (!buffer.axes.empty() && IsInGap(buffer, offset, count * kSize)) {
    if (IsInGap(buffer, offset, kSize)) fail(FaultKind::kGap);
    count = 1;
  }
  return {lane, count, buffer, index, reinterpret_cast<char*>(buffer.start + offset)};
}

/// Returns how many lanes the mask lets through.
template <int kSize, class Visit>
inline int64_t ForEachStretch(const Instruction& i, Program& program, Visit visit) {
  const uint64_t* pointers = program.At<uint64_t>(i.in[0]);
  const char* mask = program.At<char>(i.in[1]);
  const auto next = [&](int value, int64_t from) {
    const void* found = std::memchr(mask + from, value, i.lanes - from);
    return found ? static_cast<const char*>(found) - mask : i.lanes;
  };
  int64_t active = 0;
  for (int64_t lane = 0; (lane = mask ? next(1, lane) : lane) < i.lanes;) {
    const int64_t end = mask ? next(0, lane) : i.lanes;
    for (active += end - lane; lane < end;) {
      for (const int64_t last = StretchEnd<kSize>(pointers, lane, end); lane < last;) {
        const Stretch stretch = Locate<kSize>(i, program, pointers[lane], lane, last - lane);
        visit(stretch);
        lane += stretch.count;
      }
    }
  }
  return active;
}

/// The same, and it adds to the site's counts.
template <int kSize, class Visit>
inline int64_t Perform(const Instruction& i, Program& program, Visit visit) {
  uint64_t buffers = 0;
  const int64_t active = ForEachStretch<kSize>(i, program, [&](const Stretch& stretch) {
    buffers |= uint64_t{1} << std::min<int64_t>(stretch.index, 63);
    visit(stretch);
  });
  Counts& counts = program.machine->settings.counts[i.site];
  counts.runs += 1, counts.lanes += i.lanes, counts.active += active, counts.buffers |= buffers;
  counts.outcomes |= 1 << ((active > 0) + (active == i.lanes));
  return active;
}

[[gnu::noinline]] void NoteRaces(const Instruction& i, Program& program, const Stretch& s,
                                 Access kind, int64_t bytes, const void* values = nullptr) {
  const auto address = reinterpret_cast<uintptr_t>(s.memory);
  const Races::Run run{
      kind, i.site, s.index, s.buffer.start, address, bytes, static_cast<const char*>(values)};
  program.machine->races.Note(*s.buffer.shadow, run, program.ordering);
}

[[gnu::noinline]] void NoteOwner(const Instruction& i, Program& program, const Stretch& s,
                                 int64_t bytes) {
  const int64_t offset = reinterpret_cast<uintptr_t>(s.memory) - s.buffer.start;
  auto* owners = reinterpret_cast<int64_t*>(s.buffer.owners);
  std::fill(owners + offset / s.buffer.itemsize,
            owners + (offset + bytes - 1) / s.buffer.itemsize + 1,
            program.machine->settings.owner | int64_t{program.ordering.program} << 16 | i.site);
}

template <class T>
inline void CopyLanes(void* to, const void* from, int64_t count) {
  if (count == 1) {
    std::memcpy(to, from, sizeof(T));  // One instruction, where the other is a call.
  } else {
    std::memcpy(to, from, count * sizeof(T));
  }
}

/// The third input is `other`. `numbers[0]` says whether it is volatile.
template <class T>
void Load(const Instruction& i, Context& c) {
  Program& program = static_cast<Program&>(c);
  Counts& counts = c.machine->settings.counts[i.site];
  T* out = c.At<T>(i.out);
  const bool has_gaps = i.in[1] >= 0 && std::memchr(c.At<char>(i.in[1]), 0, i.lanes);
  if (has_gaps && i.in[2] >= 0) {
    CopyLanes<T>(out, c.At<T>(i.in[2]), i.lanes);
  } else if (has_gaps) {
    std::fill_n(out, i.lanes, static_cast<T>(counts.fill));
    if (!counts.undefined) counts.undefined = program.ordering.program + int64_t{1};
  }
  const Access kind = i.numbers[0] ? Access::kAtomicRead : Access::kRead;
  Perform<sizeof(T)>(i, program, [&](const Stretch& s) {
    if (s.buffer.shadow) NoteRaces(i, program, s, kind, s.count * sizeof(T));
    if (i.numbers[0]) program.ordering.polled = reinterpret_cast<uintptr_t>(s.memory);
    CopyLanes<T>(out + s.lane, s.memory, s.count);
  });
}

/// The third input is the values.
template <class T>
void Store(const Instruction& i, Context& c) {
  Program& program = static_cast<Program&>(c);
  const T* values = c.At<T>(i.in[2]);
  const char* end = nullptr;
  bool ascends = true;
  const int64_t active = Perform<sizeof(T)>(i, program, [&](const Stretch& s) {
    const int64_t bytes = s.count * sizeof(T);
    if (s.buffer.shadow) NoteRaces(i, program, s, Access::kWrite, bytes, values + s.lane);
    if (s.buffer.is_polled) c.machine->races.Forget(reinterpret_cast<uintptr_t>(s.memory), bytes);
    if (s.buffer.owners) NoteOwner(i, program, s, bytes);
    CopyLanes<T>(s.memory, values + s.lane, s.count);
    ascends &= s.memory >= end, end = s.memory + bytes;
  });
  c.machine->changes += active > 0;
  if (ascends) return;
  ForEachStretch<sizeof(T)>(i, program, [&](const Stretch& s) {
    for (int64_t k = 0; k < s.count; ++k) {
      if (!std::memcmp(s.memory + k * sizeof(T), values + s.lane + k, sizeof(T))) continue;
      const int64_t offset = reinterpret_cast<uintptr_t>(s.memory) + k * sizeof(T) - s.buffer.start;
      throw Fault{FaultKind::kTwoValues, i.site, program.ordering.program, s.index, offset};
    }
  });
}

// `interpreter/accesses.py` has the same orders.
enum class Update { kAnd, kOr, kXor, kAdd, kMax, kMin, kSwap, kCompare, kLoad, kStore, kUp, kDown };
enum class Format { kSigned, kUnsigned, kFloat, kBfloat };

template <class T>
T Combine(Update update, T old, T value) {
  return update == Update::kAdd   ? Add(old, value)
         : update == Update::kMax ? Larger(old, value)
                                  : Smaller(old, value);
}

template <class T>
T Updated(Update update, Format format, T old, T value) {
  switch (update) {
    case Update::kAnd: return old & value;
    case Update::kOr: return old | value;
    case Update::kXor: return old ^ value;
    case Update::kSwap:
    case Update::kCompare:
    case Update::kStore: return value;
    case Update::kUp: return old >= value ? 0 : old + 1;
    case Update::kDown: return old == 0 || old > value ? value : old - 1;
    default: break;
  }
  if (format == Format::kSigned) return Combine<std::make_signed_t<T>>(update, old, value);
  if (format == Format::kUnsigned) return Combine(update, old, value);
  if (format == Format::kBfloat)
    return ToBfloat(Combine(update, FromBfloat(old), FromBfloat(value)));
  if constexpr (sizeof(T) < 4) {
    return ToHalf(Combine(update, FromHalf(old), FromHalf(value)));
  } else {
    using Float = std::conditional_t<sizeof(T) == 4, float, double>;
    return Bits<T>(Combine(update, Bits<Float>(old), Bits<Float>(value)));
  }
}

/// The third input is the values, and the fourth what a comparison expects. The numbers are the
/// update, the format, and whether it acquires, releases, reaches other programs, and decides what
/// the program does. One that decides nothing could as well have come before the release.
template <class T>
void Atomic(const Instruction& i, Context& c) {
  Program& program = static_cast<Program&>(c);
  Races& races = c.machine->races;
  Ordering& who = program.ordering;
  const auto update = static_cast<Update>(i.numbers[0]);
  const auto format = static_cast<Format>(i.numbers[1]);
  const bool is_wide = i.numbers[4], decides = i.numbers[5];
  const bool acquires = is_wide && i.numbers[2], releases = is_wide && i.numbers[3];
  const T *values = c.At<T>(i.in[2]), *expected = c.At<T>(i.in[3]);
  T* out = c.At<T>(i.out);
  std::fill_n(out, i.lanes, T{});
  std::vector<uintptr_t> released;
  const auto apply = [&](const Stretch& s) {
    T* memory = reinterpret_cast<T*>(s.memory);
    const auto address = reinterpret_cast<uintptr_t>(memory);
    const bool writes =
        update == Update::kCompare ? *memory == expected[s.lane] : update != Update::kLoad;
    if (s.buffer.is_polled && s.buffer.shadow) {
      if (acquires && (decides || who.polled == address)) races.Acquire(address, who);
      if (decides) who.polled = address;
      if (update == Update::kStore) races.Forget(address, sizeof(T));
    }
    const Access plain = writes ? Access::kWrite : Access::kRead;
    const Access atomic = writes ? Access::kAtomicWrite : Access::kAtomicRead;
    if (s.buffer.shadow) NoteRaces(i, program, s, is_wide ? atomic : plain, s.count * sizeof(T));
    if (s.buffer.owners && writes) NoteOwner(i, program, s, s.count * sizeof(T));
    CopyLanes<T>(out + s.lane, memory, s.count);
    if (!writes) return;
    const auto update_all = [memory, given = values + s.lane, count = s.count](Update u, Format f) {
      for (int64_t k = 0; k < count; ++k) memory[k] = Updated<T>(u, f, memory[k], given[k]);
    };
    // The usual one has a loop of its own, which vectorizes.
    const bool sums = update == Update::kAdd && format == Format::kFloat;
    sums ? update_all(Update::kAdd, Format::kFloat) : update_all(update, format);
    // If the value stays as it was, a reader of it could as well have come before this release.
    if (!std::memcmp(memory, out + s.lane, s.count * sizeof(T))) return;
    ++c.machine->changes;
    if (releases && s.buffer.is_polled && s.buffer.shadow) released.push_back(address);
  };
  Perform<sizeof(T)>(i, program, [&](const Stretch& s) {
    if (!s.buffer.is_polled && update != Update::kCompare) return apply(s);
    for (int64_t k = 0; k < s.count; ++k) {
      apply({s.lane + k, 1, s.buffer, s.index, s.memory + k * sizeof(T)});
    }
  });
  if (released.empty()) return;
  const Clock published = Races::Publish(who);
  for (const uintptr_t address : released) races.Release(address, published);
}

void ToAddresses(const Instruction& i, Context& c) {
  const auto& buffers = c.machine->buffers;
  for (int64_t k = 0; k < i.lanes; ++k) {
    const uint64_t pointer = c.At<uint64_t>(i.in[0])[k], index = (pointer >> kOffsetBits) - 1;
    c.At<uint64_t>(i.out)[k] = index < buffers.size()
                                   ? buffers[index].start + (pointer & kOffsetMask) - kOffsetZero
                                   : pointer;
  }
}

/// Only the first lane that is in no known buffer is looked up, since masked ones may be garbage.
void ToPointers(const Instruction& i, Context& c) {
  int64_t index = -1;
  bool may_find = true;
  for (int64_t k = 0; k < i.lanes; ++k) {
    const uint64_t address = c.At<uint64_t>(i.in[0])[k];
    const auto offset = [&] { return address - c.machine->buffers[index].start; };
    if (index < 0 || offset() >= uint64_t(c.machine->buffers[index].bytes)) {
      index = address && may_find ? c.machine->Find(address) : -1;
      may_find &= index >= 0 || !address;
    }
    c.At<uint64_t>(i.out)[k] = index < 0
                                   ? address & kOffsetMask
                                   : (uint64_t(index + 1) << kOffsetBits) + kOffsetZero + offset();
  }
}

template <class T>
void AddAccessSteps(Steps& steps) {
  const std::string type = ".i" + std::to_string(8 * sizeof(T));
  steps.insert({{"load" + type, Fastest<Load<T>>()},
                {"store" + type, Fastest<Store<T>>()},
                {"atomic" + type, sizeof(T) == 4 ? Fastest<Atomic<uint32_t>>() : Atomic<T>}});
}

}  // namespace

void AddMemorySteps(Steps& steps) {
  AddAccessSteps<uint8_t>(steps);
  AddAccessSteps<uint16_t>(steps);
  AddAccessSteps<uint32_t>(steps);
  AddAccessSteps<uint64_t>(steps);
  steps.insert({{"addresses", ToAddresses}, {"pointers", ToPointers}});
}

}  // namespace wb::executor
