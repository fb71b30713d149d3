#include "module/bindings.h"

PYBIND11_MODULE(_native, m) {
  using namespace wb::module;
  BindRuntime(m);
  BindRevision(m);
  BindRegistry(m);
  BindHolder(m);
  BindBuffer(m);
  BindExtent(m);
  BindExecutor(m);
  BindPlan(m);
  BindSite(m);
  BindCallable(m);
}
