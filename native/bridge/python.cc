#include "bridge/python.h"

#include <pybind11/stl.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "core/sync.h"

namespace wb::bridge {
namespace {

std::atomic<bool> gate_closed{false};
std::atomic<bool> any_queued{false};
auto& queued_releases = *new std::vector<PyObject*>;

bool HoldsGil() {
  // PyGILState_Check answers yes whenever it cannot tell, as after finalization.
#if PY_VERSION_HEX >= 0x030D0000
  return PyThreadState_GetUnchecked() != nullptr;
#else
  const PyThreadState* current = _PyThreadState_UncheckedGet();
  return current && current == PyGILState_GetThisThreadState();
#endif
}

std::string Describe(py::handle exception) {
  std::string text = Py_TYPE(exception.ptr())->tp_name;
  const auto message = py::reinterpret_steal<py::object>(PyObject_Str(exception.ptr()));
  const char* utf8 = message ? PyUnicode_AsUTF8(message.ptr()) : nullptr;
  if (utf8 && *utf8) (text += ": ") += utf8;
  PyErr_Clear();
  return text;
}

py::object ExceptionType(Fault fault) {
  const auto ours = [](const char* name) {
    return py::module_::import("workbench.errors").attr(name).cast<py::object>();
  };
  switch (fault) {
    case Fault::kDefinition: return ours("DefinitionError");
    case Fault::kCall: return ours("CallError");
    case Fault::kContract: return ours("ContractError");
    case Fault::kUnsupported: return ours("UnsupportedError");
    case Fault::kInUse: return ours("InUseError");
    case Fault::kStale: return ours("StaleError");
    case Fault::kRecursion: return py::reinterpret_borrow<py::object>(PyExc_RecursionError);
    case Fault::kInterrupt: return py::reinterpret_borrow<py::object>(PyExc_KeyboardInterrupt);
    case Fault::kCrash: return ours("CrashError");
    case Fault::kKernel: break;
  }
  return ours("KernelError");
}

}  // namespace

void ReleaseQueued() {
  if (!any_queued.load(std::memory_order_relaxed)) return;
  std::vector<PyObject*> objects;
  {
    const Lock lock;
    objects.swap(queued_releases);
    any_queued = false;
  }
  for (PyObject* object : objects) Py_DECREF(object);
}

void Release(void* pointer) noexcept {
  auto* object = static_cast<PyObject*>(pointer);
  if (HoldsGil()) return Py_DECREF(object);
  if (gate_closed) return;
  {
    const Lock lock;
    queued_releases.push_back(object);
    any_queued = true;
    if (queued_releases.size() > 1) return;
  }
  Py_AddPendingCall([](void*) { return ReleaseQueued(), 0; }, nullptr);
}

Gil::Gil() : taken_(!HoldsGil()) {
  if (!taken_) return;
  if (gate_closed) throw Error(Fault::kStale, "Python is exiting, so ops can no longer run.");
  state_ = PyGILState_Ensure();
  ReleaseQueued();
}

Gil::~Gil() {
  if (taken_) PyGILState_Release(state_);
}

PythonError::PythonError(py::object value)
    : Error(PyErr_GivenExceptionMatches(value.ptr(), PyExc_Exception) ? Fault::kKernel
                                                                      : Fault::kInterrupt,
            Describe(value)),
      value_(std::make_shared<Ref>(Own(std::move(value)))) {}

void PythonError::Throw() {
  py::object type, value, traceback;
  PyErr_Fetch(&type.ptr(), &value.ptr(), &traceback.ptr());
  PyErr_NormalizeException(&type.ptr(), &value.ptr(), &traceback.ptr());
  if (traceback) PyException_SetTraceback(value.ptr(), traceback.ptr());
  throw PythonError(std::move(value));
}

void Raise(const Error& error) {
  if (const auto* python = dynamic_cast<const PythonError*>(&error)) {
    const py::handle value = python->value();
    PyErr_Restore(Py_NewRef(Py_TYPE(value.ptr())), value.inc_ref().ptr(),
                  PyException_GetTraceback(value.ptr()));
    return;
  }
  try {
    const py::object type = ExceptionType(error.fault());
    if (error.shapes().empty()) return PyErr_SetString(type.ptr(), error.what());
    const py::object exception = type(error.what());
    exception.attr("_shapes") = error.shapes();
    PyErr_SetObject(type.ptr(), exception.ptr());
  } catch (py::error_already_set& failure) {
    failure.restore();
  }
}

void RaiseCurrent() {
  try {
    throw;
  } catch (const Error& error) {
    Raise(error);
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void Pause() {
  constexpr std::chrono::microseconds kMoment{100};
  if (!HoldsGil()) return std::this_thread::sleep_for(kMoment);
  PyThreadState* thread = PyEval_SaveThread();
  std::this_thread::sleep_for(kMoment);
  PyEval_RestoreThread(thread);
  if (PyErr_CheckSignals() < 0) PythonError::Throw();
}

void CloseGate() {
  gate_closed = true;
  ReleaseQueued();
}

}  // namespace wb::bridge
