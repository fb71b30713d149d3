#include "core/holder.h"

#include "core/error.h"
#include "core/frame.h"

namespace wb {

Rehearsal* Rehearsal::Swap(Rehearsal* next) {
  count_ += (next != nullptr) - (current_ != nullptr);
  return std::exchange(current_, next);
}

Holder& Rehearsal::StandIn(const Holder& holder) {
  std::shared_ptr<Holder>& stand_in = stand_ins_[holder.serial_];
  if (!stand_in) {
    const Lock lock;
    // It is used only through `holder`, which keeps the arguments alive.
    stand_in = std::make_shared<Holder>(holder.entry_, holder.id_, holder.arguments_.Borrowed(),
                                        holder.pinned_);
    stand_in->disposable = true;
  }
  return *stand_in;
}

Holder::Use::Use(const Lock& lock, Holder& holder) : adapter_(holder.adapter_) {
  if (!adapter_->revision()->Can(kSerialize)) return;
  holder_ = &holder;
  forks_ = ForkCount(lock);
  ++holder.Running(lock);
}

Holder::Use::~Use() {
  if (!holder_) return;
  const Lock lock;
  if (forks_ == ForkCount(lock)) --holder_->Running(lock);
}

uint32_t& Holder::Running(const Lock& lock) {
  if (std::exchange(running_forks_, ForkCount(lock)) != ForkCount(lock)) running_ = 0;
  return running_;
}

void Holder::CheckOpen(const Lock&) const {
  if (closed_) {
    Fail(Fault::kStale, entry_->op(), "holder ", id_, " ended when ", closure_,
         ". Make a new one with op.holder(), or trace its graph again.");
  }
}

Holder::Use Holder::Acquire() {
  if (!IsSpared()) {
    std::optional<Use> use;
    {
      const Lock lock;
      if (adapter_ && !pinned_ && entry_->Holds(lock, adapter_->revision()) &&
          !moving_.Taken(lock)) {
        if (!adapter_->revision()->watched) return Use(lock, *this);
        use.emplace(Use(lock, *this));
      }
    }
    if (use && (*use)->Review()) return std::move(*use);
  }
  return Follow();
}

std::optional<Holder::Use> Holder::AcquireIfOn(const RevisionPtr& revision) {
  std::optional<Use> use;
  {
    const Lock lock;
    const bool wanted = pinned_ ? pinned_ == revision : entry_->Holds(lock, revision);
    if (!wanted || !adapter_ || adapter_->revision() != revision || moving_.Taken(lock)) return {};
    use.emplace(Use(lock, *this));
  }
  if (IsSpared() || (revision->watched && !(*use)->Review())) return {};
  return use;
}

[[gnu::noinline]] Holder::Use Holder::Follow() {
  RevisionPtr wanted;
  std::shared_ptr<Adapter> adapter;
  bool following;
  {
    const Lock lock;
    CheckOpen(lock);
    wanted = pinned_ ? pinned_ : entry_->Current(lock);
    adapter = adapter_;
    following = !pinned_ && adapter && adapter->revision() == wanted;
  }
  if (IsSpared() && !wanted->stateless) return Rehearsal::Current()->StandIn(*this).Follow();
  if (wanted->watched && following) {
    adapter->Review();
  } else if (wanted->watched && !(adapter && Frame::Inside(adapter.get()))) {
    wanted->callbacks.review();
  }
  adapter.reset();
  Use use = Move();
  use->ForgetOutdatedLaunches();
  return use;
}

Holder::Use Holder::Move() {
  for (bool stay = false;;) {
    RevisionPtr target;
    bool my_turn = false;
    {
      const Lock lock;
      CheckOpen(lock);
      const RevisionPtr& wanted = pinned_ ? pinned_ : entry_->Current(lock);
      if (adapter_) {
        const bool current = adapter_->revision() == wanted && (pinned_ || !adapter_->outdated());
        const bool settled = stay || current || refused_ == wanted;
        if (settled && !moving_.Taken(lock)) return Use(lock, *this);
        // A call from the holder's own code cannot wait for that code to finish.
        const bool stateful = adapter_->revision()->Can(kSerialize);
        if (stateful && Frame::Inside(adapter_.get())) return Use(lock, *this);
      }
      if (moving_.Mine(lock)) {
        Fail(Fault::kRecursion, entry_->op(), "holder ", id_,
             " was called while its instance was being made. Call it from execute instead.");
      }
      target = wanted;
      my_turn = moving_.Take(lock);
    }
    if (my_turn) {
      const Turn::Guard guard{moving_};
      stay = !MoveTo(target);
    } else {
      target->callbacks.pause();
    }
  }
}

bool Holder::MoveTo(const RevisionPtr& target) {
  const std::shared_ptr<Adapter> old = Peek();
  std::shared_ptr<Adapter> next;
  if (old && old->revision()->Can(kSerialize) && target->Can(kSerialize)) {
    if (!AwaitIdle(*target)) return false;
    failed_ = target->number;
    try {
      const std::string state = old->Serialize();
      next = Adapter::Create(target, arguments_);
      next->Deserialize(state);
    } catch (const Error& error) {
      if (error.fault() == Fault::kInterrupt) throw;
      RevisionPtr refused = target;
      {
        const Lock lock;
        refused_.swap(refused);
      }
      target->callbacks.warn(Message(
          target->op(), "holder ", id_, " could not restore its state in revision ", target->number,
          " (", error.what(), "), so it stays on revision ", old->revision()->number,
          ". Mend the class, or close the holder to start afresh."));
      return false;
    }
  } else {
    failed_ = target->number;
    next = Adapter::Create(target, arguments_);
  }
  const Lock lock;
  if (!closed_) adapter_.swap(next);
  overdue_ = false;
  failed_ = 0;
  return true;
}

bool Holder::AwaitIdle(const Revision& target) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  do {
    {
      const Lock lock;
      if (Running(lock) == 0) return true;
    }
    if (overdue_) return false;
    target.callbacks.pause();
  } while (std::chrono::steady_clock::now() < deadline);
  overdue_ = true;
  target.callbacks.warn(Message(target.op(), "holder ", id_, " is still busy on another thread, ",
                                "so its state cannot move to revision ", target.number,
                                " yet. Calls run the older revision until it is idle."));
  return false;
}

void Holder::Keep(std::unique_ptr<Lease> lease) {
  const Lock lock;
  if (!closed_) lease_.swap(lease);
}

void Holder::Pin() {
  const Use use = Acquire();
  RevisionPtr revision = use->revision();
  const Lock lock;
  pinned_.swap(revision);
}

void Holder::PinInPlace() {
  const std::shared_ptr<Adapter> adapter = Peek();
  if (!adapter) return Pin();
  RevisionPtr revision = adapter->revision();
  const Lock lock;
  pinned_.swap(revision);
}

void Holder::Unpin() {
  RevisionPtr revision;
  const Lock lock;
  CheckOpen(lock);
  pinned_.swap(revision);
}

void Holder::Close(const std::string& reason) {
  // Destroyed after the lock is released, and the lease first: the instance's destructor
  // may look the op up again.
  std::shared_ptr<Adapter> adapter;
  RevisionPtr pinned, refused;
  std::unique_ptr<Lease> lease;
  const Lock lock;
  if (closed_.exchange(true)) return;
  closure_ = reason;
  adapter_.swap(adapter);
  pinned_.swap(pinned);
  refused_.swap(refused);
  lease_.swap(lease);
}

bool Holder::pinned() const {
  const Lock lock;
  return pinned_ != nullptr;
}

std::shared_ptr<Adapter> Holder::Peek() const {
  const Lock lock;
  return adapter_;
}

}  // namespace wb
