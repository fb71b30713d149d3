#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <new>
#include <utility>

namespace wb {

/// A vector whose first N items live inline, so that an ordinary call allocates nothing.
template <class T, size_t N>
class SmallVector {
 public:
  SmallVector() {}  // Not defaulted: `SmallVector{}` would zero the inline storage.
  SmallVector(std::initializer_list<T> items) { assign(items.begin(), items.size()); }
  SmallVector(const SmallVector& other) { assign(other.begin(), other.size()); }
  SmallVector(SmallVector&& other) noexcept { Take(other); }
  ~SmallVector() { Free(); }

  SmallVector& operator=(SmallVector other) noexcept {
    Free();
    Take(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }

  /// Default-initializes, where std::vector would zero the item first.
  T& emplace_back() { return *new (Extend(1)) T; }
  void push_back(T item) { new (Extend(1)) T(std::move(item)); }

  template <class U>
  void assign(const U* items, size_t count) {
    clear();
    T* place = Extend(count);
    for (size_t i = 0; i < count; ++i) new (place + i) T(items[i]);
  }

  /// Adds `count` places, in each of which the caller must construct an item.
  T* Extend(size_t count) {
    const size_t size = size_;
    if (__builtin_expect(size + count > capacity_, 0)) Grow(size + count);
    size_ = static_cast<unsigned>(size + count);
    return data_ + size;
  }

  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }

  bool operator==(const SmallVector& other) const {
    if (size_ != other.size_) return false;
    for (size_t i = 0; i < size_; ++i) {
      if (data_[i] != other.data_[i]) return false;
    }
    return true;
  }

 private:
  T* Inline() { return reinterpret_cast<T*>(storage_); }

  void Free() {
    std::destroy(begin(), end());
    if (__builtin_expect(capacity_ != N, 0)) ::operator delete(data_);
  }

  void Take(SmallVector& other) {
    size_ = other.size_;
    capacity_ = other.capacity_;
    if (capacity_ == N) {
      data_ = Inline();
      std::uninitialized_move(other.begin(), other.end(), data_);
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.Inline());
      other.size_ = 0;
      other.capacity_ = N;
    }
  }

  [[gnu::noinline]] void Grow(size_t needed) {
    T* grown = static_cast<T*>(::operator new(2 * needed * sizeof(T)));
    std::uninitialized_move(begin(), end(), grown);
    Free();
    data_ = grown;
    capacity_ = static_cast<unsigned>(2 * needed);
  }

  T* data_ = Inline();
  unsigned size_ = 0;
  unsigned capacity_ = N;
  alignas(T) unsigned char storage_[N * sizeof(T)];
};

}  // namespace wb
