// Copies a graph of `formcast.ir.nodes` into a Program, checking all of it.
#pragma once

#include <nanobind/nanobind.h>

#include "grammar/program.hpp"

namespace formcast {

// A Program as Python holds it.
struct PyProgram {
    ProgramPtr program;
};

ProgramPtr read_program(nanobind::handle root, size_t max_nodes);

}  // namespace formcast
