// Vector clocks, which say what a program knows to have happened in the others.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace wb::executor {

/// A program's own time is the number of releases that it has made. Neighbours that are known up
/// to the same time share an entry, so a counter that a million programs pass stays small.
class Clock {
 public:
  Clock() = default;
  Clock(uint32_t program, uint16_t time);

  bool Covers(uint32_t program, uint16_t time) const;
  Clock Joined(const Clock& other) const;
  bool Is(const Clock& other) const { return spans_ == other.spans_; }
  explicit operator bool() const { return static_cast<bool>(spans_); }

 private:
  /// It lasts until the next one begins. -1 is for programs of which nothing is known.
  struct Span {
    uint32_t first;
    int32_t time;
  };
  std::shared_ptr<const std::vector<Span>> spans_;
};

}  // namespace wb::executor
