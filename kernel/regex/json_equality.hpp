// The one thing that the kernel knows of JSON: which texts have the same value.
#pragma once

#include "regex/expressions.hpp"

namespace formcast {

// Matches the JSON texts whose value equals that of `text`, among those that write no exponent
// and repeat no key. If `text` is not JSON, it matches just `text`.
Id equal_json(Expressions& exprs, std::string_view text);

}  // namespace formcast
