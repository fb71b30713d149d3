#include "core/tensor.h"

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <map>
#include <ostream>

#include "core/memory.h"
#include "core/sync.h"

namespace wb {
namespace {

// No two neighbours are equal, so no fill value reproduces it.
constexpr auto kGuard = [] {
  std::array<char, 256> pattern{};
  for (size_t i = 0; i < pattern.size(); ++i) pattern[i] = static_cast<char>(0xa5 + 59 * i);
  return pattern;
}();

}  // namespace

const DType* DType::Intern(const std::string& name, size_t size) {
  const Lock lock;
  static auto& known = *new std::map<std::string, DType>;
  return &known.try_emplace(name, DType{name, size, known.size()}).first->second;
}

size_t Spec::bytes() const {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  int64_t total = static_cast<int64_t>(dtype->size);
  for (const int64_t dim : shape) {
    if (__builtin_mul_overflow(total, dim, &total)) throw std::bad_alloc();
  }
  return static_cast<size_t>(total);
}

std::string_view GuardPattern() { return {kGuard.data(), kGuard.size()}; }

Tensor Tensor::Owning(const Spec& spec, void* data) {
  Tensor tensor;
  tensor.dtype = spec.dtype;
  tensor.shape.assign(spec.shape.begin(), spec.shape.size());
  tensor.data = data;
  tensor.owner = Ref::Own(data, Free);
  return tensor;
}

Tensor Tensor::Allocate(const Spec& spec, bool guarded) {
  Tensor tensor;
  tensor.Reserve(spec, guarded);
  return tensor;
}

void Tensor::Reserve(const Spec& spec, bool guarded) {
  const size_t size = spec.bytes();
  const bool patterned = guarded && Scrutiny::OfThisThread().fence == Fence::kNone;
  data = AllocateBytes(patterned ? size + kGuard.size() : size, guarded);
  if (!data) throw std::bad_alloc();
  owner = Ref::Own(data, Free);
  dtype = spec.dtype;
  shape.assign(spec.shape.begin(), spec.shape.size());
  if (patterned) std::memcpy(static_cast<char*>(data) + size, kGuard.data(), kGuard.size());
#ifdef MADV_HUGEPAGE
  // As NumPy does. Otherwise page faults cost a large elementwise kernel more than its work.
  constexpr uintptr_t kPage = 4096, kLarge = 4 << 20;
  if (size >= kLarge) {
    const uintptr_t skip = kPage - reinterpret_cast<uintptr_t>(data) % kPage;
    madvise(static_cast<char*>(data) + skip, size - skip, MADV_HUGEPAGE);
  }
#endif
}

void Tensor::Free(void* data) noexcept { FreeBytes(data); }

Tensor Tensor::Copy(bool guarded) const {
  Tensor copy = Allocate(*this, guarded);
  if (const size_t size = bytes()) std::memcpy(copy.data, data, size);
  return copy;
}

bool Tensor::Overrun() const {
  return Scrutiny::OfThisThread().fence == Fence::kNone &&
         std::memcmp(static_cast<char*>(data) + bytes(), kGuard.data(), kGuard.size()) != 0;
}

std::ostream& operator<<(std::ostream& out, const Spec& spec) {
  out << spec.dtype->name << " (";
  for (size_t i = 0; i < spec.shape.size(); ++i) {
    out << (i ? ", " : "") << (spec.shape[i] == kUnknown ? "None" : std::to_string(spec.shape[i]));
  }
  return out << (spec.shape.size() == 1 ? ",)" : ")");
}

}  // namespace wb
