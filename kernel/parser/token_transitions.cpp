// Steps by a whole token, which make no states and no expressions for the places within it.
#include "parser/parser.hpp"

namespace formcast {
namespace {

constexpr unsigned kMaxLeaps = 3;  // a state that sees more tokens is better served by edges

}  // namespace

Id Parser::peek(Id state, const Vocabulary& vocabulary, TokenId token) const {
    for (const Leap* leap = states_[state].leaps.load(std::memory_order_acquire); leap;
         leap = leap->next) {
        if (leap->token == token) return leap->target;
    }
    std::string_view text = vocabulary.text(token);
    if (text.empty() || !vocabulary.is_text(token)) return kNone;
    for (char byte : text) {
        state = peek(state, static_cast<uint8_t>(byte));
        if (state == kNone) return kNone;
    }
    return states_[state].capped ? kNone : state;
}

Id Parser::leap(Id from, const Vocabulary& vocabulary, TokenId token) {
    const Leap* known = states_[from].leaps.load(std::memory_order_relaxed);
    unsigned count = 0;
    for (const Leap* leap = known; leap; leap = leap->next) ++count;
    std::string_view text = vocabulary.text(token);
    if (count == kMaxLeaps || text.empty() || !vocabulary.is_text(token))
        return read(from, vocabulary, token);

    Id state = from;
    while (!text.empty() && state != kDead) state = leap_to_an_end(state, text);
    state = tick(state);
    states_[from].leaps.store(resources_.pool.keep(Leap{token, state, known}),
                              std::memory_order_release);
    return state;
}

// Takes bytes off `text` until an item may end, or at least one.
Id Parser::leap_to_an_end(Id state, std::string_view& text) {
    if (Id target = peek(state, static_cast<uint8_t>(text[0])); target != kNone) {
        text.remove_prefix(1);
        return target;
    }
    Items items;
    SmallVector<Id> ended;
    ByteSet same;
    Doubt doubt;
    items.append(states_[state].items);
    do {
        size_t run = text.size() > 1 ? quiet_run(items, text) : 1;
        doubt = run > 1 ? advance_by_run(items, text.substr(0, run))
                        : advance_all(items, static_cast<uint8_t>(text[0]), same, ended);
        text.remove_prefix(std::max<size_t>(run, 1));
    } while (ended.empty() && !text.empty());
    return gather(items, doubt, ended);
}

// How many of the first bytes of `text` no item can end with.
size_t Parser::quiet_run(View<Item> items, std::string_view text) const {
    size_t run = text.size();
    for (Item item : items) {
        if (item.is_span()) {
            // Spans within spans may be shared, and only steps by bytes read each just once.
            const State& inner = states_[spans_[item.span()].inner];
            run = inner.depth ? 0 : std::min(run, quiet_run(inner.items, text));
        } else if (const Expr& expr = exprs_[item.head];
                   expr.first->has(static_cast<uint8_t>(text[0]))) {
            size_t last = expr.last < 0 ? 0 : text.find(static_cast<char>(expr.last));
            run = std::min(run, std::max<size_t>(last, expr.least ? expr.least - 1 : 0));
        }
    }
    return run;
}

// As `advance_all`, for a run in which no item ends.
Doubt Parser::advance_by_run(Items& items, std::string_view run) {
    Doubt doubt = Doubt::None;
    resources_.fuel.spend(1 + items.size() / 4);
    size_t kept = 0;
    for (Item item : items) {
        if (item.is_span()) {
            Span span = spans_[item.span()];
            Items inner;
            inner.append(states_[span.inner].items);
            Doubt within = advance_by_run(inner, run);
            span.inner = state_of(inner, false, within);
            if (span.inner == kDead) continue;
            span.forbidden = exprs_.next(span.forbidden, run);
            if (distance(span.inner, span.forbidden) == kNever) continue;
            remember(span, run);
            item.head = head_of_moved(span);
            doubt = std::max(doubt, within);
        } else if (item.head = exprs_.next(item.head, run); item.head == kNothing) {
            continue;
        }
        items[kept++] = item;
    }
    items.shrink(kept);
    return doubt;
}

}  // namespace formcast
