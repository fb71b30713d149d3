#include "core/registry.h"

#include "core/error.h"

namespace wb {

const RevisionPtr& Entry::Current(const Lock&) const {
  if (!current_) Fail(Fault::kStale, op_, absence_, ". Define or load it again to use it.");
  return current_;
}

Lease::Lease(const Lock&, std::shared_ptr<Entry> entry, const std::string& user)
    : entry_(std::move(entry)), user_(entry_->users_.insert(user)) {}

Lease::~Lease() {
  const Lock lock;
  entry_->users_.erase(user_);
}

void Registry::Check(const Lock& lock, const Edit& edit) {
  std::set<std::string> added;
  for (const RevisionPtr& revision : edit.add) {
    if (EntryFor(lock, revision->op())->current_ || !added.insert(revision->op()).second) {
      Fail(Fault::kDefinition, revision->op(), "is already registered. Replace it instead.");
    }
  }
  for (const RevisionPtr& revision : edit.replace) EntryFor(lock, revision->op())->Current(lock);
  for (const auto& [op, reason] : edit.remove) {
    const Entry& entry = *EntryFor(lock, op);
    entry.Current(lock);
    if (!edit.force && !entry.users_.empty()) {
      Fail(Fault::kInUse, op, "is in use by ", Join(entry.users_),
           ". Close them, or the graphs that made them, or unregister with force=True.");
    }
  }
}

void Registry::Apply(const Edit& edit) {
  std::vector<RevisionPtr> revisions = edit.add;
  revisions.insert(revisions.end(), edit.replace.begin(), edit.replace.end());
  for (const RevisionPtr& revision : revisions) revision->Validate();

  const Lock lock;  // Released before `revisions`, which ends up with the retired ones.
  Check(lock, edit);
  for (RevisionPtr& revision : revisions) EntryFor(lock, revision->op())->current_.swap(revision);
  for (const auto& [op, reason] : edit.remove) {
    Entry& entry = *EntryFor(lock, op);
    revisions.push_back(std::move(entry.current_));
    entry.absence_ = reason;
  }
}

void Registry::Clear(const std::string& reason) {
  std::vector<RevisionPtr> retired;
  const Lock lock;
  for (const auto& [op, entry] : entries_) {
    retired.push_back(std::move(entry->current_));
    entry->absence_ = reason;
  }
}

std::unique_ptr<Lease> Registry::Acquire(const Descriptor& wanted, const std::string& user) {
  const Lock lock;
  const std::shared_ptr<Entry>& entry = EntryFor(lock, wanted.op);
  const Descriptor& found = entry->Current(lock)->descriptor;
  if (found.key != wanted.key) {
    Fail(Fault::kStale, wanted.op, "is now ", found.key, ", not ", wanted.key,
         ". Look the op up again.");
  }
  if (const uint32_t missing = wanted.capabilities & ~found.capabilities) {
    Fail(Fault::kUnsupported, wanted.op, "has no ", Join(CapabilityNames(missing)), ".");
  }
  return std::unique_ptr<Lease>(new Lease(lock, entry, user));
}

std::shared_ptr<Entry> Registry::EntryFor(const std::string& op) { return EntryFor(Lock(), op); }

const std::shared_ptr<Entry>& Registry::EntryFor(const Lock&, const std::string& op) {
  std::shared_ptr<Entry>& entry = entries_[op];
  if (!entry) entry = std::make_shared<Entry>(op);
  return entry;
}

std::vector<std::string> Registry::Names() const {
  std::vector<std::string> names;
  const Lock lock;
  for (const auto& [op, entry] : entries_) {
    if (entry->current_) names.push_back(op);
  }
  return names;
}

std::vector<std::string> Registry::Users(const std::string& op) {
  const Lock lock;
  const auto& users = EntryFor(lock, op)->users_;
  return {users.begin(), users.end()};
}

}  // namespace wb
