#pragma once

#include "bridge/python.h"
#include "core/call.h"

namespace wb::bridge {

/// Describes `value` in `attribute`, which borrows it.
void ToAttribute(py::handle value, Attribute& attribute);

/// The values of a call's attributes, in the schema's order.
py::tuple AttributeValues(const Call& call);

}  // namespace wb::bridge
