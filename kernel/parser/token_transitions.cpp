// Steps by a whole token, which make no states and no expressions for the places within it.
#include "parser/parser.hpp"

namespace formcast {
namespace {

constexpr unsigned kMaxTokenTransitions =
    3;  // a state that sees more tokens is better served by edges

}  // namespace

Id Parser::peek(Id state, const Vocabulary& vocabulary, TokenId token) const {
    for (const TokenTransition* known =
             states_[state].token_transitions.load(std::memory_order_acquire);
         known; known = known->next) {
        if (known->token == token) return known->target;
    }
    std::string_view text = vocabulary.text(token);
    if (text.empty() || !vocabulary.is_text(token)) return kNone;
    for (char byte : text) {
        state = peek(state, static_cast<uint8_t>(byte));
        if (state == kNone) return kNone;
    }
    return states_[state].capped ? kNone : state;
}

Id Parser::read_whole(Id from, const Vocabulary& vocabulary, TokenId token) {
    const TokenTransition* first = states_[from].token_transitions.load(std::memory_order_relaxed);
    unsigned count = 0;
    for (const TokenTransition* known = first; known; known = known->next) ++count;
    std::string_view text = vocabulary.text(token);
    if (count == kMaxTokenTransitions || text.empty() || !vocabulary.is_text(token))
        return read(from, vocabulary, token);

    Id state = from;
    while (!text.empty() && state != kDead) state = read_to_an_end(state, text);
    state = tick(state);
    states_[from].token_transitions.store(
        resources_.pool.keep(TokenTransition{token, state, first}), std::memory_order_release);
    return state;
}

// Takes bytes off `text` until an item may end, or at least one.
Id Parser::read_to_an_end(Id state, std::string_view& text) {
    if (Id target = peek(state, static_cast<uint8_t>(text[0])); target != kNone) {
        text.remove_prefix(1);
        return target;
    }
    Items items;
    SmallVector<Id> ended;
    ByteSet same;
    Approximation approximation;
    items.append(states_[state].items);
    do {
        size_t run = text.size() > 1 ? quiet_run(items, text) : 1;
        approximation = run > 1 ? advance_by_run(items, text.substr(0, run))
                                : advance_all(items, static_cast<uint8_t>(text[0]), same, ended);
        text.remove_prefix(std::max<size_t>(run, 1));
    } while (ended.empty() && !text.empty());
    return gather(items, approximation, ended);
}

// How many of the first bytes of `text` no item can end with.
size_t Parser::quiet_run(View<Item> items, std::string_view text) const {
    size_t run = text.size();
    for (Item item : items) {
        if (item.is_subparse()) {
            // Spans within subparses may be shared, and only steps by bytes read each just once.
            const State& inner = states_[subparses_[item.subparse()].inner];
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
Approximation Parser::advance_by_run(Items& items, std::string_view run) {
    Approximation approximation = Approximation::None;
    resources_.fuel.spend(1 + items.size() / 4);
    size_t kept = 0;
    for (Item item : items) {
        if (item.is_subparse()) {
            Subparse subparse = subparses_[item.subparse()];
            Items inner;
            inner.append(states_[subparse.inner].items);
            Approximation within = advance_by_run(inner, run);
            subparse.inner = state_of(inner, false, within);
            if (subparse.inner == kDead) continue;
            subparse.forbidden = exprs_.next(subparse.forbidden, run);
            if (distance(subparse.inner, subparse.forbidden) == kNever) continue;
            remember(subparse, run);
            item.head = head_of_moved(subparse);
            approximation = std::max(approximation, within);
        } else if (item.head = exprs_.next(item.head, run); item.head == kNothing) {
            continue;
        }
        items[kept++] = item;
    }
    items.shrink(kept);
    return approximation;
}

}  // namespace formcast
