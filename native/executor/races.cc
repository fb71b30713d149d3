#include "executor/races.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace wb::executor {
namespace {

using Mark = Shadow::Mark;

bool Conflict(Access a, Access b) {
  const auto writes = [](Access x) { return x == Access::kWrite || x == Access::kAtomicWrite; };
  return (writes(a) || writes(b)) && (a < Access::kAtomicRead || b < Access::kAtomicRead);
}

bool HasOthers(const Mark* marks, int64_t count, uint32_t own) {
  uint32_t found = 0;
  for (int64_t k = 0; k < count; ++k) found |= marks[k].program == own ? 0 : marks[k].program;
  return found;
}

bool ComesBefore(const Mark& mark, const Ordering& who) {
  const uint32_t program = mark.program - 1;
  return !mark.program || program == who.program || who.known.Covers(program, mark.time);
}

/// Most of the time for a large plane would otherwise go to page faults.
void PreferLargePages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 1 << 21;
  const uintptr_t first = (reinterpret_cast<uintptr_t>(memory) + kPage - 1) & -kPage;
  if (bytes > 2 * kPage) madvise(reinterpret_cast<void*>(first), bytes - kPage, MADV_HUGEPAGE);
#endif
}

}  // namespace

Mark* Shadow::Plane(Access kind, int which, bool needed) {
  auto& plane = planes_[static_cast<int>(kind)][which];
  if (!plane && needed) {
    const size_t bytes = (((end - start) >> shift) + 2) * sizeof(Mark);
    plane.reset(static_cast<Mark*>(std::calloc(bytes, 1)));
    if (!plane) throw std::bad_alloc();
    PreferLargePages(plane.get(), bytes);
  }
  return plane.get();
}

void Races::Note(Shadow& shadow, const Run& run, Ordering& who) {
  const int64_t first = (run.address - shadow.start) >> shadow.shift;
  const int64_t count = ((run.bytes - 1) >> shadow.shift) + 1;
  const Mark own{who.program + 1, who.time, static_cast<uint16_t>(run.site)};
  for (const Access rival :
       {Access::kWrite, Access::kRead, Access::kAtomicWrite, Access::kAtomicRead}) {
    for (int which = 0; which < 2 && Conflict(run.kind, rival); ++which) {
      const Mark* marks = shadow.Plane(rival, which);
      if (!marks || !HasOthers(marks + first, count, own.program)) continue;
      Compare(shadow, run, who, rival, marks + first, count);
    }
  }
  who.has_accessed = true;
  Mark* marks = shadow.Plane(run.kind, 0, true) + first;
  if (run.kind == Access::kWrite || !HasOthers(marks, count, own.program)) {
    std::fill_n(marks, count, own);
    return;
  }
  Mark* second = shadow.Plane(run.kind, 1, true) + first;
  for (int64_t k = 0; k < count; ++k) (ComesBefore(marks[k], who) ? marks : second)[k] = own;
}

void Races::Compare(const Shadow& shadow, const Run& run, const Ordering& who, Access rival,
                    const Mark* marks, int64_t count) {
  if (reported_.count({run.site, false})) return;
  bool has_remark = reported_.count({run.site, true});
  const int64_t size = std::min<int64_t>(run.bytes, 1 << shadow.shift);
  const bool may_be_harmless = run.values && rival < Access::kAtomicRead;
  const char* memory = reinterpret_cast<const char*>(run.address);
  if (has_remark && may_be_harmless && !std::memcmp(run.values, memory, run.bytes)) return;
  for (int64_t k = 0; k < count; ++k) {
    if (ComesBefore(marks[k], who)) continue;
    const bool is_harmless =
        may_be_harmless && !std::memcmp(run.values + k * size, memory + k * size, size);
    if (is_harmless && has_remark) continue;
    const int64_t offset = run.address + k * size - run.buffer_start;
    found.push_back({run.site, run.buffer, offset, who.program, marks[k].program - 1, marks[k].site,
                     run.kind, rival, is_harmless});
    reported_.insert({run.site, is_harmless});
    if (!is_harmless) return;
    has_remark = true;
  }
}

void Races::Acquire(uintptr_t address, Ordering& who) const {
  const auto found = released_.find(address);
  if (found != released_.end()) who.known = who.known.Joined(found->second);
}

Clock Races::Publish(Ordering& who) {
  if (who.has_accessed) {
    who.known = who.known.Joined(Clock(who.program, who.time));
    who.time += who.time < UINT16_MAX;  // From there on, accesses count as released.
    who.has_accessed = false;
  }
  return who.known;
}

void Races::Release(uintptr_t address, const Clock& published) {
  Clock& clock = released_[address];
  if (!clock.Is(before_) || !published.Is(added_)) {
    before_ = clock, added_ = published, after_ = clock.Joined(published);
  }
  clock = after_;
}

void Races::Forget(uintptr_t address, int64_t bytes) {
  if (released_.empty()) return;
  released_.erase(released_.lower_bound(address), released_.lower_bound(address + bytes));
}

}  // namespace wb::executor
