#include "mask/transition_tables.hpp"

namespace formcast {
namespace {

constexpr size_t kManyStates = 64;

}  // namespace

const Row* Rows::make(Id expr) {
    resources_.fuel.spend(16);
    Row row{.reach = exprs_.shortest(expr)};
    exprs_.each_next(expr, ByteSet::all(), [&](const ByteSet& bytes, Id next) {
        bytes.each([&](uint8_t byte) { row.next[byte] = next; });
    });

    // A letter that leads somewhere much narrower, as a closing quote does, is no part of a run.
    const Outlook& here = outlook(expr);
    Letters leaving, narrowing;
    for (auto [letters, target] : here.ways) {
        if (target == expr) continue;
        leaving |= letters;
        Letters first = Letters::of_ascii(*exprs_[target].first);
        if (4 * first.count() < 3 * Letters::of_ascii(*exprs_[expr].first).count())
            narrowing |= letters;
    }
    row.loop = {here.live & ~leaving, kLong};
    if (!(here.live & leaving).within(narrowing)) explore(expr, here.live & ~narrowing, row);
    return resources_.pool.keep(row);
}

// Follows all texts of `letters`, a character deeper in each round.
void Rows::explore(Id expr, Letters letters, Row& row) {
    Numbering states;
    states.number(expr);
    bool graded = true;  // each state is met at one depth only, and the terminal ends at none
    Length depth = 0;
    for (Id next = 0; next < states.size(); ++depth) {
        if (depth == kUsualToken || states.size() > kManyStates) {
            row.lasting = {letters, depth};
            return;
        }
        Letters before = letters, possible;
        for (auto end = static_cast<Id>(states.size()); next < end; ++next) {
            const Outlook& there = outlook(low_of(states.key(next)));
            letters = letters & there.live;
            possible |= there.possible;
            for (auto [some, target] : there.ways) {
                if ((some & letters).empty()) continue;
                graded &= states.number(target) >= end && !exprs_[target].nullable;
                row.reach = std::max(row.reach, exprs_[target].shortest);
            }
        }
        if (letters != before && row.brief.length == 0) {
            row.brief = {before, depth};
            row.counts = graded && (before & possible).empty();
        }
    }
    row.lasting = {letters, kLong};
}

const Rows::Outlook& Rows::outlook(Id expr) {
    return outlooks_.get(expr, [&] {
        SmallVector<Way> ways;
        auto add = [&](Letters letters, Id target) {
            auto known = std::ranges::find(ways, target, &Way::target);
            if (known == ways.end()) ways.push({letters, target});
            else known->letters |= letters;
        };
        Letters live, dead, begun;
        exprs_.each_next(expr, ByteSet::range(0, 0x7F), [&](const ByteSet& bytes, Id next) {
            if (next == kNothing) return;
            live |= Letters::of_ascii(bytes);
            add(Letters::of_ascii(bytes), next);
        });
        constexpr ByteSet kLeads = ByteSet::range(0xC2, 0xF4);
        exprs_.each_next(expr, kLeads & alphabet_, [&](const ByteSet& bytes, Id next) {
            SmallVector<Id> targets;
            std::optional<Lead> checked;
            bool finishes = false;
            bytes.each([&](uint8_t byte) {
                if (utf8_lead(byte) != checked) {
                    checked = utf8_lead(byte);
                    targets.shrink(0);
                    finishes = finish_character(next, *checked, targets);
                }
                Letters letter;
                letter.add(Letters::of(byte));
                (finishes ? live : dead) |= letter;
                if (next != kNothing) begun |= letter;
                if (finishes)
                    std::ranges::for_each(targets, [&](Id target) { add(letter, target); });
            });
        });
        resources_.fuel.spend(8);
        return Outlook{live & ~dead, live | begun, resources_.pool.keep_all(ways)};
    });
}

// Adds the states after each way to finish a character. Returns whether all of them are live.
bool Rows::finish_character(Id expr, Lead lead, SmallVector<Id>& targets) {
    if (expr == kNothing) return false;
    if (lead.length == 1) {
        targets.push(expr);
        return true;
    }
    bool live = true;
    exprs_.each_next(
        expr, ByteSet::range(lead.low, lead.high) & alphabet_, [&](const ByteSet&, Id next) {
            live = live && finish_character(next, {lead.length - 1, 0x80, 0xBF}, targets);
        });
    return live;
}

}  // namespace formcast
