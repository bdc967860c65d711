// A set of code points as an expression over the bytes of UTF-8.
//
// A token may end within a character, so the automaton must read bytes. [é-ü] becomes
// \xC3 [\xA9-\xBC], and first bytes that allow the same rest share one branch.
#include "regex/expressions.hpp"

namespace formcast {
namespace {

enum class Cover { None, Part, All };

Cover cover(View<uint32_t> ranges, uint32_t low, uint32_t high) {
    auto i =
        static_cast<size_t>(std::ranges::lower_bound(ranges, low) - ranges.begin()) & ~size_t{1};
    if (i == ranges.size() || ranges[i] > high) return Cover::None;
    return ranges[i] <= low && high <= ranges[i + 1] ? Cover::All : Cover::Part;
}

// Bytes grouped by what must follow them.
class Branches {
  public:
    void add(unsigned byte, Id rest) {
        auto found = std::ranges::find(groups_, rest, &Group::rest);
        (found != groups_.end() ? *found : groups_.emplace_back(Group{rest, {}})).bytes.add(byte);
    }

    Id join(Expressions& exprs) const {
        SmallVector<Id> options;
        for (const Group& group : groups_) {
            options.push(exprs.concat(exprs.bytes(group.bytes), group.rest));
        }
        return exprs.either(options);
    }

  private:
    struct Group {
        Id rest;
        ByteSet bytes;
    };

    std::vector<Group> groups_;
};

}  // namespace

// The last `bytes_left` bytes of the code points from `low` to `high`, which share all the others.
Id Expressions::utf8_block(View<uint32_t> ranges, uint32_t low, uint32_t high,
                           unsigned bytes_left) {
    Cover covered = cover(ranges, low, high);
    if (covered == Cover::None) return kNothing;
    if (bytes_left == 0) return kEmpty;
    constexpr ByteSet kContinuation = ByteSet::range(0x80, 0xBF);
    unsigned shift = 6 * (bytes_left - 1);
    if (covered == Cover::All && high - low + 1 == 64u << shift) {
        Id tail = kEmpty;
        while (bytes_left--) tail = concat(bytes(kContinuation), tail);
        return tail;
    }
    resources_.fuel.spend(16);
    Branches branches;
    for (uint32_t start = low; start <= high; start += 1 << shift) {
        Id rest = utf8_block(ranges, start, start + (1 << shift) - 1, bytes_left - 1);
        branches.add(0x80 | (start >> shift & 0x3F), rest);
    }
    return branches.join(*this);
}

Id Expressions::chars(View<uint32_t> ranges) {
    struct Form {
        uint32_t low, high;
        unsigned lead, more;
    };
    static constexpr Form kForms[] = {{0, 0x7F, 0x00, 0},
                                      {0x80, 0x7FF, 0xC0, 1},
                                      {0x800, 0xD7FF, 0xE0, 2},
                                      {0xE000, 0xFFFF, 0xE0, 2},
                                      {0x10000, 0x10FFFF, 0xF0, 3}};
    return chars_.get(lists_.intern(ranges), [&] {
        Branches branches;
        for (auto [low, high, lead, more] : kForms) {
            if (cover(ranges, low, high) == Cover::None) continue;
            unsigned shift = 6 * more;
            for (uint32_t top = low >> shift; top <= high >> shift; ++top) {
                uint32_t from = std::max(low, top << shift);
                uint32_t to = std::min(high, ((top + 1) << shift) - 1);
                branches.add(lead | top, utf8_block(ranges, from, to, more));
            }
        }
        return branches.join(*this);
    });
}

}  // namespace formcast
