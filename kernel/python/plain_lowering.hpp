// Lowers the plain subschemas of a JSON Schema to `formcast.ir.nodes`.
#pragma once

#include <nanobind/nanobind.h>

namespace formcast {

void bind_plain_lowering(nanobind::module_& module);

}  // namespace formcast
