// The range of a tensor's values. A recording asks twice a call, between a model's large products,
// and PyTorch's own reductions take several times as long from a cold cache.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "module/bindings.h"

namespace wb::module {
namespace {

using Lanes = float __attribute__((vector_size(16)));
constexpr size_t kLanes = 4, kVectors = 4, kStep = kLanes * kVectors;

/// Of contiguous floats. Both are NaN if any value is. None if there are fewer than kStep.
std::optional<std::pair<float, float>> FloatExtent(uintptr_t address, size_t count) {
  if (!address || count < kStep) return {};
  const auto* values = reinterpret_cast<const float*>(address);
  Lanes lows[kVectors], highs[kVectors];
  std::memcpy(lows, values, sizeof lows);
  std::memcpy(highs, values, sizeof highs);
  auto nans = Lanes{} != Lanes{};
  for (size_t at = 0; at < count; at += kStep) {
    const float* step = values + std::min(at, count - kStep);  // The last may overlap.
    for (size_t i = 0; i < kVectors; ++i) {
      Lanes next;
      std::memcpy(&next, step + i * kLanes, sizeof next);
      lows[i] = next < lows[i] ? next : lows[i];
      highs[i] = next > highs[i] ? next : highs[i];
      nans |= next != next;
    }
  }
  float low = values[0], high = values[0];
  for (size_t i = 0; i < kStep; ++i) {
    if (nans[i % kLanes]) return std::pair(NAN, NAN);
    low = std::min(low, lows[i / kLanes][i % kLanes]);
    high = std::max(high, highs[i / kLanes][i % kLanes]);
  }
  return std::pair(low, high);
}

}  // namespace

void BindExtent(py::module_& m) { m.def("float_extent", FloatExtent); }

}  // namespace wb::module
