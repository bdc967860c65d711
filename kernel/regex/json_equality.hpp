// The one thing that the masks know of JSON: which texts have the same value.
//
// `uniqueItems` compares values, not texts. Once `[1,"a"]` is used, so is `[ 1.0, "\u0061" ]`. All
// the spellings of one value are a regular language, so a used value is kept as an expression.
#pragma once

#include "regex/expressions.hpp"

namespace formcast {

inline constexpr std::string_view kJsonSpace = " \t\r\n";

// Matches the JSON texts whose value equals that of `text`, among those that write no exponent
// and repeat no key. If `text` is not JSON, it matches just `text`.
Id equal_json(Expressions& exprs, std::string_view text);

// How far a JSON text has got, as much as tells which white space makes no difference to its value.
enum class JsonPlace : uint8_t { Outside, InString, InEscape };

constexpr JsonPlace place_after(JsonPlace place, char byte) {
    if (place == JsonPlace::InEscape) return JsonPlace::InString;
    if (place == JsonPlace::InString && byte == '\\') return JsonPlace::InEscape;
    return (place == JsonPlace::InString) == (byte == '"') ? JsonPlace::Outside
                                                           : JsonPlace::InString;
}

constexpr bool is_padding(JsonPlace place, char byte) {
    return place == JsonPlace::Outside && kJsonSpace.find(byte) != kJsonSpace.npos;
}

}  // namespace formcast
