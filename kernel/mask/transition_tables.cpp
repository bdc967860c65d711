#include "mask/transition_tables.hpp"

namespace formcast {
namespace {

constexpr size_t kManyStates = 64;

}  // namespace

const TransitionTable* TransitionTables::make(Id expr) {
    resources_.fuel.spend(16);
    TransitionTable table{.reach = exprs_.shortest(expr)};
    exprs_.each_next(expr, ByteSet::all(), [&](const ByteSet& bytes, Id next) {
        bytes.each([&](uint8_t byte) { table.next[byte] = next; });
    });

    // A class that leads somewhere much narrower, as a closing quote does, is no part of a
    // run.
    const CharTransitions& here = on_chars(expr);
    CharClasses leaving, narrowing;
    for (auto [classes, target] : here.edges) {
        if (target == expr) continue;
        leaving |= classes;
        CharClasses first = CharClasses::of_ascii(*exprs_[target].first);
        if (4 * first.count() < 3 * CharClasses::of_ascii(*exprs_[expr].first).count())
            narrowing |= classes;
    }
    table.loop = {here.live & ~leaving, kLong};
    if (!(here.live & leaving).within(narrowing)) explore(expr, here.live & ~narrowing, table);
    return resources_.pool.keep(table);
}

// Follows all texts of `classes`, a character deeper in each round.
void TransitionTables::explore(Id expr, CharClasses classes, TransitionTable& table) {
    Numbering states;
    states.number(expr);
    bool graded = true;  // each state is met at one depth only, and the terminal ends at none
    Length depth = 0;
    for (Id next = 0; next < states.size(); ++depth) {
        if (depth == kUsualToken || states.size() > kManyStates) {
            table.lasting = {classes, depth};
            return;
        }
        CharClasses before = classes, possible;
        for (auto end = static_cast<Id>(states.size()); next < end; ++next) {
            const CharTransitions& there = on_chars(low_of(states.key(next)));
            classes = classes & there.live;
            possible |= there.possible;
            for (auto [some, target] : there.edges) {
                if ((some & classes).empty()) continue;
                graded &= states.number(target) >= end && !exprs_[target].nullable;
                table.reach = std::max(table.reach, exprs_[target].shortest);
            }
        }
        if (classes != before && table.brief.length == 0) {
            table.brief = {before, depth};
            table.counts = graded && (before & possible).empty();
        }
    }
    table.lasting = {classes, kLong};
}

const TransitionTables::CharTransitions& TransitionTables::on_chars(Id expr) {
    return on_chars_.get(expr, [&] {
        SmallVector<CharEdge> edges;
        auto add = [&](CharClasses classes, Id target) {
            auto known = std::ranges::find(edges, target, &CharEdge::target);
            if (known == edges.end()) edges.push({classes, target});
            else known->classes |= classes;
        };
        CharClasses live, dead, begun;
        exprs_.each_next(expr, ByteSet::range(0, 0x7F), [&](const ByteSet& bytes, Id next) {
            if (next == kNothing) return;
            live |= CharClasses::of_ascii(bytes);
            add(CharClasses::of_ascii(bytes), next);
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
                CharClasses char_class;
                char_class.add(CharClasses::of(byte));
                (finishes ? live : dead) |= char_class;
                if (next != kNothing) begun |= char_class;
                if (finishes)
                    std::ranges::for_each(targets, [&](Id target) { add(char_class, target); });
            });
        });
        resources_.fuel.spend(8);
        return CharTransitions{live & ~dead, live | begun, resources_.pool.keep_all(edges)};
    });
}

// Adds the states after each way to finish a character. Returns whether all of them are live.
bool TransitionTables::finish_character(Id expr, Lead lead, SmallVector<Id>& targets) {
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
