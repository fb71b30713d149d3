#pragma once

#include <pybind11/pybind11.h>

#include <memory>

#include "core/error.h"
#include "core/ref.h"

namespace wb::bridge {

namespace py = pybind11;

/// The Ref::Release of Python objects. Without the GIL, it queues the release.
void Release(void* object) noexcept;

/// Needs the GIL.
void ReleaseQueued();

inline Ref Own(py::object object) { return Ref::Own(object.release().ptr(), Release); }
inline Ref Borrow(py::handle object) { return Ref::Borrow(object.ptr(), Release); }

/// Null unless it refers to a Python object.
inline py::handle Object(const Ref& ref) { return static_cast<PyObject*>(ref.As(Release)); }

/// Holds the GIL for a scope, on any thread. Throws once the interpreter is exiting.
class Gil {
 public:
  Gil();
  ~Gil();
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  bool taken_;
  PyGILState_STATE state_{};
};

/// A Python exception on its way through the core.
class PythonError : public Error {
 public:
  /// Takes over the exception that is set.
  [[noreturn, gnu::cold]] static void Throw();

  py::handle value() const { return Object(*value_); }

 private:
  explicit PythonError(py::object value);
  std::shared_ptr<const Ref> value_;
};

/// Owns a new reference from the C API, or throws the exception that is set in its place.
inline py::object Checked(PyObject* result) {
  if (!result) PythonError::Throw();
  return py::reinterpret_steal<py::object>(result);
}

inline py::object Vectorcall(py::handle callable, PyObject* const* args, size_t count,
                             PyObject* keywords = nullptr) {
  return Checked(PyObject_Vectorcall(callable.ptr(), args, count, keywords));
}

/// For everything but the plain call, which it is kept out of the way of.
template <class... Args>
[[gnu::cold, gnu::noinline]] py::object CallMethod(py::handle self, const char* name,
                                                   Args&&... args) {
  const py::tuple packed = py::make_tuple(std::forward<Args>(args)...);
  const py::object interned = Checked(PyUnicode_InternFromString(name));
  const py::object method = Checked(PyObject_GetAttr(self.ptr(), interned.ptr()));
  return Vectorcall(method, PySequence_Fast_ITEMS(packed.ptr()), sizeof...(Args));
}

/// Sets the Python exception that stands for `error`.
void Raise(const Error& error);

/// The same for any std::exception, while it is being handled.
[[gnu::cold]] void RaiseCurrent();

/// Lets other threads run for a moment, and throws on Ctrl-C.
void Pause();

/// From now on, threads that do not hold the GIL neither take it nor release references.
void CloseGate();

}  // namespace wb::bridge
