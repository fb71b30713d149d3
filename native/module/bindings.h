#pragma once

#include <pybind11/stl.h>

#include "bridge/binder.h"
#include "bridge/python.h"
#include "core/revision.h"

namespace wb::module {

namespace py = pybind11;

/// pybind11 cannot hold a shared_ptr to const.
struct RevisionHandle {
  RevisionPtr revision;
};

/// Shows the garbage collector what a bound class owns. `Visit` is given each constructed object.
template <class T, int (*Visit)(const T&, visitproc, void*)>
py::custom_type_setup Traversed() {
  return py::custom_type_setup([](PyHeapTypeObject* heap_type) {
    heap_type->ht_type.tp_flags |= Py_TPFLAGS_HAVE_GC;
    heap_type->ht_type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
      Py_VISIT(Py_TYPE(self));
      if (!py::detail::is_holder_constructed(self)) return 0;
      return Visit(py::cast<const T&>(py::handle(self)), visit, arg);
    };
  });
}

/// Binds `args` and `kwargs`, which must outlive `call`.
void BindCall(const bridge::Binder& binder, const py::tuple& args, const py::dict& kwargs,
              Call& call);

/// The backend of that name, or kChosen for null and None.
inline int FindBackend(const Revision& revision, py::handle name) {
  return !name || name.is_none() ? kChosen : revision.FindBackend(name.cast<std::string>());
}

inline int ResolveBackend(const Revision& revision, py::handle name) {
  return revision.Resolve(FindBackend(revision, name));
}

void BindRuntime(py::module_& m);
void BindRevision(py::module_& m);
void BindRegistry(py::module_& m);
void BindHolder(py::module_& m);
void BindBuffer(py::module_& m);
void BindExtent(py::module_& m);
void BindExecutor(py::module_& m);
void BindPlan(py::module_& m);
void BindSite(py::module_& m);
void BindCallable(py::module_& m);

}  // namespace wb::module
