// Sees that a program matches some text, without the cost of loading it.
#pragma once

#include "grammar/program.hpp"

namespace formcast {

// True only if it surely does. Looks at no more than the parts that a text must have.
bool plainly_matches(const Program& program);

}  // namespace formcast
