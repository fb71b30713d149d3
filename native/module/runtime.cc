#include <sys/stat.h>

#include <csignal>
#include <cstring>

#include "bridge/arrays.h"
#include "bridge/probes.h"
#include "core/float_modes.h"
#include "core/frame.h"
#include "core/guard.h"
#include "core/plan.h"
#include "core/pool.h"
#include "module/bindings.h"

namespace wb::module {
namespace {

/// Whether Ctrl-C raises KeyboardInterrupt on that thread. A program may handle it in its own way.
bool IsInterrupted(pthread_t thread) try {
  const bridge::Gil gil;
  const py::module_ signal = py::module_::import("signal");
  const py::object main = py::module_::import("threading").attr("main_thread")();
  return main.attr("ident").cast<uintptr_t>() == (uintptr_t)thread &&
         signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"));
} catch (const std::exception&) {
  return false;
}

/// An audit hook in Python would slow down much else that is audited, such as `id`.
int OnAudit(const char* event, PyObject* arguments, void* listener) {
  if (std::strcmp(event, "open") != 0 || !Py_IsInitialized()) return 0;
  PyObject* result = PyObject_Call(static_cast<PyObject*>(listener), arguments, nullptr);
  Py_XDECREF(result);
  return result ? 0 : -1;
}

/// Each path ends in a zero. For each: the time of its last change, its inode and its size, or else
/// an error's number. Every cell asks, and `os.stat` takes several times as long.
py::bytes FileStatuses(const py::bytes& joined) {
  const std::string_view paths = joined;
  std::vector<int64_t> words;
  std::optional<py::gil_scoped_release> released(std::in_place);
  for (size_t at = 0; at < paths.size(); at = paths.find('\0', at) + 1) {
    struct stat status;
    if (stat(&paths[at], &status) != 0) {
      words.insert(words.end(), {0, 0, errno});
      continue;
    }
#ifdef __APPLE__
    const timespec changed = status.st_ctimespec;
#else
    const timespec changed = status.st_ctim;
#endif
    words.insert(words.end(), {changed.tv_sec * 1'000'000'000 + changed.tv_nsec,
                               static_cast<int64_t>(status.st_ino), status.st_size});
  }
  released.reset();
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)};
}

}  // namespace

void BindRuntime(py::module_& m) {
  bridge::ImportNumpy();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const Error& error) {
      bridge::Raise(error);
    }
  });
  py::module_::import("atexit").attr("register")(py::cpp_function(bridge::CloseGate));
  m.def("inside_op", Frame::InsideAny);
  m.def("living_objects", [] {
    return std::map<std::string, int64_t>{
        {"adapters", Adapter::Living()}, {"entries", Entry::Living()},
        {"holders", Holder::Living()},   {"leases", Lease::Living()},
        {"plans", Plan::Living()},       {"revisions", Revision::Living()}};
  });
  Guard::interrupts = IsInterrupted;
  m.def("rearm_signals", Guard::Rearm);
  m.def(
      "stop_kernels", [](uintptr_t thread) { Guard::Stop((pthread_t)thread); },
      py::call_guard<py::gil_scoped_release>());
  m.def("on_open", [](py::object listener) {
    if (PySys_AddAuditHook(OnAudit, listener.release().ptr()) < 0) throw py::error_already_set();
  });
  m.def("file_statuses", FileStatuses);
  m.def("keeping_float_modes", [](const py::function& function) {
    const FloatModes modes;
    return function();
  });
  m.def("probe_fails", [](const py::tuple& probe) { return bridge::ProbeFails(probe); });
  m.def("any_probe_fails", [](const py::list& probes) { return bridge::AnyProbeFails(probes); });
  m.def("thread_count", ThreadCount);
  m.def("relabel_dlpack", bridge::RelabelDlpack);
}

}  // namespace wb::module
