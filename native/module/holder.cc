#include "core/holder.h"

#include "bridge/arrays.h"
#include "bridge/attributes.h"
#include "bridge/program.h"
#include "module/bindings.h"

namespace wb::module {
namespace {

using namespace bridge;

// Only threads with the GIL change a holder that Python owns, so the collector's passes agree.
int VisitHolder(const Holder& holder, visitproc visit, void* arg) {
  Py_VISIT(Object(holder.arguments()).ptr());
  if (const auto adapter = holder.Peek()) Py_VISIT(Object(adapter->state()).ptr());
  return 0;
}

std::unique_ptr<Holder> Open(std::shared_ptr<Entry> entry, std::string id, py::object arguments,
                             const RevisionHandle* pinned) {
  return std::make_unique<Holder>(std::move(entry), std::move(id), Own(std::move(arguments)),
                                  pinned ? pinned->revision : nullptr);
}

py::object InstanceOf(const Adapter* adapter) {
  return adapter ? py::reinterpret_borrow<py::object>(Object(adapter->state())) : py::none();
}

py::tuple Record(Holder& holder, const py::tuple& args, const py::dict& kwargs) {
  const Holder::Use use = holder.Acquire();
  use->revision()->Require(kBackward);
  const Binder& binder = BinderOf(*use->revision());
  Call call;
  Ports<Tensor> outputs;
  BindCall(binder, args, kwargs, call);
  use->Execute(call, outputs);
  ++holder.calls;
  return py::make_tuple(binder.Pack(outputs), Object(use->state()), Owners(call.inputs),
                        AttributeValues(call), Owners(outputs));
}

}  // namespace

void BindHolder(py::module_& m) {
  py::class_<Holder>(m, "Holder", Traversed<Holder, VisitHolder>())
      .def(py::init(&Open))
      .def_property_readonly("id", &Holder::id)
      .def_property_readonly("closed", &Holder::closed)
      .def_property_readonly("pinned", &Holder::pinned)
      .def_readonly("calls", &Holder::calls)
      .def("follow", [](Holder& holder) { return InstanceOf(holder.Acquire().operator->()); })
      .def("peek", [](const Holder& holder) { return InstanceOf(holder.Peek().get()); })
      .def("record", Record)
      .def("acquire",
           [](Holder& holder, Registry& registry, const RevisionHandle& current) {
             holder.Keep(registry.Acquire(current.revision->descriptor, holder.id()));
           })
      .def("pin", &Holder::Pin)
      .def("unpin", &Holder::Unpin)
      .def("close", &Holder::Close);
}

}  // namespace wb::module
