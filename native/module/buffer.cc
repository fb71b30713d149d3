// Memory that shows up a kernel's faults: for those that work on raw addresses, and for checks.

#include "bridge/arrays.h"
#include "bridge/caller.h"
#include "core/memory.h"
#include "module/bindings.h"

namespace wb::module {
namespace {

using namespace bridge;

py::tuple WithAddress(Tensor tensor) {
  GiveToPython(tensor);
  return py::make_tuple(Object(tensor.owner), reinterpret_cast<uintptr_t>(tensor.data));
}

py::tuple GuardedEmpty(const std::vector<int64_t>& shape, py::handle dtype) {
  Spec spec{ToDType(dtype), {}};
  spec.shape.assign(shape.data(), shape.size());
  return WithAddress(Tensor::Allocate(spec, true));
}

py::tuple GuardedCopy(py::object array) {
  const Tensor tensor = OwningTensor(std::move(array));
  return WithAddress(tensor.contiguous ? tensor.Copy(true)
                                       : PythonCaller().Gather(tensor).Copy(true));
}

/// Returns the bytes that this thread has allocated since it last said so.
size_t Scrutinize(int fill, int fence, bool fence_all) {
  const Scrutiny next{fill, static_cast<Fence>(fence), fence_all};
  return std::exchange(Scrutiny::OfThisThread(), next).allocated;
}

}  // namespace

void BindBuffer(py::module_& m) {
  m.def("scrutinize", Scrutinize);
  m.def("allocate_arrays_in_core", AllocateArraysInCore);
  m.def("report_faults", ReportFaults);
  m.def("guarded_empty", GuardedEmpty);
  m.def("guarded_copy", GuardedCopy);
  m.def("overrun", [](py::object array) { return OwningTensor(std::move(array)).Overrun(); });
}

}  // namespace wb::module
