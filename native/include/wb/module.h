#pragma once

// Makes a Python extension of a kernel: WB_MODULE(name, kernel<float>, kernel<double>).
// Its function `run` takes contiguous arrays and plain values, and calls the first kernel that
// fits.

#include <Python.h>

#include <cstring>
#include <deque>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "wb/kernel.h"

namespace wb::detail {

/// A call's arguments, as slots. It holds their buffers.
class Arguments {
 public:
  ~Arguments() {
    for (Py_buffer& each : buffers_) PyBuffer_Release(&each);
  }

  /// False if a Python error has been set.
  bool Add(PyObject* value) {
    if (value == Py_None) return Put({kNone});
    if (PyFloat_Check(value)) return Put({kFloat, Bits<uint64_t>(PyFloat_AsDouble(value))});
    if (PyLong_Check(value)) return Put({kInt, uint64_t(PyLong_AsLongLong(value))});
    if (PyUnicode_Check(value)) return AddText(value);
    if (PyList_Check(value) || PyTuple_Check(value)) {
      bool is_good = Put({kList, uint64_t(PySequence_Fast_GET_SIZE(value))});
      for (Py_ssize_t i = 0; is_good && i < PySequence_Fast_GET_SIZE(value); ++i) {
        is_good = Add(PySequence_Fast_GET_ITEM(value, i));
      }
      return is_good;
    }
    // NumPy's scalars have buffers too, but unlike its arrays they cannot be assigned to.
    if (PyObject_HasAttrString(value, "__setitem__")) return AddArray(value);
    PyObject* plain = PyObject_HasAttrString(value, "item")
                          ? PyObject_CallMethod(value, "item", nullptr)
                          : PyObject_GetAttrString(value, "name");  // That of a dtype.
    const bool is_good = plain && Add(plain);
    Py_XDECREF(plain);
    return is_good;
  }

  std::vector<uint64_t> slots;

 private:
  bool Put(std::initializer_list<uint64_t> values) {
    slots.insert(slots.end(), values);
    return !PyErr_Occurred();
  }

  bool AddText(PyObject* value) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(value, &size);
    if (!Put({kText, uint64_t(size)})) return false;
    slots.resize(slots.size() + size / 8 + 1);
    std::memcpy(&slots.back() - size / 8, text, size);
    return true;
  }

  bool AddArray(PyObject* value) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) return false;
    buffers_.push_back(view);
    const char letter = view.format[std::strspn(view.format, "@=<")];
    const uint64_t kind = letter == '?'                  ? 'b'
                          : letter == 'Z'                ? 'c'
                          : std::strchr("efd", letter)   ? 'f'
                          : std::strchr("bhilq", letter) ? 'i'
                          : std::strchr("BHILQ", letter) ? 'u'
                                                         : 0;
    const uint64_t size = view.itemsize;
    Put({kArray, size << 8 | kind, view.len / size, uint64_t(view.ndim)});
    slots.insert(slots.end(), view.shape, view.shape + view.ndim);
    return Put({reinterpret_cast<uintptr_t>(view.buf)});
  }

  std::deque<Py_buffer> buffers_;
};

/// False if the arguments do not fit. Otherwise `error` is set if the kernel has failed.
template <class Result, class... Parameters>
bool RunIfItFits(Result (*kernel)(Parameters...), const uint64_t* slots, std::string& error) {
  const char* names[sizeof...(Parameters) + 1] = {(void(sizeof(Parameters)), "")..., ""};
  try {
    Reader reader{slots, {0, 1}, names};
    (ReadParameter<std::decay_t<Parameters>>(reader), ...);
  } catch (const Mismatch&) {
    return false;
  }
  int count = 1;
#ifdef _OPENMP
  if ((std::is_same_v<std::decay_t<Parameters>, Block> || ...)) count = 4 * omp_get_num_procs();
#pragma omp parallel for schedule(dynamic) if (count > 1)
#endif
  for (int block = 0; block < count; ++block) {
    std::string problem;
    try {
      const int status = Run(kernel, names, slots, block, count);
      if (status) problem = "the kernel returned the status " + std::to_string(status);
    } catch (const std::exception& thrown) {
      problem = std::string("the kernel threw: ") + thrown.what();
    } catch (...) {
      problem = "the kernel threw an exception";
    }
    if (problem.empty()) continue;
#ifdef _OPENMP
#pragma omp critical
#endif
    error = problem;
  }
  return true;
}

template <class... Kernels>
PyObject* Dispatch(PyObject* const* args, Py_ssize_t count, const char* names, Kernels... kernels) {
  Arguments arguments;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!arguments.Add(args[i])) return nullptr;
  }
  arguments.slots.push_back(UINT64_MAX);  // No tag, so a kernel with more parameters does not fit.
  std::string error;
  PyThreadState* const thread = PyEval_SaveThread();
  const bool fits = (RunIfItFits(kernels, arguments.slots.data(), error) || ...);
  PyEval_RestoreThread(thread);
  if (!fits) return PyErr_Format(PyExc_TypeError, "the arguments' types fit none of %s", names);
  if (!error.empty()) return PyErr_Format(PyExc_RuntimeError, "%s", error.c_str());
  Py_RETURN_NONE;
}

}  // namespace wb::detail

#define WB_MODULE(name, ...)                                                         \
  static PyObject* wb_run(PyObject*, PyObject* const* args, Py_ssize_t count) {      \
    return wb::detail::Dispatch(args, count, #__VA_ARGS__, __VA_ARGS__);             \
  }                                                                                  \
  PyMODINIT_FUNC PyInit_##name() {                                                   \
    static PyMethodDef methods[] = {                                                 \
        {"run", (PyCFunction)(void (*)())wb_run, METH_FASTCALL, nullptr}, {}};       \
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, #name, nullptr, 0, methods}; \
    return PyModuleDef_Init(&module);                                                \
  }
