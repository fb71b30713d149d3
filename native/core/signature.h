#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <unordered_map>

#include "core/call.h"
#include "core/sync.h"

namespace wb {

/// Bit i stands for attribute i. The last bit also stands for all later ones.
using AttributeMask = uint64_t;
constexpr AttributeMask kAllAttributes = ~AttributeMask{0};

/// One call's shapes, dtypes and attribute values. It is typed: 1, 1.0 and true all differ.
class Signature {
 public:
  explicit Signature(const Call& call, AttributeMask attributes = kAllAttributes);

  bool cacheable() const { return cacheable_; }
  bool operator==(const Signature& other) const { return words_ == other.words_; }

  /// Whether it is the signature of `call` with no attributes, which is quicker than making that.
  bool OfInputs(const Call& call) const {
    const uint64_t* word = words_.begin();
    const uint64_t* const end = words_.end();
    return ForEachInputWord(call, [&](uint64_t next) { return word != end && *word++ == next; }) &&
           word == end;
  }

  struct Hash {
    size_t operator()(const Signature& signature) const { return signature.hash_; }
  };

 private:
  /// Stops at the first word for which `take` returns false.
  template <class Take>
  static bool ForEachInputWord(const Call& call, Take take) {
    const Tensor* input = call.inputs.values.begin();
    for (const uint64_t count : call.inputs.counts) {
      if (count == 0 && !take(0)) return false;
      for (const Tensor* end = input + count; input != end; ++input) {
        const uint64_t dtype = input->dtype ? input->dtype->index : 0xffff;
        if (!take(count << 32 | dtype << 16 | input->shape.size())) return false;
        for (const int64_t dim : input->shape) {
          if (!take(static_cast<uint64_t>(dim))) return false;
        }
      }
    }
    return true;
  }

  void Add(const Attribute& attribute);

  SmallVector<uint64_t, 24> words_;
  uint64_t hash_ = 0;
  bool cacheable_ = true;
};

/// Remembers a value for a bounded number of signatures. Safe from any thread.
///
/// The first few to arrive stay for good and are read without a lock, since most ops never see
/// more. The others share a map that forgets its oldest.
template <class T>
class SignatureCache {
 public:
  static constexpr size_t kCapacity = 1024;

  SignatureCache() = default;
  SignatureCache(const SignatureCache&) = delete;
  SignatureCache& operator=(const SignatureCache&) = delete;
  ~SignatureCache() {
    for (auto& slot : residents_) delete slot.load();
  }

  /// The result must not outlive the cache.
  std::shared_ptr<const T> Find(const Signature& signature) const {
    const Resident* resident = residents_[Slot(signature)].load(std::memory_order_acquire);
    if (resident && resident->signature == signature && !resident->replaced) {
      recent_.store(resident, std::memory_order_release);
      return {std::shared_ptr<void>(), resident->value.get()};
    }
    const Lock lock;
    if (!others_) return nullptr;
    const auto found = others_->values.find(signature);
    return found == others_->values.end() ? nullptr : found->second;
  }

  /// A shortcut for a call like the last one. It may miss where `Find` would not.
  std::shared_ptr<const T> FindRecent(const Call& call, AttributeMask attributes) const {
    const Resident* recent = attributes ? nullptr : recent_.load(std::memory_order_acquire);
    if (!recent || recent->replaced || !recent->signature.OfInputs(call)) return nullptr;
    return {std::shared_ptr<void>(), recent->value.get()};
  }

  void Store(const Signature& signature, std::shared_ptr<const T> value) {
    if (!signature.cacheable()) return;
    std::shared_ptr<const T> oldest;  // What is dropped may hold a Ref, so it outlives the lock.
    const Lock lock;
    std::atomic<Resident*>& slot = residents_[Slot(signature)];
    if (!slot) return slot.store(new Resident{signature, std::move(value)});
    if (slot.load()->signature == signature) slot.load()->replaced = true;
    if (!others_) others_ = std::make_unique<Others>();
    auto& [values, order] = *others_;
    const auto [stored, added] = values.try_emplace(signature);
    stored->second.swap(value);
    if (added) order.push_back(&stored->first);
    if (order.size() > kCapacity) {
      oldest = std::move(values.extract(*order.front()).mapped());
      order.pop_front();
    }
  }

  void Clear() {
    std::unique_ptr<Others> others;
    const Lock lock;
    others_.swap(others);
    for (auto& slot : residents_) {
      if (Resident* resident = slot) resident->replaced = true;
    }
  }

 private:
  struct Resident {
    Signature signature;
    std::shared_ptr<const T> value;
    std::atomic<bool> replaced{false};
  };
  struct Others {
    std::unordered_map<Signature, std::shared_ptr<const T>, Signature::Hash> values;
    std::deque<const Signature*> order;
  };

  static size_t Slot(const Signature& signature) { return Signature::Hash()(signature) >> 60; }

  std::array<std::atomic<Resident*>, 16> residents_{};
  mutable std::atomic<const Resident*> recent_{nullptr};
  std::unique_ptr<Others> others_;
};

}  // namespace wb
