#pragma once

// NumPy's C API is a table of pointers that one file defines (arrays.cc) and the others share.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL workbench_numpy_api
#ifndef WB_DEFINES_NUMPY_API
#define NO_IMPORT_ARRAY
#endif

#include "bridge/python.h"

// Python.h has to come first.
#include <numpy/arrayobject.h>

namespace wb::bridge {

inline PyArrayObject* AsArray(py::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

}  // namespace wb::bridge
