// A quick non-emptiness check: sees that a program matches some text, without loading it.
//
// A compiler asks of each schema whether anything satisfies it. An object of two required strings
// plainly does, whatever its optional members are. An intersection may or may not, and gets no
// answer.
#pragma once

#include "grammar/program.hpp"

namespace formcast {

// True only if it surely does. Looks at no more than the parts that a text must have.
bool plainly_matches(const Program& program);

}  // namespace formcast
