// Races between the programs of one launch, by the GPU's memory model. Two accesses to one address
// race if one writes, they are not both atomic for the whole device, and no chain of releases and
// acquires orders them.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "executor/clocks.h"

namespace wb::executor {

/// A volatile load counts as atomic, and an atomic whose scope is one program counts as plain.
enum class Access { kRead, kWrite, kAtomicRead, kAtomicWrite };

/// The order that one program has established with the others.
struct Ordering {
  /// Its place in the grid.
  uint32_t program = 0;
  uint16_t time = 0;
  bool has_accessed = false;
  Clock known;
  /// Where it last read a value that decides what it does.
  uintptr_t polled = 0;
};

struct Race {
  int64_t site, buffer, offset;
  uint32_t program, other_program;
  int64_t other_site;
  Access access, other_access;
  /// The write leaves the value as it is.
  bool is_harmless;
};

/// The latest accesses to some memory that the launch may write.
class Shadow {
 public:
  struct Mark {
    uint32_t program;  ///< Plus one, so that zero is for none.
    uint16_t time, site;
  };

  Shadow(uintptr_t start, uintptr_t end, int shift) : start(start), end(end), shift(shift) {}

  /// Null until it is `needed`. Each kind but a plain write has a second plane, for an access that
  /// does not come after the one in the first. Pages that are never touched take no memory.
  Mark* Plane(Access kind, int which, bool needed = false);

  const uintptr_t start, end;
  /// A mark stands for 2 to this power of bytes.
  const int shift;

 private:
  struct Free {
    void operator()(Mark* marks) const { std::free(marks); }
  };
  std::unique_ptr<Mark, Free> planes_[4][2];
};

class Races {
 public:
  /// Consecutive bytes that one instruction is about to access.
  struct Run {
    Access kind;
    int64_t site, buffer;
    uintptr_t buffer_start, address;
    int64_t bytes;
    /// What a plain store writes.
    const char* values;
  };

  void Note(Shadow& shadow, const Run& run, Ordering& who);

  void Acquire(uintptr_t address, Ordering& who) const;
  /// What the program's next releases publish. Its later accesses are not part of that.
  static Clock Publish(Ordering& who);
  /// An atomic update adds to what earlier releases left at the address. A store ends that.
  void Release(uintptr_t address, const Clock& published);
  void Forget(uintptr_t address, int64_t bytes);

  /// At most one that is harmless and one that is not, for each site.
  std::vector<Race> found;

 private:
  void Compare(const Shadow& shadow, const Run& run, const Ordering& who, Access rival,
               const Shadow::Mark* marks, int64_t count);

  std::map<uintptr_t, Clock> released_;
  /// The lanes of an instruction mostly have the same clocks, and so share the last result.
  Clock before_, added_, after_;
  std::set<std::pair<int64_t, bool>> reported_;
};

}  // namespace wb::executor
