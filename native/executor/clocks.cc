#include "executor/clocks.h"

#include <algorithm>

namespace wb::executor {

Clock::Clock(uint32_t program, uint16_t time)
    : spans_(new std::vector<Span>{{program, time}, {program + 1, -1}}) {}

bool Clock::Covers(uint32_t program, uint16_t time) const {
  if (!spans_) return false;
  const auto after = std::partition_point(spans_->begin(), spans_->end(),
                                          [&](const Span& each) { return each.first <= program; });
  return after != spans_->begin() && after[-1].time >= time;
}

Clock Clock::Joined(const Clock& other) const {
  if (!spans_ || !other.spans_ || Is(other)) return spans_ ? *this : other;
  std::vector<Span> joined;
  auto a = spans_->begin(), b = other.spans_->begin();
  const auto a_end = spans_->end(), b_end = other.spans_->end();
  int32_t ours = -1, theirs = -1;
  bool learns = false, teaches = false;
  while (a != a_end || b != b_end) {
    const uint32_t at = std::min(a == a_end ? ~0u : a->first, b == b_end ? ~0u : b->first);
    if (a != a_end && a->first == at) ours = a++->time;
    if (b != b_end && b->first == at) theirs = b++->time;
    learns |= theirs > ours, teaches |= ours > theirs;
    const int32_t time = std::max(ours, theirs);
    if (joined.empty() || joined.back().time != time) joined.push_back({at, time});
  }
  if (!learns || !teaches) return learns ? other : *this;
  Clock result;
  result.spans_ = std::make_shared<const std::vector<Span>>(std::move(joined));
  return result;
}

}  // namespace wb::executor
