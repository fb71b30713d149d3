#include "ops.h"

using namespace wb;
using namespace wb::testing;

namespace {

struct Fixture {
  Fixture() { registry.Register(Counter()); }
  int Count() { return Tally::Of(holder.Acquire()->state()).count; }

  Registry registry;
  Holder holder{registry.EntryFor("counter"), "counter#1", {}};
};

}  // namespace

TEST(StateFollowsAnEdit) {
  Fixture f;
  RunOnce(f.holder);
  Replace(f.registry, Counter(2));
  CHECK(RunOnce(f.holder) == 2);
  CHECK(f.Count() == 2);
  CHECK(Tally::alive == 1);
}

TEST(APinnedHolderIgnoresEdits) {
  Fixture f;
  f.holder.Pin();
  Replace(f.registry, Counter(2));
  CHECK(RunOnce(f.holder) == 1);
  f.holder.Unpin();
  CHECK(RunOnce(f.holder) == 2);
}

TEST(AFailedRestoreWarnsOnceAndKeepsTheState) {
  Fixture f;
  RunOnce(f.holder);
  int warnings = 0;
  auto broken = Counter(2);
  broken->callbacks.deserialize = [](auto&&...) { throw Error(Fault::kKernel, "bad data"); };
  broken->callbacks.warn = [&](const std::string&) { ++warnings; };
  Replace(f.registry, broken);
  CHECK(RunOnce(f.holder) == 1 && RunOnce(f.holder) == 1 && warnings == 1);
  Replace(f.registry, Counter(3));
  CHECK(RunOnce(f.holder) == 3 && f.Count() == 4);
}

TEST(TheLastPinDestroys) {
  Fixture f;
  {
    const Holder::Use use = f.holder.Acquire();
    f.holder.Close("it was closed");
    CHECK(Tally::alive == 1);
    CHECK_FAILS(f.holder.Acquire(), kStale, "counter#1 ended when it was closed");
  }
  CHECK(Tally::alive == 0);
}

TEST(ClosingReleasesTheEntry) {
  Fixture f;
  f.holder.Keep(f.registry.Acquire(Counter()->descriptor, f.holder.id()));
  CHECK_FAILS(f.registry.Unregister("counter"), kInUse, "counter#1");
  f.holder.Close("it was closed");
  CHECK(f.registry.Users("counter").empty());
}

TEST(StateWaitsForABusyHolderButNotForEver) {
  Fixture f;
  f.holder.patience = {};
  int warnings = 0;
  auto next = Counter(2);
  next->callbacks.warn = [&](const std::string&) { ++warnings; };
  {
    const Holder::Use busy = f.holder.Acquire();
    Replace(f.registry, next);
    CHECK(RunOnce(f.holder) == 1 && RunOnce(f.holder) == 1 && warnings == 1);
  }
  CHECK(RunOnce(f.holder) == 2 && f.Count() == 3);
}

TEST(NoCallIsLostWhileStateMoves) {
  Fixture f;
  std::atomic<int> turns{0};
  OnThreads(4, [&] {
    for (int i = 0; i < 2000; ++i) {
      if (const int turn = ++turns; turn % 50 == 0) Replace(f.registry, Counter(turn));
      RunOnce(f.holder);
    }
  });
  CHECK(f.Count() == 8000);
}
