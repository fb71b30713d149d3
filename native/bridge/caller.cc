#include "bridge/caller.h"

#include "bridge/arrays.h"
#include "bridge/numpy_api.h"
#include "core/sync.h"

namespace wb::bridge {

// Signals can be seen only with the GIL, so native work takes it this seldom.
constexpr int64_t kPollMilliseconds = 50;

void PythonCaller::Suspend() {
  if (suspended_) return;
  suspended_ = PyEval_SaveThread();
  next_poll_ = 0;
}

void PythonCaller::TakeGil() {
  PyEval_RestoreThread(std::exchange(suspended_, nullptr));
  ReleaseQueued();
}

void PythonCaller::Poll() {
  const bool was_suspended = suspended_;
  if (was_suspended) {
    const int64_t now = CoarseMilliseconds();
    if (!next_poll_) next_poll_ = now + kPollMilliseconds;
    if (now < next_poll_) return;
  }
  Resume();
  if (PyErr_CheckSignals() < 0) PythonError::Throw();
  if (was_suspended) Suspend();
}

void PythonCaller::Share(Tensor& tensor) {
  if (!Object(tensor.owner)) GiveToPython(tensor);
}

Tensor PythonCaller::Retain(Tensor& tensor) {
  Share(tensor);
  Tensor retained = tensor.Borrowed();
  retained.owner = Own(py::reinterpret_borrow<py::object>(Object(tensor.owner)));
  return retained;
}

Tensor PythonCaller::Gather(const Tensor& tensor) {
  const Gil gil;
  PyArrayObject* array = AsArray(Object(tensor.owner));
  return OwningTensor(Checked(PyArray_NewCopy(array, NPY_CORDER)));
}

void PythonCaller::Scatter(const Tensor& copy, const Tensor& original) {
  const Gil gil;
  Tensor source = copy.Borrowed();
  Share(source);
  PyArrayObject *from = AsArray(Object(source.owner)), *to = AsArray(Object(original.owner));
  if (PyArray_CopyInto(to, from) < 0) PythonError::Throw();
}

}  // namespace wb::bridge
