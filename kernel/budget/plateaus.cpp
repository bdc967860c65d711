#include "budget/plateaus.hpp"

namespace formcast {

Plateau Plateaus::find(Id state) {
    CharClasses classes = ~CharClasses{};
    SmallVector<Id> stairs;
    auto found = [&](bool levels_off) {
        return Plateau{classes, pool_.keep_all(stairs), levels_off};
    };
    while (stairs.size() + 1 < kUsualToken) {
        SmallVector<Id> wide;
        ByteSet others;
        sort_terminals(state, wide, others);
        classes &= ~CharClasses::starting_with(others);
        classes.remove(CharClasses::kOther);
        if (wide.empty()) return found(true);

        // Of several terminals, one might stop where another goes on, so only their loops will do.
        CharClasses level = classes;
        for (Id expr : wide)
            level &= wide.size() == 1 ? level_classes(expr) : classes_to(expr, expr);
        CharClasses rising = wide.size() == 1 ? classes & widest_step(wide[0]) : CharClasses{};
        bool is_level = level.count() >= rising.count();
        classes = is_level ? level : rising;

        ByteSet samples = (classes & tables_.on_chars(wide[0]).live).ascii();
        if (samples.empty()) return {};
        state = parser_.step(state, samples.lowest());
        stairs.push(state);
        if (!is_level) continue;
        // A terminal that can follow itself gathers more continuations at each character.
        Id again = parser_.step(state, samples.lowest());
        if (again != kDead && restrictions_.pare(again) != restrictions_.pare(state)) return {};
        return found(true);
    }
    return found(false);
}

// Lists the wide terminals of a state, and gathers the bytes that anything else in it starts with.
void Plateaus::sort_terminals(Id state, SmallVector<Id>& wide, ByteSet& others) {
    for (Item item : parser_[state].items) {
        if (item.is_subparse()) {
            const Subparse& part = parser_.subparses[item];
            if (part.remembers() || part.forbidden != kNothing) others |= parser_[part.inner].first;
            else sort_terminals(part.inner, wide, others);
        } else if (Restrictions::is_wide(exprs_[item.head])) {
            wide.push(item.head);
        } else {
            others |= *exprs_[item.head].first;
        }
    }
}

// The classes whose texts the terminal refuses, or reads with no change to how it is pared. It
// follows one chain of states, such as the values of a counter.
CharClasses Plateaus::level_classes(Id start) {
    return of_terminals_.get(start, [&] {
        CharClasses classes = ~CharClasses{};
        Id pared = restrictions_.pare_terminal(start);
        for (Id expr = start, depth = 0; expr != kNone && depth < longest_token_; ++depth) {
            const TransitionTables::CharTransitions& here = tables_.on_chars(expr);
            Id next = kNone;
            CharClasses onward;
            for (auto [some, target] : here.edges) {
                if ((some & classes).count() > onward.count() &&
                    restrictions_.pare_terminal(target) == pared) {
                    next = target;
                    onward = classes_to(expr, target) & classes;
                }
            }
            classes &= onward | ~here.possible;
            expr = next == expr ? kNone : next;
        }
        return classes;
    });
}

// The classes that lead to the state to which most do, and those that the terminal refuses.
CharClasses Plateaus::widest_step(Id expr) {
    const TransitionTables::CharTransitions& here = tables_.on_chars(expr);
    auto count = [](const TransitionTables::CharEdge& edge) { return edge.classes.count(); };
    if (here.edges.empty()) return ~here.possible;
    return classes_to(expr, std::ranges::max(here.edges, {}, count).target) | ~here.possible;
}

// The classes all of whose characters lead to `target`.
CharClasses Plateaus::classes_to(Id expr, Id target) {
    const TransitionTables::CharTransitions& here = tables_.on_chars(expr);
    CharClasses classes = here.live;
    for (auto [some, other] : here.edges) {
        if (other != target) classes &= ~some;
    }
    return classes;
}

}  // namespace formcast
