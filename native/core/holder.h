#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/adapter.h"
#include "core/registry.h"

namespace wb {

class Holder;

/// While it is a thread's, that thread's calls leave holders as they are. Their state is that of
/// stand-ins, which start afresh.
class Rehearsal {
 public:
  /// Makes it this thread's, or with null ends that. Returns the one before.
  static Rehearsal* Swap(Rehearsal* next);
  static Rehearsal* Current() {
    return count_.load(std::memory_order_relaxed) ? current_ : nullptr;
  }

  Holder& StandIn(const Holder& holder);
  void Clear() { std::exchange(stand_ins_, {}); }

 private:
  static inline std::atomic<int> count_{0};  ///< It spares other calls a look at `current_`.
  static inline thread_local Rehearsal* current_ = nullptr;
  std::map<uint64_t, std::shared_ptr<Holder>> stand_ins_;
};

/// One live instance of an op. It follows its entry's revisions and carries its state along.
/// Safe from any thread.
class Holder : public Counted<Holder> {
 public:
  /// Pins an adapter for a call: whatever happens to the holder, the call finishes on it.
  /// The holder must outlive this.
  class Use {
   public:
    Use(Use&& other) noexcept
        : holder_(std::exchange(other.holder_, nullptr)),
          forks_(other.forks_),
          adapter_(std::move(other.adapter_)) {}
    ~Use();
    Adapter& operator*() const { return *adapter_; }
    Adapter* operator->() const { return adapter_.get(); }

   private:
    friend class Holder;
    Use(const Lock& lock, Holder& holder);

    Holder* holder_ = nullptr;  ///< Set if this counts as running.
    uint32_t forks_ = 0;
    std::shared_ptr<Adapter> adapter_;
  };

  /// The instance is made on first use, from `arguments`. Given a revision, it starts pinned to it.
  Holder(std::shared_ptr<Entry> entry, std::string id, Ref arguments, RevisionPtr pinned = nullptr)
      : entry_(std::move(entry)),
        id_(std::move(id)),
        arguments_(std::move(arguments)),
        pinned_(std::move(pinned)) {}

  /// Moves to the current revision if it must, and pins the result.
  Use Acquire();

  /// The same if it is on that revision and has no need to move, which changes nothing in it.
  std::optional<Use> AcquireIfOn(const RevisionPtr& revision);

  /// Keeps the entry in use until the holder is closed.
  void Keep(std::unique_ptr<Lease> lease);

  void Pin();

  /// On the revision that its instance has, without following an edit first.
  void PinInPlace();

  /// The number of the last revision that it could not move to, unless it has moved since; or 0.
  int failed() const { return failed_; }
  void Unpin();

  /// Detaches at once; calls in progress finish. Later ones are told `reason`.
  void Close(const std::string& reason);

  const std::string& id() const { return id_; }
  const Entry& entry() const { return *entry_; }
  const Ref& arguments() const { return arguments_; }
  bool closed() const { return closed_; }
  bool pinned() const;

  /// The adapter as it is, without following an edit. Null before first use and after closing.
  std::shared_ptr<Adapter> Peek() const;

  uint64_t calls() const { return calls_.load(std::memory_order_relaxed); }

  /// Exact under the GIL. Threads without it may lose a count, which spares every call a fence.
  void CountCall() {
    if (!IsSpared()) calls_.store(calls() + 1, std::memory_order_relaxed);
  }

  /// Whether it was made for a rehearsal, and so needs no stand-in.
  bool disposable = false;

  /// How long state waits for calls in progress before it moves. They may in turn be waiting for
  /// the caller, so past this it warns, and calls stay on the old revision until they finish.
  std::chrono::milliseconds patience{3000};

 private:
  friend class Rehearsal;

  bool IsSpared() const { return Rehearsal::Current() && !disposable; }
  Use Follow();
  Use Move();
  bool MoveTo(const RevisionPtr& target);
  bool AwaitIdle(const Revision& target);
  uint32_t& Running(const Lock& lock);
  void CheckOpen(const Lock&) const;

  static inline std::atomic<uint64_t> made_{0};
  const uint64_t serial_ = ++made_;
  const std::shared_ptr<Entry> entry_;
  const std::string id_;
  const Ref arguments_;
  std::shared_ptr<Adapter> adapter_;
  RevisionPtr pinned_;
  std::atomic<int> failed_{0};
  RevisionPtr refused_;  ///< Could not restore the state, so is not tried again.
  std::unique_ptr<Lease> lease_;
  std::atomic<bool> closed_{false};
  std::atomic<uint64_t> calls_{0};
  std::string closure_;
  Turn moving_;
  bool overdue_ = false;
  uint32_t running_ = 0;
  uint32_t running_forks_ = 0;
};

}  // namespace wb
