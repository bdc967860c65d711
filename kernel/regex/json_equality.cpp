#include "regex/json_equality.hpp"

#include <charconv>

namespace formcast {
namespace {

constexpr std::string_view kEscapeLetters = "\"\\/bfnrt";
constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
constexpr unsigned kMaxNesting = 200;

struct Malformed {};

class Spellings {
  public:
    Spellings(Expressions& exprs, std::string_view text) : exprs_(exprs), rest_(text) {
        ByteSet space;
        for (char byte : kJsonSpace) space.add(static_cast<uint8_t>(byte));
        space_ = exprs.repeat(exprs.bytes(space), 0, kUnbounded);
    }

    Id whole() {
        Id result = value(0);
        if (!rest_.empty()) throw Malformed{};
        return result;
    }

  private:
    Id value(unsigned depth) {
        if (depth > kMaxNesting) {
            throw Error(Error::Limit, "a unique item nests more than 200 levels deep");
        }
        if (eat("\"")) return string();
        if (eat("[")) return array(depth);
        if (eat("{")) return object(depth);
        for (std::string_view word : {"true", "false", "null"}) {
            if (eat(word)) return exprs_.text(word);
        }
        return number();
    }

    Id array(unsigned depth) {
        std::vector<Id> parts{exprs_.text("["), space_};
        while (!eat_mark("]")) {
            if (eat_mark(",")) parts.insert(parts.end(), {exprs_.text(","), space_});
            parts.insert(parts.end(), {value(depth + 1), space_});
        }
        parts.push_back(exprs_.text("]"));
        return exprs_.concat(parts);
    }

    // No key comes twice, so any n of the n members are all of them, in some order.
    Id object(unsigned depth) {
        std::vector<Id> members;
        while (!eat_mark("}")) {
            eat_mark(",");
            Id key = value(depth + 1);
            if (!eat_mark(":")) throw Malformed{};
            members.push_back(
                join({key, space_, exprs_.text(":"), space_, value(depth + 1), space_}));
        }
        Id body = kEmpty;
        if (!members.empty()) {
            Id member = exprs_.either(members);
            auto more = static_cast<uint32_t>(members.size() - 1);
            body =
                join({member, exprs_.repeat(join({exprs_.text(","), space_, member}), more, more)});
        }
        return join({exprs_.text("{"), space_, body, exprs_.text("}")});
    }

    Id number() {
        bool negative = eat("-");
        std::string_view whole = take_digits();
        std::string_view fraction = eat(".") ? take_digits() : "";
        fraction = fraction.substr(0, fraction.find_last_not_of('0') + 1);
        Id sign = negative ? exprs_.text("-") : kEmpty;
        if (whole == "0" && fraction.empty()) sign = exprs_.either(exprs_.text("-"), kEmpty);
        Id zeros = exprs_.repeat(exprs_.text("0"), 0, kUnbounded);
        Id tail = join({exprs_.text("."), exprs_.text(fraction), zeros});
        return join(
            {sign, exprs_.text(whole), fraction.empty() ? exprs_.either(tail, kEmpty) : tail});
    }

    Id string() {
        std::vector<Id> parts{exprs_.text("\"")};
        while (!eat("\"")) parts.push_back(spellings(eat("\\") ? escape() : raw_character()));
        parts.push_back(parts[0]);
        return exprs_.concat(parts);
    }

    uint32_t raw_character() {
        auto lead = static_cast<uint8_t>(take(1)[0]);
        if (lead < 0x80) return lead;
        unsigned more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
        uint32_t code = lead & (0x3F >> more);
        for (char byte : take(more)) code = code << 6 | (byte & 0x3F);
        return code;
    }

    uint32_t escape() {
        if (size_t i = kEscapeLetters.find(rest_.empty() ? 'u' : rest_[0]); i != kEscaped.npos) {
            take(1);
            return static_cast<uint8_t>(kEscaped[i]);
        }
        uint32_t unit = code_unit();
        if (unit >> 10 != 0xD800 >> 10 || !eat("\\")) return unit;
        return 0x10000 + ((unit & 0x3FF) << 10) + (code_unit() & 0x3FF);
    }

    uint32_t code_unit() {
        if (!eat("u")) throw Malformed{};
        std::string_view digits = take(4);
        uint32_t unit = 0;
        std::from_chars(digits.data(), digits.data() + 4, unit, 16);
        return unit;
    }

    Id spellings(uint32_t code) {
        SmallVector<Id> options;
        if (code >= 0x20 && code != '"' && code != '\\') {
            options.push(exprs_.chars(std::array{code, code}));
        }
        if (size_t i = code < 0x80 ? kEscaped.find(static_cast<char>(code)) : kEscaped.npos;
            i != kEscaped.npos) {
            options.push(exprs_.text(std::string{'\\', kEscapeLetters[i]}));
        }
        if (code < 0x10000) {
            options.push(unit_escape(code));
        } else {
            uint32_t offset = code - 0x10000;
            options.push(
                join({unit_escape(0xD800 | offset >> 10), unit_escape(0xDC00 | (offset & 0x3FF))}));
        }
        return exprs_.either(options);
    }

    Id unit_escape(uint32_t unit) {
        Id result = kEmpty;
        for (unsigned i = 0; i < 4; ++i, unit >>= 4) {
            auto digit = [&](const char* digits) { return ByteSet::only(digits[unit & 15]); };
            Id either_case = exprs_.bytes(digit("0123456789abcdef") | digit("0123456789ABCDEF"));
            result = exprs_.concat(either_case, result);
        }
        return exprs_.concat(exprs_.text("\\u"), result);
    }

    Id join(std::initializer_list<Id> parts) {
        return exprs_.concat({parts.begin(), parts.size()});
    }

    std::string_view take(size_t count) {
        if (count == 0 || count > rest_.size()) throw Malformed{};
        std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(count);
        return taken;
    }

    std::string_view take_digits() {
        return take(std::min(rest_.find_first_not_of("0123456789"), rest_.size()));
    }

    bool eat(std::string_view prefix) {
        return rest_.starts_with(prefix) && take(prefix.size()).size();
    }

    bool eat_mark(std::string_view mark) {
        skip_space();
        bool found = eat(mark);
        if (found && (mark == "," || mark == ":")) skip_space();
        return found;
    }

    void skip_space() {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(kJsonSpace), rest_.size()));
    }

    Expressions& exprs_;
    std::string_view rest_;
    Id space_;
};

}  // namespace

Id equal_json(Expressions& exprs, std::string_view text) {
    try {
        return Spellings(exprs, text).whole();
    } catch (Malformed) {
        return exprs.text(text);
    }
}

}  // namespace formcast
