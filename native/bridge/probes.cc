#include "bridge/probes.h"

#include <cstring>

#include "bridge/numpy_api.h"

namespace wb::bridge {
namespace {

enum class ProbeKind {
  kItem,
  kAttribute,
  kAbsentItem,
  kEqualAttribute,
  kLength,
  kBytes,
  kEqual,
  kAbsentAttribute,
  kResult
};

/// Null if there is none, for whatever reason.
py::object Found(PyObject* result) {
  if (!result && !PyErr_ExceptionMatches(PyExc_Exception)) PythonError::Throw();
  if (!result) PyErr_Clear();
  return py::reinterpret_steal<py::object>(result);
}

py::object ItemOf(PyObject* place, PyObject* key) {
  if (!PyDict_Check(place)) return Found(PyObject_GetItem(place, key));
  return py::reinterpret_borrow<py::object>(PyDict_GetItem(place, key));
}

bool Differs(const py::object& value, PyObject* expected) {
  if (!value) return true;
  return !Found(PyObject_RichCompare(value.ptr(), expected, Py_EQ)).is(py::handle(Py_True));
}

bool BytesDiffer(PyObject* place, PyObject* expected) {
  auto* const array = reinterpret_cast<PyArrayObject*>(place);
  if (PyArray_NDIM(array) == 1 && PyArray_ITEMSIZE(array) == 8 &&
      PyArray_NBYTES(array) == PyBytes_GET_SIZE(expected) && !PyArray_IS_C_CONTIGUOUS(array)) {
    for (npy_intp i = 0; i < PyArray_DIM(array, 0); ++i) {  // A sample of a large array.
      if (std::memcmp(PyArray_GETPTR1(array, i), PyBytes_AS_STRING(expected) + 8 * i, 8))
        return true;
    }
    return false;
  }
  if (!PyArray_IS_C_CONTIGUOUS(array)) {
    return Differs(Found(PyArray_ToString(array, NPY_CORDER)), expected);
  }
  const Py_ssize_t size = PyBytes_GET_SIZE(expected);
  return PyArray_NBYTES(array) != size ||
         std::memcmp(PyArray_DATA(array), PyBytes_AS_STRING(expected), size) != 0;
}

}  // namespace

bool ProbeFails(py::handle probe) {
  PyObject* const* fields = PySequence_Fast_ITEMS(probe.ptr());
  PyObject *place = fields[1], *key = fields[2], *expected = fields[3];
  switch (static_cast<ProbeKind>(PyLong_AsLong(fields[0]))) {
    case ProbeKind::kItem: return ItemOf(place, key).ptr() != expected;
    case ProbeKind::kAttribute: return Found(PyObject_GetAttr(place, key)).ptr() != expected;
    case ProbeKind::kAbsentItem: return static_cast<bool>(ItemOf(place, key));
    case ProbeKind::kEqualAttribute: return Differs(Found(PyObject_GetAttr(place, key)), expected);
    case ProbeKind::kLength: return py::len(place) != PyLong_AsSize_t(expected);
    case ProbeKind::kBytes: return BytesDiffer(place, expected);
    case ProbeKind::kEqual: return Differs(py::reinterpret_borrow<py::object>(place), expected);
    case ProbeKind::kAbsentAttribute: return static_cast<bool>(Found(PyObject_GetAttr(place, key)));
    case ProbeKind::kResult: return Differs(Found(PyObject_CallOneArg(key, place)), expected);
  }
  return true;
}

bool AnyProbeFails(py::handle probes) {
  // A probe may run Python code, during which another thread may change the list.
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(probes.ptr()); ++i) {
    const auto item = py::reinterpret_borrow<py::object>(PyList_GET_ITEM(probes.ptr(), i));
    if (PyList_Check(item.ptr()) ? AnyProbeFails(item) : ProbeFails(item)) return true;
  }
  return false;
}

}  // namespace wb::bridge
