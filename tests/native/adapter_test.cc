#include "core/frame.h"
#include "ops.h"

using namespace wb;
using namespace wb::testing;

namespace {

void Execute(Adapter& adapter, const Call& call) {
  Ports<Tensor> outputs;
  Caller caller;
  adapter.Execute(call, outputs, caller);
}

void CountInfers(Revision& revision, int& count) {
  revision.callbacks.infer = [&count, rule = revision.callbacks.infer](const Ref& state,
                                                                       const Call& call) {
    ++count;
    return rule(state, call);
  };
}

Call CallWithAttribute(Attribute::Type type, uint64_t bits) {
  Call call = CallWith({2});
  call.attributes.push_back({type, bits, {}, {}, {}});
  return call;
}

}  // namespace

TEST(AMissingCapabilityNamesTheOpAndItself) {
  auto revision = Identity("shape_only");
  revision->descriptor.capabilities = kInfer;
  const auto adapter = Adapter::Create(revision, {});
  CHECK(adapter->Infer(CallWith({3}))->values[0].shape == Dims{3});
  CHECK_FAILS(Execute(*adapter, CallWith({3})), kUnsupported,
              "[shape_only] revision 1 has no execute");
  CHECK_FAILS(adapter->Compile(CallWith({3})), kUnsupported, "no compile");
  CHECK_FAILS(adapter->Serialize(), kUnsupported, "no serialize");
}

TEST(ACallMustFitTheSchema) {
  Adapter adapter(Identity(), {});
  Call two = CallWith({2});
  two.inputs.Add().dtype = Float32();
  CHECK_FAILS(Execute(adapter, Call()), kCall, "takes 1 inputs");
  CHECK_FAILS(Execute(adapter, two), kCall, "'x' is one array, but got 2");
}

TEST(AResultIsHeldToTheInferRule) {
  auto revision = Identity();
  revision->callbacks.infer = [](const Ref&, const Call&) {
    Ports<Spec> specs;
    specs.AddPort() = {Float32(), {kUnknown, 4}};
    return specs;
  };
  Adapter adapter(revision, {});
  Execute(adapter, CallWith({7, 4}));
  CHECK_FAILS(Execute(adapter, CallWith({7})), kContract,
              "infer gave float32 (None, 4) for output 'y', but the kernel returned float32 (7,)");
}

TEST(InferenceGivesAllOutputsOrNone) {
  auto revision = Identity();
  revision->schema.outputs.push_back({"z"});
  CHECK_FAILS(Adapter(revision, {}).Infer(CallWith({1})), kContract, "declares 2 outputs");
}

TEST(SignaturesAreTypedAndSkipUnreadAttributes) {
  for (const AttributeMask reads : {kAllAttributes, AttributeMask{0}}) {
    int infers = 0;
    auto revision = Identity();
    revision->schema.attributes = {"k"};
    revision->infer_reads = reads;
    CountInfers(*revision, infers);
    Adapter adapter(revision, {});
    for (int round = 0; round < 3; ++round) {
      for (const auto type :
           {Attribute::Type::kInt, Attribute::Type::kBool, Attribute::Type::kOpaque}) {
        Execute(adapter, CallWithAttribute(type, 1));
      }
    }
    CHECK(infers == (reads ? 2 + 3 : 1));
  }
}

TEST(TheCacheIsBounded) {
  SignatureCache<int> cache;
  constexpr int kCount = 5000;
  for (int n = 0; n < kCount; ++n) cache.Store(Signature(CallWith({n})), std::make_shared<int>(n));
  size_t kept = 0;
  for (int n = 0; n < kCount; ++n) {
    const auto found = cache.Find(Signature(CallWith({n})));
    CHECK(!found || *found == n);
    kept += found != nullptr;
  }
  CHECK(kept >= cache.kCapacity && kept <= cache.kCapacity + 16);
}

TEST(ShapesOfHighRankSpillToTheHeap) {
  Adapter adapter(Identity(), {});
  Dims shape;
  for (int i = 0; i < 40; ++i) shape.push_back(i);
  CHECK(adapter.Infer(CallWith(shape))->values[0].shape == shape);
}

TEST(CompileRunsOncePerSignatureAndIsRetriedAfterAFailure) {
  int attempts = 0;
  auto revision = Identity();
  revision->descriptor.capabilities |= kCompile;
  revision->callbacks.compile = [&](const Ref&, const Call&) {
    if (++attempts == 1) throw Error(Fault::kKernel, "no licence");
  };
  Adapter adapter(revision, {});
  CHECK_FAILS(Execute(adapter, CallWith({1})), kKernel, "no licence");
  OnThreads(4, [&] {
    for (int n = 0; n < 50; ++n) Execute(adapter, CallWith({n}));
  });
  CHECK(attempts == 1 + 50);
}

TEST(GradientsMustMatchTheirInputs) {
  auto revision = Identity();
  revision->descriptor.capabilities |= kBackward;
  revision->callbacks.backward = [](auto&&...) { return std::move(CallWith({3}).inputs); };
  const Adapter adapter(revision, {});
  CHECK(adapter.Backward(CallWith({3}), {}, {}).values.size() == 1);
  CHECK_FAILS(adapter.Backward(CallWith({4}), {}, {}), kContract,
              "for input 'x', which is float32 (4,)");
}

TEST(EndlessRecursionStopsBeforeTheStackDoes) {
  auto revision = Identity();
  Adapter adapter(revision, {});
  revision->callbacks.execute = [&](const Ref&, const Call& call, Ports<Tensor>& outputs) {
    volatile char ballast[4096];
    ballast[0] = 0;
    Caller caller;
    adapter.Execute(call, outputs, caller);
    ballast[1] = ballast[0];
  };
  CHECK_FAILS(Execute(adapter, CallWith({1})), kRecursion, "stack");
  CHECK(!Frame::InsideAny());
}
