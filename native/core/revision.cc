#include "core/revision.h"

#include "core/error.h"

namespace wb {
namespace {

struct CapabilityInfo {
  Capability bit;
  const char* name;
  const char* remedy;
  bool (*provided)(const Callbacks&);
};

constexpr CapabilityInfo kCapabilities[] = {
    {kInfer, "infer", "Attach a rule with @op.infer.", [](auto& c) { return !!c.infer; }},
    {kExecute, "execute", "Give its class an execute method.", [](auto& c) { return !!c.execute; }},
    {kCompile, "compile", "Give its class a compile method.", [](auto& c) { return !!c.compile; }},
    {kBackward, "backward", "Attach a rule with @op.backward.",
     [](auto& c) { return !!c.backward; }},
    {kDeclareLaunches, "launch", "Add a C++ kernel with op.cpp or %%kernel.",
     [](auto& c) { return !!c.declare_launches; }},
    {kSerialize, "serialize", "Give its class serialize and deserialize methods.",
     [](auto& c) { return c.serialize && c.deserialize; }},
};

}  // namespace

std::vector<std::string> CapabilityNames(uint32_t mask) {
  std::vector<std::string> names;
  for (const CapabilityInfo& info : kCapabilities) {
    if (mask & info.bit) names.emplace_back(info.name);
  }
  return names;
}

void Revision::Validate() const {
  if (op().empty() || descriptor.key.empty() || !descriptor.capabilities) {
    Fail(Fault::kDefinition, op(), "an op needs a name, a descriptor key and a capability.");
  }
  for (const CapabilityInfo& info : kCapabilities) {
    if (Can(info.bit) && !info.provided(callbacks)) {
      Fail(Fault::kDefinition, op(), "claims '", info.name, "', but has no callback for it.");
    }
  }
  schema.Validate();
}

int Revision::FindBackend(const std::string& name) const {
  std::vector<std::string> names;
  for (const Backend& backend : backends) {
    if (backend.name == name) return static_cast<int>(names.size());
    names.push_back(backend.name);
  }
  Fail(Fault::kUnsupported, op(), "revision ", number, " has no backend '", name,
       "', only: ", Join(names), ".");
}

void Revision::Refuse(Capability capability) const {
  const CapabilityInfo* info = kCapabilities;
  while (info->bit != capability) ++info;
  Fail(Fault::kUnsupported, op(), "revision ", number, " has no ", info->name, ", only ",
       Join(CapabilityNames(descriptor.capabilities)), ". ", info->remedy);
}

}  // namespace wb
