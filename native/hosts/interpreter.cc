#include "hosts/interpreter.h"

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>

namespace wb::hosts {
namespace {

template <class Function>
Function* Find(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (!address) throw Failure(WB_LOAD_FAILED, std::string("The process's Python has no ") + name);
  return reinterpret_cast<Function*>(address);
}

}  // namespace

/// Python's functions, looked up once its library is in the process.
struct Interpreter::Api {
#define WB_FIND(member, name) decltype(name)* member = Find<decltype(name)>(#name)
  WB_FIND(version, Py_GetVersion);
  WB_FIND(is_initialized, Py_IsInitialized);
  WB_FIND(init_config, PyConfig_InitPythonConfig);
  WB_FIND(set_string, PyConfig_SetBytesString);
  WB_FIND(clear_config, PyConfig_Clear);
  WB_FIND(initialize, Py_InitializeFromConfig);
  WB_FIND(is_failure, PyStatus_Exception);
  WB_FIND(finalize, Py_FinalizeEx);
  WB_FIND(save_thread, PyEval_SaveThread);
  WB_FIND(restore_thread, PyEval_RestoreThread);
  WB_FIND(take_gil, PyGILState_Ensure);
  WB_FIND(release_gil, PyGILState_Release);
  WB_FIND(import, PyImport_ImportModule);
  WB_FIND(sys, PySys_GetObject);
  WB_FIND(attribute, PyObject_GetAttrString);
  WB_FIND(call, PyObject_CallObject);
  WB_FIND(str, PyObject_Str);
  WB_FIND(from_path, PyUnicode_DecodeFSDefault);
  WB_FIND(from_text, PyUnicode_FromString);
  WB_FIND(to_text, PyUnicode_AsUTF8);
  WB_FIND(from_address, PyLong_FromVoidPtr);
  WB_FIND(to_long, PyLong_AsLong);
  WB_FIND(new_tuple, PyTuple_New);
  WB_FIND(set_item, PyTuple_SetItem);
  WB_FIND(get_item, PyTuple_GetItem);
  WB_FIND(contains, PySequence_Contains);
  WB_FIND(insert, PyList_Insert);
  WB_FIND(fetch_error, PyErr_Fetch);
  WB_FIND(clear_error, PyErr_Clear);
  WB_FIND(decref, Py_DecRef);
#undef WB_FIND

  struct Gil {
    const Api& api;
    PyGILState_STATE state = api.take_gil();
    ~Gil() { api.release_gil(state); }
  };

  using Object = std::unique_ptr<PyObject, void (*)(PyObject*)>;

  /// Owns a new reference, or throws the exception that is set in its place.
  Object Checked(PyObject* object, const char* doing) const {
    if (object) return {object, decref};
    PyObject *type, *value, *traceback;
    fetch_error(&type, &value, &traceback);
    const Object parts[] = {{type, decref}, {value, decref}, {traceback, decref}};
    const Object message{value ? str(value) : nullptr, decref};
    const char* text = message ? to_text(message.get()) : nullptr;
    clear_error();
    throw Failure(WB_LOAD_FAILED, std::string(doing) + " failed: " + (text ? text : "no message"));
  }
};

Interpreter::Interpreter(const Config& config) {
  if (!dlsym(RTLD_DEFAULT, "Py_IsInitialized")) {
    // A bare name would silently pick the system's Python.
    if (config.library.rfind('/', 0) != 0) {
      throw Failure(WB_WRONG_STATE,
                    "This process has no Python. Call set_config first, with the absolute paths "
                    "that `workbench config` prints.");
    }
    if (!dlopen(config.library.c_str(), RTLD_NOW | RTLD_GLOBAL))
      throw Failure(WB_LOAD_FAILED, dlerror());
  }
  static const Api api;
  api_ = &api;
  const std::string built_for =
      std::to_string(PY_MAJOR_VERSION) + "." + std::to_string(PY_MINOR_VERSION) + ".";
  if (std::string(api.version()).rfind(built_for, 0) != 0) {
    throw Failure(WB_LOAD_FAILED, "This library is for Python " + built_for +
                                      "x, but the process has " + api.version());
  }
  if (!api.is_initialized()) Start(config);
}

void Interpreter::Start(const Config& config) {
  if (config.executable.empty()) {
    throw Failure(WB_WRONG_STATE,
                  "Starting Python needs python_executable. Call set_config first.");
  }
  std::promise<std::string> started;
  std::future<std::string> problem = started.get_future();
  owner_ = std::thread([&api = *api_, &config, started = std::move(started),
                        finish = finish_.get_future()]() mutable {
    PyConfig python;
    api.init_config(&python);
    python.install_signal_handlers = python.parse_argv = python.configure_c_stdio = 0;
    // The link is not resolved: where it lies is what selects a virtual environment.
    PyStatus status = api.set_string(&python, &python.executable, config.executable.c_str());
    if (!api.is_failure(status)) status = api.initialize(&python);
    api.clear_config(&python);
    if (api.is_failure(status))
      return started.set_value(status.err_msg ? status.err_msg : "it exited");
    api.decref(api.import("threading"));  // Whichever thread imports it is taken for the main one.
    PyThreadState* thread = api.save_thread();
    started.set_value("");
    finish.wait();
    api.restore_thread(thread);
    api.finalize();
  });
  if (const std::string message = problem.get(); !message.empty()) {
    owner_.join();
    throw Failure(WB_LOAD_FAILED, "Python could not be started: " + message);
  }
}

void Interpreter::Connect(const std::string& package_path) {
  const Api& api = *api_;
  const Api::Gil gil{api};
  if (!package_path.empty()) {
    const Api::Object folder = api.Checked(api.from_path(package_path.c_str()), "Reading the path");
    if (api.contains(api.sys("path"), folder.get()) == 0)
      api.insert(api.sys("path"), 0, folder.get());
  }
  const Api::Object module =
      api.Checked(api.import("workbench.frontends.host"), "Importing workbench");
  if (!dispatch_)
    dispatch_ = api.Checked(api.attribute(module.get(), "dispatch"), "Connecting").release();
}

void Interpreter::Call(const char* step, std::initializer_list<const void*> arguments) const {
  const Api& api = *api_;
  const Api::Gil gil{api};
  const Api::Object packed = api.Checked(api.new_tuple(1 + arguments.size()), step);
  Py_ssize_t at = 0;
  api.set_item(packed.get(), at++, api.Checked(api.from_text(step), step).release());
  for (const void* argument : arguments) {
    api.set_item(packed.get(), at++,
                 api.Checked(api.from_address(const_cast<void*>(argument)), step).release());
  }
  const Api::Object result =
      api.Checked(api.call(static_cast<PyObject*>(dispatch_), packed.get()), step);
  if (const long status = api.to_long(api.get_item(result.get(), 0))) {
    throw Failure(static_cast<wb_status>(status), api.to_text(api.get_item(result.get(), 1)));
  }
}

bool Interpreter::running() const { return api_->is_initialized(); }

void Interpreter::Finish() {
  if (!owner_.joinable()) return;
  finish_.set_value();
  owner_.join();
}

}  // namespace wb::hosts
