// The closure of a continuation: the terminals that it can start with. This is Earley's prediction
// and completion, at one place in the text.
//
// All the callers of a node are merged before it is entered, which keeps ambiguity polynomial. With
//
//   s = a "x" | a "y"      a = "1"
//
// `a` is entered once, and the one item is "1", then any of {"x", "y"}. Nodes are entered from the
// highest rank down (rules.hpp), so by a node's turn every caller is known. A left-recursive cycle
// returns to an interned list of its callers, as an Earley item returns to its origin.
//
// Entering a node only ever yields items that read something; whoever calls a nullable node also
// goes on past it. So nothing returns at the place where it was entered, and all returns can be
// made before the first node is entered.
#pragma once

#include "parser/parser.hpp"

namespace formcast {

// The state in which all that is left is `frame`.
Id closure_of(Parser& parser, const Rules& rules, Fuel& fuel, Id frame);

}  // namespace formcast
