// Items that hold a parser state of their own: captures, and keys that must be new.
#include "parser/parser.hpp"

namespace formcast {

Id Parser::head_of(const Span& span) {
    resources_.fuel.spend();
    uint64_t hash = hash_of(pair_key(span.owner, span.pair), pair_key(span.inner, span.text),
                            pair_key(span.forbidden, span.tokens_left));
    Table& table =
        home(span.is_key() ? frames_[span.owner].program : rules_[span.owner].program).spans;
    Id id = table.find(hash, [&](Id other) { return spans_[other] == span; });
    return Item::kSpanBit |
           (id != kNone ? id : table.insert(hash, spans_.add(span), resources_.pool));
}

// A text that was made just now is in no other span.
Id Parser::head_of_moved(const Span& span) {
    return span.text == Span::kUnkept ? head_of(span) : Item::kSpanBit | spans_.add(span);
}

void Parser::remember(Span& span, std::string_view text) {
    if (!span.is_key()) span.text = Span::kUnkept;
    if (span.text == Span::kUnkept) return;
    for (char byte : text) span.text = letters_.add(span.text, static_cast<uint8_t>(byte));
}

std::pair<Id, Id> Parser::advance_span(Item item, Symbol symbol, ByteSet& same) {
    Span span = spans_[item.span()];
    auto byte = static_cast<uint8_t>(symbol);
    span.inner = symbol >= kSpecial ? step(span.inner, symbol) : step(span.inner, byte, same);
    if (span.inner == kDead) return {kNone, kNone};

    if (span.is_key()) {
        span.forbidden = exprs_.next(span.forbidden, byte, same);
        if (distance(span.inner, span.forbidden) == kNever) return {kNone, kNone};
    }
    char letter = static_cast<char>(byte);
    remember(span, {&letter, 1});
    if (span.text != Span::kUnkept) same &= ByteSet::only(byte);
    const State& inner = states_[span.inner];
    bool ends = inner.can_end && !exprs_[span.forbidden].nullable;
    Id frame = ends ? leave(span, span.text, item.frame) : kNone;
    return {inner.items.empty() ? kNone : head_of_moved(span), frame};
}

// `change` edits each span, and returns whether to keep it.
template <class Change>
Id Parser::with_spans(Id id, Change change) {
    const State& state = states_[id];
    Items items;
    for (Item item : state.items) {
        if (item.is_span()) {
            Span span = spans_[item.span()];
            if (!change(span)) continue;
            item.head = head_of(span);
        }
        items.push(item);
    }
    return state_of(items, state.can_end, state.doubt);
}

Id Parser::tick_spans(Id state) {
    if (states_[state].ticked != kNone) return states_[state].ticked;
    Id ticked = with_spans(state, [&](Span& span) {
        if (span.is_key() || span.text == Span::kFresh) return true;
        span.inner = tick(span.inner);
        if (span.tokens_left != kUnbounded) --span.tokens_left;
        const State& inner = states_[span.inner];
        return !inner.items.empty() && span.tokens_left > 0 && inner.length <= span.tokens_left;
    });
    return states_[state].ticked = ticked;
}

Id Parser::forget_keys(Id state) {
    if (states_[state].forgotten != kNone) return states_[state].forgotten;
    Id forgotten = with_spans(state, [&](Span& span) {
        if (span.forbidden != kNothing) return true;
        if (span.is_key()) span.text = Span::kUnkept;
        span.inner = forget(span.inner);
        return true;
    });
    return states_[state].forgotten = forgotten;
}

}  // namespace formcast
