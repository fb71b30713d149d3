#pragma once

#include "bridge/python.h"
#include "core/tensor.h"

namespace wb::bridge {

/// The views that one run of a kernel is given.
///
/// Making and freeing a NumPy array costs more than all of a call's checks. So a view that the
/// kernel did not keep or change is detached from its memory, and pointed at another input later.
class LentViews {
 public:
  LentViews() {}
  LentViews(const LentViews&) = delete;
  LentViews& operator=(const LentViews&) = delete;
  ~LentViews();

  /// Valid for the life of this object, or for as long as the kernel keeps it.
  PyObject* Lend(const Tensor& tensor, bool writable);

 private:
  SmallVector<PyObject*, 8> views_;
};

}  // namespace wb::bridge
