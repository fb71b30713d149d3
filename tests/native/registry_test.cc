#include "ops.h"

using namespace wb;
using namespace wb::testing;

TEST(AnIncompleteEntryIsRefused) {
  Registry registry;
  auto keyless = Identity(), unable = Identity(), boastful = Identity(), doubled = Identity();
  keyless->descriptor.key.clear();
  unable->descriptor.capabilities = 0;
  boastful->descriptor.capabilities |= kCompile;
  doubled->schema.attributes = {"x"};
  CHECK_FAILS(registry.Register(Identity("")), kDefinition, "needs a name");
  CHECK_FAILS(registry.Register(keyless), kDefinition, "key");
  CHECK_FAILS(registry.Register(unable), kDefinition, "capability");
  CHECK_FAILS(registry.Register(boastful), kDefinition, "'compile'");
  CHECK_FAILS(registry.Register(doubled), kDefinition, "used twice");
  CHECK(registry.Names().empty());
}

TEST(ReplacingIsNotRegistering) {
  Registry registry;
  CHECK_FAILS(Replace(registry, Identity()), kStale, "not defined");
  registry.Register(Identity());
  CHECK_FAILS(registry.Register(Identity()), kDefinition, "already registered");
  Replace(registry, Identity("same", 2));
  CHECK(registry.EntryFor("same")->Current(Lock())->number == 2);
}

TEST(AcquiringChecksNameKeyAndMask) {
  Registry registry;
  const auto revision = Identity();
  const std::string key = revision->descriptor.key;
  registry.Register(revision);
  CHECK_FAILS(registry.Acquire({"other", key, kInfer}, "u"), kStale, "[other]");
  CHECK_FAILS(registry.Acquire({"same", "k", kInfer}, "u"), kStale, "not k");
  CHECK_FAILS(registry.Acquire({"same", key, kBackward}, "u"), kUnsupported, "backward");
  CHECK(registry.Users("same").empty());
}

TEST(UsersBlockUnregisteringUntilReleased) {
  Registry registry;
  const auto revision = Identity();
  registry.Register(revision);
  auto first = registry.Acquire(revision->descriptor, "same#1");
  auto second = registry.Acquire(revision->descriptor, "same#2");
  CHECK_FAILS(registry.Unregister("same"), kInUse, "same#1, same#2");
  first.reset();
  CHECK(registry.Users("same") == std::vector<std::string>{"same#2"});
  second.reset();
  registry.Unregister("same");
  CHECK_FAILS(registry.Unregister("same"), kStale, "unregistered");
}

TEST(ClearingLeavesUsersSafe) {
  auto registry = std::make_unique<Registry>();
  const auto revision = Identity();
  registry->Register(revision);
  const auto lease = registry->Acquire(revision->descriptor, "host");
  Holder holder(registry->EntryFor("same"), "same#1", {});
  registry->Clear("it was cleared");
  CHECK_FAILS(RunOnce(holder), kStale, "it was cleared");
  registry->Register(Identity("same", 2));
  registry.reset();
  CHECK(RunOnce(holder) == 2);
}

TEST(ARefusedEditChangesNothing) {
  Registry registry;
  registry.Register(Identity("a"));
  CHECK_FAILS(registry.Apply({{Identity("b")}, {Identity("a", 2)}, {{"c", "gone"}}}), kStale,
              "[c]");
  CHECK(registry.Names() == std::vector<std::string>{"a"});
  CHECK(registry.EntryFor("a")->Current(Lock())->number == 1);
}

TEST(NoThreadSeesHalfAnEdit) {
  Registry registry;
  registry.Apply({{Identity("a"), Identity("b")}, {}, {}});
  Holder a(registry.EntryFor("a"), "a#1", {}), b(registry.EntryFor("b"), "b#1", {});
  std::thread editor([&] {
    for (int n = 2; n <= 500; ++n) registry.Apply({{}, {Identity("a", n), Identity("b", n)}, {}});
  });
  bool ordered = true;
  for (int seen = 0; seen < 500;) {
    seen = RunOnce(a);
    ordered &= RunOnce(b) >= seen;
  }
  editor.join();
  CHECK(ordered);
}

TEST(ARetiredRevisionDiesOutsideTheLock) {
  Registry registry;
  size_t names_seen = 0;
  auto revision = Identity();
  revision->context = {nullptr, [&](void*) { names_seen = registry.Names().size(); }};
  registry.Register(std::move(revision));
  Replace(registry, Identity("same", 2));
  CHECK(names_seen == 1);
}
