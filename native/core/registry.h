#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/revision.h"

namespace wb {

/// A name's place in a registry. It outlives unregistering, so that whoever kept it
/// works again once the name is back.
class Entry : public Counted<Entry> {
 public:
  explicit Entry(std::string op) : op_(std::move(op)) {}

  const std::string& op() const { return op_; }

  /// Throws Fault::kStale while the name is not registered.
  const RevisionPtr& Current(const Lock&) const;

  bool Holds(const Lock&, const RevisionPtr& revision) const { return current_ == revision; }

  /// Set while the definer has something to settle, such as a draft. Callers let it do so first.
  std::atomic<bool> pending{false};

 private:
  friend class Lease;
  friend class Registry;

  const std::string op_;
  RevisionPtr current_;
  std::string absence_ = "it is not defined";
  std::multiset<std::string> users_;
};

/// Counts one user of an entry for as long as it lives, so a count can never go below zero.
class Lease : public Counted<Lease> {
 public:
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

 private:
  friend class Registry;
  Lease(const Lock&, std::shared_ptr<Entry> entry, const std::string& user);

  const std::shared_ptr<Entry> entry_;
  const std::multiset<std::string>::iterator user_;
};

/// The table from name to current revision. Safe from any thread.
class Registry {
 public:
  /// Changes that callers see all at once, or not at all.
  struct Edit {
    std::vector<RevisionPtr> add;      ///< Names that must be free.
    std::vector<RevisionPtr> replace;  ///< Names that must be registered.
    /// Registered names, each with the reason that later callers are given.
    std::map<std::string, std::string> remove;
    bool force = false;  ///< Remove entries that have users too.
  };

  void Apply(const Edit& edit);
  void Register(RevisionPtr revision) { Apply({{std::move(revision)}, {}, {}}); }
  void Unregister(const std::string& op) { Apply({{}, {}, {{op, "it was unregistered"}}}); }

  /// Drops every revision. Calls in progress finish on theirs.
  void Clear(const std::string& reason);

  /// Counts `user`, if the op is registered with that key and at least those capabilities.
  std::unique_ptr<Lease> Acquire(const Descriptor& wanted, const std::string& user);

  /// The name's entry, whether it is registered or not.
  std::shared_ptr<Entry> EntryFor(const std::string& op);

  std::vector<std::string> Names() const;
  std::vector<std::string> Users(const std::string& op);

 private:
  const std::shared_ptr<Entry>& EntryFor(const Lock&, const std::string& op);
  void Check(const Lock& lock, const Edit& edit);

  std::map<std::string, std::shared_ptr<Entry>> entries_;
};

}  // namespace wb
