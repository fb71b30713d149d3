// The base class of ops, revisions and holders: the per-call entry. It is written on the C API,
// because a call through pybind11 alone would cost more than all of our checks.

#include "bridge/caller.h"
#include "bridge/program.h"
#include "core/holder.h"
#include "module/bindings.h"
#include "structmember.h"

namespace wb::module {
namespace {

using namespace bridge;

struct Callable {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  PyObject* target;   ///< The _native.Holder that calls go to, or null.
  Holder* holder;     ///< What `target` wraps.
  PyObject* backend;  ///< The name of the one that it runs, or null for the chosen one.
};

Callable& AsCallable(PyObject* self) { return *reinterpret_cast<Callable*>(self); }

// While a graph is traced on a thread, calls go to that thread's recorder. The count saves
// all other calls a look at thread-local storage.
int recorders = 0;
thread_local PyObject* recorder = nullptr;

py::object SwapRecorder(py::object next) {
  py::object before = recorder ? py::reinterpret_steal<py::object>(recorder) : py::none();
  recorders += !next.is_none() - !before.is_none();
  recorder = next.is_none() ? nullptr : next.release().ptr();
  return before;
}

[[gnu::cold]] py::object Record(PyObject* self, const Arguments& arguments) {
  const size_t keywords = arguments.keywords ? PyTuple_GET_SIZE(arguments.keywords) : 0;
  std::vector<PyObject*> values{self};
  values.insert(values.end(), arguments.values, arguments.values + arguments.positional + keywords);
  return Vectorcall(py::reinterpret_borrow<py::object>(recorder), values.data(),
                    1 + arguments.positional, arguments.keywords);
}

[[gnu::noinline]] py::object RunHosted(PyObject* self, Holder& holder, const Adapter& adapter,
                                       const Arguments& arguments) {
  const int backend = ResolveBackend(*adapter.revision(), AsCallable(self).backend);
  const py::handle instance = Object(adapter.state());
  py::object kernel = py::list(instance.attr("functions"))[backend];
  if (kernel.is_none()) kernel = CallMethod(instance, "bind", backend);
  py::object result =
      Vectorcall(kernel, arguments.values, arguments.positional, arguments.keywords);
  holder.CountCall();
  return result;
}

/// If asked, it also gives the instance that ran.
template <bool kWithInstance>
py::object Run(PyObject* self, const Arguments& arguments) {
  if (!kWithInstance && recorders && recorder) return Record(self, arguments);
  auto target = py::reinterpret_borrow<py::object>(AsCallable(self).target);
  Holder* holder = AsCallable(self).holder;
  if (!holder || holder->closed() || holder->entry().pending) {
    target = CallMethod(self, "_route");
    holder = target.cast<Holder*>();
  }
  const Holder::Use use = holder->Acquire();
  if (!kWithInstance && use->revision()->hosted) return RunHosted(self, *holder, *use, arguments);
  const Binder& binder = BinderOf(*use->revision());
  Call call;
  Ports<Tensor> outputs;
  binder.Bind(arguments, call);
  call.backend = ResolveBackend(*use->revision(), AsCallable(self).backend);
  PythonCaller caller;
  use->Execute(call, outputs, caller);
  caller.Resume();
  holder->CountCall();
  if (kWithInstance) return py::make_tuple(binder.Pack(outputs), Object(use->state()));
  return binder.Pack(outputs);
}

/// Runs `function`, turning what it throws into a Python exception and `failure`.
template <class Result, class Function>
Result Guarded(Result failure, Function function) {
  try {
    return function();
  } catch (const std::exception&) {
    RaiseCurrent();
  }
  return failure;
}

template <bool kWithInstance>
PyObject* Enter(PyObject* self, PyObject* const* values, size_t count, PyObject* keywords) {
  const Arguments arguments{values, static_cast<size_t>(PyVectorcall_NARGS(count)), keywords};
  return Guarded<PyObject*>(nullptr,
                            [&] { return Run<kWithInstance>(self, arguments).release().ptr(); });
}

PyObject* New(PyTypeObject* type, PyObject*, PyObject*) {
  // Before Python 3.12, a class statement does not inherit this flag.
  if (type->tp_call == PyVectorcall_Call) type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
  PyObject* self = type->tp_alloc(type, 0);
  if (self) AsCallable(self).vectorcall = Enter<false>;
  return self;
}

int Traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(AsCallable(self).target);
  return 0;
}

int Clear(PyObject* self) {
  AsCallable(self).holder = nullptr;
  Py_CLEAR(AsCallable(self).target);
  return 0;
}

void Dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Clear(self);
  Py_CLEAR(AsCallable(self).backend);
  Py_TYPE(self)->tp_free(self);
}

PyObject* GetTarget(PyObject* self, void*) {
  return Py_NewRef(AsCallable(self).target ? AsCallable(self).target : Py_None);
}

int SetTarget(PyObject* self, PyObject* target, void*) {
  if (!target || target == Py_None) return Clear(self);
  return Guarded(-1, [&] {
    AsCallable(self).holder = py::handle(target).cast<Holder*>();
    Py_XSETREF(AsCallable(self).target, Py_NewRef(target));
    return 0;
  });
}

}  // namespace

void BindCallable(py::module_& m) {
  static PyGetSetDef properties[] = {{"_target", GetTarget, SetTarget, nullptr, nullptr}, {}};
  static PyMemberDef members[] = {{"_backend", T_OBJECT, offsetof(Callable, backend), 0, nullptr},
                                  {}};
  static PyMethodDef methods[] = {
      {"_call_with_instance", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Enter<true>)),
       METH_FASTCALL | METH_KEYWORDS, nullptr},
      {}};
  static PyTypeObject type{};
  Py_SET_REFCNT(&type, 1);
  type.tp_name = "workbench._native.Callable";
  type.tp_basicsize = sizeof(Callable);
  type.tp_flags =
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL;
  type.tp_vectorcall_offset = offsetof(Callable, vectorcall);
  type.tp_call = PyVectorcall_Call;
  type.tp_new = New;
  type.tp_traverse = Traverse;
  type.tp_clear = Clear;
  type.tp_dealloc = Dealloc;
  type.tp_getset = properties;
  type.tp_members = members;
  type.tp_methods = methods;
  if (PyType_Ready(&type) < 0) throw py::error_already_set();
  m.def("is_recording", [] { return recorder != nullptr; });
  m.def("swap_recorder", SwapRecorder);
  m.attr("Callable") = py::handle(reinterpret_cast<PyObject*>(&type));
}

}  // namespace wb::module
