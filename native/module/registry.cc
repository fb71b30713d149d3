#include "core/registry.h"

#include "module/bindings.h"

namespace wb::module {
namespace {

void Apply(Registry& registry, const std::vector<RevisionHandle>& add,
           const std::vector<RevisionHandle>& replace,
           const std::map<std::string, std::string>& remove, bool force) {
  Registry::Edit edit{{}, {}, remove, force};
  for (const RevisionHandle& handle : add) edit.add.push_back(handle.revision);
  for (const RevisionHandle& handle : replace) edit.replace.push_back(handle.revision);
  registry.Apply(edit);
}

}  // namespace

void BindRegistry(py::module_& m) {
  py::class_<Entry, std::shared_ptr<Entry>>(m, "Entry")
      .def_property(
          "pending", [](const Entry& entry) { return entry.pending.load(); },
          [](Entry& entry, bool pending) { entry.pending = pending; })
      .def("require_registered", [](const Entry& entry) { entry.Current(Lock()); });
  py::class_<Registry>(m, "Registry")
      .def(py::init<>())
      .def("entry", py::overload_cast<const std::string&>(&Registry::EntryFor))
      .def("apply", Apply, py::arg("add"), py::arg("replace"), py::arg("remove"), py::arg("force"))
      .def("clear", &Registry::Clear)
      .def("names", &Registry::Names)
      .def("users", &Registry::Users);
}

}  // namespace wb::module
