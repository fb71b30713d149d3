#pragma once

#include "bridge/python.h"

namespace wb::bridge {

/// Whether a workbench.code.probes.Probe no longer finds what it expects.
bool ProbeFails(py::handle probe);

/// Whether any does, in a list of probes or of such lists.
bool AnyProbeFails(py::handle probes);

}  // namespace wb::bridge
