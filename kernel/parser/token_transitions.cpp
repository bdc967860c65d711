#include "parser/token_transitions.hpp"

namespace formcast {
namespace {

constexpr unsigned kMaxTokenEdges = 3;  // a state that sees more is better served by byte edges

}  // namespace

Id TokenTransitions::peek(Id state, TokenId token) const {
    for (const TokenEdge* edge = parser_[state].token_edges.load(std::memory_order_acquire); edge;
         edge = edge->next) {
        if (edge->token == token) return edge->target;
    }
    std::string_view text = vocabulary_.text(token);
    if (text.empty() || !vocabulary_.is_text(token)) return kNone;
    for (char byte : text) {
        state = parser_.peek(state, static_cast<uint8_t>(byte));
        if (state == kNone) return kNone;
    }
    return parser_[state].capped ? kNone : state;
}

Id TokenTransitions::read(Id from, TokenId token) {
    const TokenEdge* first = parser_[from].token_edges.load(std::memory_order_relaxed);
    unsigned count = 0;
    for (const TokenEdge* edge = first; edge; edge = edge->next) ++count;
    std::string_view text = vocabulary_.text(token);
    if (count == kMaxTokenEdges || text.empty() || !vocabulary_.is_text(token))
        return parser_.read(from, token);

    Id state = from;
    while (!text.empty() && state != kDead) state = read_to_an_end(state, text);
    state = parser_.tick(state);
    parser_[from].token_edges.store(resources_.pool.keep(TokenEdge{token, state, first}),
                                    std::memory_order_release);
    return state;
}

// Takes bytes off `text` until an item may end, or at least one.
Id TokenTransitions::read_to_an_end(Id state, std::string_view& text) {
    if (Id target = parser_.peek(state, static_cast<uint8_t>(text[0])); target != kNone) {
        text.remove_prefix(1);
        return target;
    }
    Parser::Items items;
    SmallVector<Id> ended;
    ByteSet same;
    Approximation approximation;
    items.append(parser_[state].items);
    do {
        size_t run = text.size() > 1 ? quiet_run(items, text) : 1;
        approximation =
            run > 1 ? advance_by_run(items, text.substr(0, run))
                    : parser_.advance_all(items, static_cast<uint8_t>(text[0]), same, ended);
        text.remove_prefix(std::max<size_t>(run, 1));
    } while (ended.empty() && !text.empty());
    return parser_.gather(items, approximation, ended);
}

// How many of the first bytes of `text` no item can end with.
size_t TokenTransitions::quiet_run(View<Item> items, std::string_view text) const {
    size_t run = text.size();
    for (Item item : items) {
        if (item.is_subparse()) {
            // Subparses within subparses may be shared, and only steps by bytes read each just
            // once.
            const State& inner = parser_[parser_.subparses[item].inner];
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
Approximation TokenTransitions::advance_by_run(Parser::Items& items, std::string_view run) {
    Approximation approximation = Approximation::None;
    resources_.fuel.spend(1 + items.size() / 4);
    size_t kept = 0;
    for (Item item : items) {
        if (item.is_subparse()) {
            Subparse subparse = parser_.subparses[item];
            Parser::Items inner;
            inner.append(parser_[subparse.inner].items);
            Approximation within = advance_by_run(inner, run);
            subparse.inner = parser_.state_of(inner, false, within);
            if (subparse.inner == kDead) continue;
            subparse.forbidden = exprs_.next(subparse.forbidden, run);
            if (parser_.keys.distance(subparse.inner, subparse.forbidden) == kNever) continue;
            parser_.subparses.append(subparse, run);
            item.head = parser_.subparses.head_of_appended(subparse);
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
