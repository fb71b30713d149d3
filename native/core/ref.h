#pragma once

#include <utility>

namespace wb {

/// A reference to an object that the core keeps but cannot look into: a holder's state, or
/// whatever owns a tensor's memory. Releasing may run foreign code, so never do it under a Lock.
class Ref {
 public:
  /// Safe from any thread. It also tells whose object this is.
  using Release = void (*)(void*) noexcept;

  Ref() = default;
  static Ref Own(void* object, Release release) { return {object, release, true}; }
  static Ref Borrow(void* object, Release release) { return {object, release, false}; }

  Ref(Ref&& other) noexcept
      : Ref(other.object_, other.release_, std::exchange(other.owned_, false)) {}
  Ref& operator=(Ref other) noexcept {
    if (owned_) release_(object_);
    object_ = other.object_;
    release_ = other.release_;
    owned_ = std::exchange(other.owned_, false);
    return *this;
  }
  ~Ref() {
    if (owned_) release_(object_);
  }

  /// The object, if it is of the kind that `release` releases.
  void* As(Release release) const { return release == release_ ? object_ : nullptr; }

  bool owned() const { return owned_; }
  Ref Borrowed() const { return Borrow(object_, release_); }

  /// Passes the duty to release on to the caller, if this had it.
  bool Disown() { return std::exchange(owned_, false); }

 private:
  Ref(void* object, Release release, bool owned)
      : object_(object), release_(release), owned_(owned) {}

  void* object_ = nullptr;
  Release release_ = nullptr;
  bool owned_ = false;
};

}  // namespace wb
