// Character classes: a 128-bit summary of the characters in some texts.
//
// Each trie node has one for all the tokens below it, and a terminal's state has one for the
// characters that keep it alive. If {i, n, g} is within [a-z], then `i`, `in` and `ing` all match,
// and two instructions have saved a walk.
#pragma once

#include <optional>

#include "util/byte_set.hpp"

namespace formcast {

// The length of the UTF-8 character that a byte starts, and the bounds on its second byte.
struct Lead {
    unsigned length, low, high;
    bool operator==(const Lead&) const = default;
};

constexpr std::optional<Lead> utf8_lead(unsigned byte) {
    if (byte < 0xC2 || byte > 0xF4) return std::nullopt;
    Lead lead{byte >= 0xF0 ? 4u : byte >= 0xE0 ? 3u : 2u, 0x80, 0xBF};
    if (byte == 0xE0) lead.low = 0xA0;
    if (byte == 0xF0) lead.low = 0x90;
    if (byte == 0xED) lead.high = 0x9F;
    if (byte == 0xF4) lead.high = 0x8F;
    return lead;
}

// A bit for each common ASCII character. The bits of the rare control characters stand instead
// for groups of longer characters, by their first byte, and for everything else.
struct CharClasses {
    static constexpr unsigned kOther = 0;

    // The class of a character that starts with `byte`.
    static constexpr unsigned of(unsigned byte) {
        if (byte < 0x80)
            return byte >= ' ' || byte == '\t' || byte == '\n' || byte == '\r' ? byte : kOther;
        // The groups part the scripts from the spaces and separators that `.` and `\S` leave out.
        unsigned char_class = '\r';
        for (unsigned first :
             {0xC2, 0xC3, 0xC4, 0xD0, 0xD2, 0xE0, 0xE1, 0xE2, 0xE3, 0xE4, 0xEA, 0xEE, 0xF0}) {
            char_class += byte >= first;
        }
        return utf8_lead(byte) ? char_class : kOther;
    }

    // The classes of the ASCII characters in `bytes`.
    static constexpr CharClasses of_ascii(const ByteSet& bytes) {
        constexpr uint64_t kCommon = ~uint64_t{0} << ' ' | 1 << '\t' | 1 << '\n' | 1 << '\r';
        return {bytes.words[0] & kCommon, bytes.words[1]};
    }

    // The classes that hold a character whose first byte is in `bytes`.
    static CharClasses starting_with(const ByteSet& bytes) {
        CharClasses classes;
        bytes.each([&](uint8_t byte) { classes.add(of(byte)); });
        return classes;
    }

    uint64_t low = 0, high = 0;

    void add(unsigned char_class) {
        (char_class < 64 ? low : high) |= uint64_t{1} << (char_class & 63);
    }
    void remove(unsigned char_class) {
        (char_class < 64 ? low : high) &= ~(uint64_t{1} << (char_class & 63));
    }
    bool has(unsigned char_class) const {
        return (char_class < 64 ? low : high) >> (char_class & 63) & 1;
    }
    bool may_hold(unsigned byte) const { return byte >= 0x80 || has(of(byte)); }
    bool within(CharClasses other) const { return !((low & ~other.low) | (high & ~other.high)); }
    bool is_ascii() const { return *this == of_ascii({{low, high}}); }
    ByteSet ascii() const { return {{of_ascii({{low}}).low, high}}; }  // the bytes of those
    bool empty() const { return !(low | high); }
    int count() const { return std::popcount(low) + std::popcount(high); }

    CharClasses operator&(CharClasses other) const { return {low & other.low, high & other.high}; }
    bool operator==(const CharClasses&) const = default;
    CharClasses operator|(CharClasses other) const { return {low | other.low, high | other.high}; }
    CharClasses operator~() const { return {~low, ~high}; }
    void operator&=(CharClasses other) { low &= other.low, high &= other.high; }
    void operator|=(CharClasses other) { low |= other.low, high |= other.high; }
};

}  // namespace formcast
