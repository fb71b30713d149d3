#include "bridge/arrays.h"
#include "core/frame.h"
#include "core/plan.h"
#include "core/pool.h"
#include "module/bindings.h"

namespace wb::module {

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
  m.def("thread_count", ThreadCount);
  m.def("relabel_dlpack", bridge::RelabelDlpack);
}

}  // namespace wb::module
