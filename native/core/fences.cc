#include "core/fences.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "core/memory.h"

namespace wb {
namespace {

constexpr size_t kMarginBefore = 64;

/// A kernel may count on the alignment that malloc gives, so an array can end short of its fence.
size_t Padded(size_t size) {
  constexpr size_t kAlignment = alignof(std::max_align_t);
  return (size + kAlignment - 1) / kAlignment * kAlignment;
}

const char* FirstChanged(const char* margin, size_t size) {
  const char* changed = std::mismatch(margin, margin + size, GuardPattern().begin()).first;
  return changed == margin + size ? nullptr : changed;
}

}  // namespace

Tensor Fences::Allocate(const Spec& spec, std::string name, bool guarded) {
  const size_t size = spec.bytes(), room = Padded(size) + (guarded ? GuardPattern().size() : 0);
  char* const data = static_cast<char*>(AllocateFenced(room, kMarginBefore));
  if (!data) throw std::bad_alloc();
  Tensor tensor = Tensor::Owning(spec, data);
  std::memcpy(data - kMarginBefore, GuardPattern().data(), kMarginBefore);
  std::memcpy(data + size, GuardPattern().data(), std::min(room - size, GuardPattern().size()));
  arrays_.push_back({data, size, std::move(name)});
  return tensor;
}

std::string Fences::Describe(const void* address) const {
  for (const Array& array : arrays_) {
    const ptrdiff_t offset = static_cast<const char*>(address) - array.data;
    if (offset < -static_cast<ptrdiff_t>(kFenceBytes)) continue;
    if (offset >= static_cast<ptrdiff_t>(array.size + kFenceBytes)) continue;
    return "byte " + std::to_string(offset) + " of " + array.name + ", which is " +
           std::to_string(array.size) + " bytes long";
  }
  return "";
}

const void* Fences::FindStray() const {
  for (const auto& [data, size, _] : arrays_) {
    if (const char* stray = FirstChanged(data + size, Padded(size) - size)) return stray;
    if (const char* stray = FirstChanged(data - kMarginBefore, kMarginBefore)) return stray;
  }
  return nullptr;
}

}  // namespace wb
