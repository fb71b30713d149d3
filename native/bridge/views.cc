#include "bridge/views.h"

#include "bridge/arrays.h"
#include "bridge/numpy_api.h"

namespace wb::bridge {
namespace {

/// Spare views of one rank. Guarded by the GIL.
struct Spares {
  static constexpr int kMost = 8;
  PyArrayObject_fields* views[kMost];
  int count;
};

constexpr int kRanks = 8;
Spares spares[kRanks];

PyArrayObject_fields* Fields(PyObject* array) {
  return reinterpret_cast<PyArrayObject_fields*>(array);
}

/// A spare view made equal to `array`, if there is one.
PyObject* Reuse(PyObject* array, bool writable) {
  const PyArrayObject_fields* from = Fields(array);
  const int rank = from->nd;
  if (rank >= kRanks || spares[rank].count == 0) return nullptr;
  PyArrayObject_fields* view = spares[rank].views[--spares[rank].count];
  for (int i = 0; i < rank; ++i) {
    view->dimensions[i] = from->dimensions[i];
    view->strides[i] = from->strides[i];
  }
  if (view->descr != from->descr) {
    Py_INCREF(from->descr);
    Py_SETREF(view->descr, from->descr);
  }
  constexpr int kLayout = NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_F_CONTIGUOUS | NPY_ARRAY_ALIGNED;
  view->flags = (from->flags & kLayout) | (writable ? NPY_ARRAY_WRITEABLE : 0);
  view->data = from->data;
  view->base = Py_NewRef(array);
  return reinterpret_cast<PyObject*>(view);
}

bool Keep(PyObject* array) {
  PyArrayObject_fields* view = Fields(array);
  const bool untouched = Py_REFCNT(array) == 1 && !view->weakreflist && !view->_buffer_info &&
                         !(view->flags & NPY_ARRAY_OWNDATA) && view->base;
  // Dropping the last reference to the base could run Python code.
  if (!untouched || Py_REFCNT(view->base) == 1 || view->nd >= kRanks) return false;
  Spares& mine = spares[view->nd];
  if (mine.count == Spares::kMost) return false;
  Py_CLEAR(view->base);
  mine.views[mine.count++] = view;
  return true;
}

}  // namespace

PyObject* LentViews::Lend(const Tensor& tensor, bool writable) {
  PyObject* view = Reuse(Object(tensor.owner).ptr(), writable);
  if (!view) view = View(tensor, writable).release().ptr();
  views_.push_back(view);
  return view;
}

LentViews::~LentViews() {
  for (PyObject* view : views_) {
    if (!Keep(view)) Release(view);
  }
}

}  // namespace wb::bridge
