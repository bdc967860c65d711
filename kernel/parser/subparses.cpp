// Items that hold a parser state of their own: captures, and keys that must be new.
#include "parser/parser.hpp"

namespace formcast {

Id Parser::head_of(const Subparse& subparse) {
    resources_.fuel.spend();
    uint64_t hash =
        hash_of(pair_key(subparse.owner, subparse.pair), pair_key(subparse.inner, subparse.text),
                pair_key(subparse.forbidden, subparse.tokens_left));
    Table& table = tables_of(subparse.is_key() ? frames_[subparse.owner].program
                                               : rules_[subparse.owner].program)
                       .subparses;
    Id id = table.find(hash, [&](Id other) { return subparses_[other] == subparse; });
    return Item::kSubparseBit |
           (id != kNone ? id : table.insert(hash, subparses_.add(subparse), resources_.pool));
}

// A text that was made just now is in no other subparse.
Id Parser::head_of_moved(const Subparse& subparse) {
    return subparse.text == Subparse::kUnkept ? head_of(subparse)
                                              : Item::kSubparseBit | subparses_.add(subparse);
}

void Parser::remember(Subparse& subparse, std::string_view text) {
    if (!subparse.is_key()) subparse.text = Subparse::kUnkept;
    if (subparse.text == Subparse::kUnkept) return;
    for (char byte : text)
        subparse.text = key_bytes_.add(subparse.text, static_cast<uint8_t>(byte));
}

std::pair<Id, Id> Parser::advance_subparse(Item item, Symbol symbol, ByteSet& same) {
    Subparse subparse = subparses_[item.subparse()];
    auto byte = static_cast<uint8_t>(symbol);
    subparse.inner =
        symbol >= kSpecial ? step(subparse.inner, symbol) : step(subparse.inner, byte, same);
    if (subparse.inner == kDead) return {kNone, kNone};

    if (subparse.is_key()) {
        subparse.forbidden = exprs_.next(subparse.forbidden, byte, same);
        if (distance(subparse.inner, subparse.forbidden) == kNever) return {kNone, kNone};
    }
    char letter = static_cast<char>(byte);
    remember(subparse, {&letter, 1});
    if (subparse.text != Subparse::kUnkept) same &= ByteSet::only(byte);
    const State& inner = states_[subparse.inner];
    bool ends = inner.can_end && !exprs_[subparse.forbidden].nullable;
    Id frame = ends ? leave(subparse, subparse.text, item.frame) : kNone;
    return {inner.items.empty() ? kNone : head_of_moved(subparse), frame};
}

// `change` edits each subparse, and returns whether to keep it.
template <class Change>
Id Parser::with_subparses(Id id, Change change) {
    const State& state = states_[id];
    Items items;
    for (Item item : state.items) {
        if (item.is_subparse()) {
            Subparse subparse = subparses_[item.subparse()];
            if (!change(subparse)) continue;
            item.head = head_of(subparse);
        }
        items.push(item);
    }
    return state_of(items, state.can_end, state.approximation);
}

Id Parser::tick_subparses(Id state) {
    if (states_[state].ticked != kNone) return states_[state].ticked;
    Id ticked = with_subparses(state, [&](Subparse& subparse) {
        if (subparse.is_key() || subparse.text == Subparse::kFresh) return true;
        subparse.inner = tick(subparse.inner);
        if (subparse.tokens_left != kUnbounded) --subparse.tokens_left;
        const State& inner = states_[subparse.inner];
        return !inner.items.empty() && subparse.tokens_left > 0 &&
               inner.length <= subparse.tokens_left;
    });
    return states_[state].ticked = ticked;
}

Id Parser::forget_keys(Id state) {
    if (states_[state].forgotten != kNone) return states_[state].forgotten;
    Id forgotten = with_subparses(state, [&](Subparse& subparse) {
        if (subparse.forbidden != kNothing) return true;
        if (subparse.is_key()) subparse.text = Subparse::kUnkept;
        subparse.inner = forget(subparse.inner);
        return true;
    });
    return states_[state].forgotten = forgotten;
}

}  // namespace formcast
