#include "core/plan.h"

#include "core/pool.h"
#include "ops.h"

using namespace wb;
using namespace wb::testing;

namespace {

/// Slots: the source, the destination and their length. Each block takes every count-th element.
int AddOne(const uint64_t* slots, uint32_t block, uint32_t count) {
  for (uint64_t i = block; i < slots[2]; i += count) {
    reinterpret_cast<float*>(slots[1])[i] = reinterpret_cast<const float*>(slots[0])[i] + 1;
  }
  return 0;
}

/// It adds two, in two launches with a workspace between them.
std::shared_ptr<Revision> AddTwo(int& declarations, int number = 1, Launch::Entry last = AddOne) {
  auto revision = Identity("add_two", number);
  revision->descriptor.capabilities = kInfer | kDeclareLaunches;
  revision->backends = {{"cpp", true}};
  revision->callbacks.declare_launches = [&declarations, last](const Ref&, const Call& call,
                                                               Launches& launches) {
    using Slot = Launch::Slot;
    const Slot length{Slot::kScalar, static_cast<uint64_t>(call.inputs.values[0].shape[0])};
    launches.launches = {{"first", AddOne, 1, {{Slot::kInput, 0}, {Slot::kWorkspace, 0}, length}},
                         {"last", last, 3, {{Slot::kWorkspace, 0}, {Slot::kOutput, 0}, length}}};
    launches.workspaces = {call.inputs.values[0].bytes()};
    launches.aliases = {Launches::kFresh};
    ++declarations;
  };
  return revision;
}

struct Chain {
  explicit Chain(const RevisionPtr& revision) {
    registry.Register(revision);
    std::vector<Plan::Node> nodes(3);
    for (int i = 0; i < 3; ++i) {
      nodes[i].holder = &holder;
      nodes[i].revision = revision;
      nodes[i].inputs.AddPort().value = i;
      nodes[i].outputs.AddPort() = i + 1;
    }
    plan.emplace(std::move(nodes), 1, std::vector<int>{3});
  }

  /// The last element of the result, or -1 if the plan is out of date.
  float Run(int64_t length, Caller&& caller = Caller()) {
    Plan::Run run{{}, caller};
    run.given.push_back(Tensor::Allocate({Float32(), {length}}));
    std::fill_n(static_cast<float*>(run.given[0].data), length, 1.0f);
    const auto results = plan->Execute(run);
    return results ? static_cast<float*>((*results)[0].data)[length - 1] : -1;
  }

  Registry registry;
  Holder holder{registry.EntryFor("add_two"), "add_two#1", {}};
  std::optional<Plan> plan;
};

}  // namespace

TEST(LaunchesAreDeclaredOncePerSignatureAndReplayed) {
  int declarations = 0;
  Chain chain(AddTwo(declarations));
  CHECK(chain.Run(5) == 7 && chain.Run(5) == 7 && chain.Run(100) == 7);
  CHECK(declarations == 2 && chain.holder.calls() == 9);
}

TEST(APlanDoesNotRunOnAnotherRevision) {
  int declarations = 0;
  Chain chain(AddTwo(declarations));
  Replace(chain.registry, AddTwo(declarations, 2));
  CHECK(chain.Run(5) == -1 && declarations == 0);
}

TEST(AStatusStopsTheRun) {
  int declarations = 0;
  Chain chain(AddTwo(declarations, 1,
                     [](const uint64_t*, uint32_t block, uint32_t) { return block == 2 ? 9 : 0; }));
  CHECK_FAILS(chain.Run(5), kKernel, "(last) failed with status 9 in block 2 of 3");
  CHECK(chain.holder.calls() == 0);
}

TEST(TheCallerCanInterrupt) {
  struct Impatient : Caller {
    void Poll() override { throw Error(Fault::kInterrupt, "stop"); }
  };
  int declarations = 0;
  Chain chain(AddTwo(declarations));
  CHECK_FAILS(chain.Run(5, Impatient()), kInterrupt, "stop");
  CHECK(chain.Run(5) == 7);
}

TEST(ASlotMustNameSomethingThatExists) {
  Launches launches;
  launches.launches = {{"wild", AddOne, 1, {{Launch::Slot::kInput, 1}}}};
  CHECK_FAILS(launches.Validate("op", CallWith({1})), kContract, "'wild'");
}

TEST(EachBlockRunsOnceWhoeverElseUsesThePool) {
  std::atomic<int> total{0};
  OnThreads(4, [&] {
    for (int round = 0; round < 100; ++round)
      RunBlocks(10, [&](uint32_t block) { total += block; }, nullptr);
  });
  CHECK(total == 4 * 100 * 45);
}
