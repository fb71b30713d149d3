#pragma once

#include "bridge/binder.h"
#include "core/revision.h"

namespace wb::bridge {

/// The revision whose callbacks run a Python Program (workbench.runtime.program).
///
/// It refers to the program weakly. Many share a revision, so the garbage collector could not be
/// shown a strong reference exactly once, and op -> kernel -> globals -> op would never be freed.
/// The strong reference is in each instance, which has one owner: its holder.
RevisionPtr MakeRevision(py::handle program);

/// Valid for as long as the program is, so while an instance of it is pinned.
const Binder& BinderOf(const Revision& revision);

}  // namespace wb::bridge
