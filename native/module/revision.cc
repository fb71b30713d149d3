#include "bridge/arrays.h"
#include "bridge/attributes.h"
#include "bridge/program.h"
#include "core/adapter.h"
#include "module/bindings.h"

namespace wb::module {
namespace {

using namespace bridge;

int VisitBinder(const Binder& binder, visitproc visit, void* arg) {
  Py_VISIT(binder.owner().ptr());
  return 0;
}

py::tuple Bind(const Binder& binder, const py::tuple& args, const py::dict& kwargs) {
  Call call;
  BindCall(binder, args, kwargs, call);
  return py::make_tuple(Owners(call.inputs), AttributeValues(call));
}

py::list Backward(const RevisionHandle& self, py::handle instance, py::handle inputs,
                  const py::tuple& attributes, py::handle outputs, py::handle gradients) {
  Call call;
  call.inputs = ToTensors(inputs);
  for (const py::handle value : attributes) ToAttribute(value, call.attributes.emplace_back());
  const Adapter adapter(self.revision, Borrow(instance));
  return Owners(adapter.Backward(call, ToTensors(outputs), ToTensors(gradients)));
}

}  // namespace

void BindCall(const Binder& binder, const py::tuple& args, const py::dict& kwargs, Call& call) {
  std::vector<PyObject*> values;
  for (const py::handle value : args) values.push_back(value.ptr());
  for (const auto& [name, value] : kwargs) values.push_back(value.ptr());
  const py::tuple names(kwargs);
  binder.Bind({values.data(), args.size(), names.ptr()}, call);
}

void BindRevision(py::module_& m) {
  py::class_<Binder>(m, "Binder", Traversed<Binder, VisitBinder>())
      .def(py::init<py::object>())
      .def("bind", Bind);
  py::class_<RevisionHandle>(m, "Revision")
      .def(py::init([](py::handle program) { return RevisionHandle{MakeRevision(program)}; }))
      .def("choose",
           [](const RevisionHandle& self, const std::string& backend) {
             self.revision->chosen = self.revision->FindBackend(backend);
           })
      .def("watch",
           [](const RevisionHandle& self, bool on) {
             const Revision& revision = *self.revision;
             revision.watched = on || revision.instances_epoch || revision.shapes_epoch;
           })
      .def("listen", [](const RevisionHandle& self, bool on) { self.revision->listened = on; })
      .def("outdate_instances",
           [](const RevisionHandle& self) { ++self.revision->instances_epoch; })
      .def("outdate_shapes",
           [](const RevisionHandle& self) {
             self.revision->inferred.Clear();
             ++self.revision->shapes_epoch;
           })
      .def("backward", Backward);
}

}  // namespace wb::module
