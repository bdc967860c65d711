// A 128-bit summary of the characters in some texts.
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
struct Letters {
    static constexpr unsigned kOther = 0;

    // The letter of a character that starts with `byte`.
    static constexpr unsigned of(unsigned byte) {
        if (byte < 0x80)
            return byte >= ' ' || byte == '\t' || byte == '\n' || byte == '\r' ? byte : kOther;
        // The groups part the scripts from the spaces and separators that `.` and `\S` leave out.
        unsigned letter = '\r';
        for (unsigned first :
             {0xC2, 0xC3, 0xC4, 0xD0, 0xD2, 0xE0, 0xE1, 0xE2, 0xE3, 0xE4, 0xEA, 0xEE, 0xF0}) {
            letter += byte >= first;
        }
        return utf8_lead(byte) ? letter : kOther;
    }

    // The letters of the ASCII characters in `bytes`.
    static constexpr Letters of_ascii(const ByteSet& bytes) {
        constexpr uint64_t kCommon = ~uint64_t{0} << ' ' | 1 << '\t' | 1 << '\n' | 1 << '\r';
        return {bytes.words[0] & kCommon, bytes.words[1]};
    }

    uint64_t low = 0, high = 0;

    void add(unsigned letter) { (letter < 64 ? low : high) |= uint64_t{1} << (letter & 63); }
    void remove(unsigned letter) { (letter < 64 ? low : high) &= ~(uint64_t{1} << (letter & 63)); }
    bool has(unsigned letter) const { return (letter < 64 ? low : high) >> (letter & 63) & 1; }
    bool may_hold(unsigned byte) const { return byte >= 0x80 || has(of(byte)); }
    bool within(Letters other) const { return !((low & ~other.low) | (high & ~other.high)); }
    bool is_ascii() const { return *this == of_ascii({{low, high}}); }
    ByteSet ascii() const { return {{of_ascii({{low}}).low, high}}; }  // the bytes of those
    bool empty() const { return !(low | high); }
    int count() const { return std::popcount(low) + std::popcount(high); }

    Letters operator&(Letters other) const { return {low & other.low, high & other.high}; }
    bool operator==(const Letters&) const = default;
    Letters operator|(Letters other) const { return {low | other.low, high | other.high}; }
    Letters operator~() const { return {~low, ~high}; }
    void operator|=(Letters other) { low |= other.low, high |= other.high; }
};

}  // namespace formcast
