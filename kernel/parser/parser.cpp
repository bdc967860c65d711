#include "parser/parser.hpp"

#include "parser/closure.hpp"

namespace formcast {
namespace {

constexpr unsigned kMaxSubparseDepth = 200;
constexpr unsigned kMaxOpenClosures = 100;

}  // namespace

Parser::Parser(Resources& resources, Expressions& exprs, const Rules& rules,
               const Vocabulary& vocabulary)
    : members(resources, rules),
      frames(resources, rules, members),
      subparses(resources),
      keys(resources, exprs, rules, *this),
      resources_(resources),
      exprs_(exprs),
      rules_(rules),
      vocabulary_(vocabulary),
      states_(resources.pool),
      tables_(resources.pool) {
    states_.add();
}

// A closure starts another for each subparse that it meets.
Id Parser::close(Id frame) {
    if (open_closures_ == kMaxOpenClosures) {
        throw Error(Error::Limit,
                    "a capture or a unique item starts with itself, or with more than 100 others");
    }
    struct Open {
        unsigned& count;
        ~Open() { --count; }
    } open{++open_closures_};
    Id state = closure_of(*this, rules_, resources_.fuel, frame);
    return frames[frame].state = state;
}

Id Parser::state_of(Items& items, bool can_end, Approximation approximation) {
    if (items.empty() && !can_end) return kDead;
    resources_.fuel.spend(2 + items.size() / 2);
    items.sort_unique();
    size_t kept = 0;
    uint64_t hash = hash_of(can_end + 2 * static_cast<unsigned>(approximation));
    for (size_t i = 0, end = 0; i < items.size(); i = end) {
        Item item = items[i];
        while (end < items.size() && items[end].head == item.head) ++end;
        if (end - i > 1) {
            SmallVector<Id> merged;
            for (size_t j = i; j < end; ++j) merged.push(items[j].frame);
            item.frame = frames.any_of(merged);
        }
        items[kept++] = item;
        hash = mix(hash, pair_key(item.head, item.frame));
    }
    items.shrink(kept);
    Table& table = tables_[kept ? frames[items[0].frame].program : 0];
    Id id = table.find(hash, [&](Id other) {
        const State& known = states_[other];
        return known.can_end == can_end && known.approximation == approximation &&
               std::ranges::equal(known.items, items);
    });
    if (id != kNone) return id;
    id = states_.add(resources_.pool.keep_all(items), can_end, approximation);
    describe(states_[id]);
    return table.insert(hash, id, resources_.pool);
}

void Parser::describe(State& state) {
    if (state.can_end) state.length = 0;
    for (Item item : state.items) {
        Length length;
        if (item.is_subparse()) {
            const Subparse& subparse = subparses[item];
            const State& inner = states_[subparse.inner];
            if (inner.depth >= kMaxSubparseDepth) {
                throw Error(Error::Limit,
                            "unique items or captures nest more than 200 levels deep");
            }
            state.depth = std::max<uint8_t>(state.depth, inner.depth + 1);
            state.first |= inner.first;
            state.has_special |= inner.has_special;
            state.remembers |= inner.remembers || subparse.remembers();
            auto memory = subparse.is_key() ? frames[subparse.owner].at.memory : Progress::Exact;
            state.guessing |= inner.guessing || memory == Progress::Vague;
            state.narrowed |= inner.narrowed || memory == Progress::Narrowed;
            state.crowded |= inner.crowded || (subparse.is_key() && frames[subparse.owner].crowded);
            state.capped |= inner.capped || subparse.tokens_left != kUnbounded;
            length = plus(keys.distance(subparse.inner, subparse.forbidden), subparse.tail);
        } else {
            const Expr& expr = exprs_[item.head];
            state.first |= *expr.first;
            state.has_special |= expr.kind == Expr::Special;
            length = expr.shortest;
        }
        state.crowded |= frames[item.frame].crowded;
        state.length = std::min(state.length, plus(length, frames[item.frame].length));
    }
}

std::pair<Id, Id> Parser::advance(Item item, Symbol symbol, ByteSet& same) {
    if (item.is_subparse()) return advance_subparse(item, symbol, same);
    if (symbol >= kSpecial) {
        const Expr& expr = exprs_[item.head];
        return {kNone,
                expr.kind == Expr::Special && expr.a == symbol - kSpecial ? item.frame : kNone};
    }
    Id head = exprs_.next(item.head, static_cast<uint8_t>(symbol), same);
    return {head == kNothing || head == kEmpty ? kNone : head,
            exprs_[head].nullable ? item.frame : kNone};
}

std::pair<Id, Id> Parser::advance_subparse(Item item, Symbol symbol, ByteSet& same) {
    Subparse moved = subparses[item];
    auto byte = static_cast<uint8_t>(symbol);
    moved.inner = symbol >= kSpecial ? step(moved.inner, symbol) : step(moved.inner, byte, same);
    if (moved.inner == kDead) return {kNone, kNone};

    if (moved.is_key()) {
        moved.forbidden = exprs_.next(moved.forbidden, byte, same);
        if (keys.distance(moved.inner, moved.forbidden) == kNever) return {kNone, kNone};
    }
    char character = static_cast<char>(byte);
    subparses.append(moved, {&character, 1});
    if (moved.remembers()) same &= ByteSet::only(byte);
    const State& inner = states_[moved.inner];
    bool ends = inner.can_end && !exprs_[moved.forbidden].nullable;
    Id frame = ends ? keys.leave(moved, item.frame) : kNone;
    return {inner.items.empty() ? kNone : subparses.head_of_appended(moved), frame};
}

Approximation Parser::advance_all(Items& items, Symbol symbol, ByteSet& same,
                                  SmallVector<Id>& ended) {
    Approximation approximation = Approximation::None;
    resources_.fuel.spend(1 + items.size() / 4);
    size_t kept = 0;
    for (Item item : items) {
        auto [head, frame] = advance(item, symbol, same);
        if (frame != kNone) ended.push(frame);
        if (head == kNone) continue;
        item.head = head;
        items[kept++] = item;
        if (item.is_subparse())
            approximation = std::max(approximation, states_[subparses[item].inner].approximation);
    }
    items.shrink(kept);
    return approximation;
}

Id Parser::gather(Items& items, Approximation approximation, View<Id> ended) {
    if (ended.empty()) return state_of(items, false, approximation);
    Id next = after(frames.any_of(ended));
    if (items.empty()) return next;
    items.append(states_[next].items);
    return state_of(items, states_[next].can_end,
                    std::max(approximation, states_[next].approximation));
}

Id Parser::step_afresh(Id state, Symbol symbol, ByteSet& same) {
    Items items;
    SmallVector<Id> ended;
    items.append(states_[state].items);
    Approximation approximation = advance_all(items, symbol, same, ended);
    return gather(items, approximation, ended);
}

const Edge* Parser::add_edge(Id id, uint8_t byte) {
    State& state = states_[id];
    ByteSet same = state.first;
    Id target = step_afresh(id, byte, same);
    const ByteSet* on = same == state.first ? &state.first : resources_.pool.keep_set(same);
    const Edge* edge =
        resources_.pool.keep(Edge{on, state.edges.load(std::memory_order_relaxed), target});
    state.edges.store(edge, std::memory_order_release);
    return edge;
}

Id Parser::step(Id id, uint8_t byte, ByteSet& same) {
    const State& state = states_[id];
    if (!state.first.has(byte)) {
        same &= ~state.first;
        return kDead;
    }
    const Edge* edge = find_edge(state.edges.load(std::memory_order_relaxed), byte);
    if (!edge) edge = add_edge(id, byte);
    same &= *edge->on;
    return edge->target;
}

Id Parser::step_special(Id state, Symbol symbol) {
    ByteSet same;
    return states_[state].has_special ? step_afresh(state, symbol, same) : kDead;
}

Id Parser::read(Id state, TokenId token) {
    if (!vocabulary_.is_text(token)) return tick(step(state, kSpecial + token));
    std::string_view text = vocabulary_.text(token);
    for (char byte : text) state = step(state, static_cast<uint8_t>(byte));
    return text.empty() ? kDead : tick(state);
}

Id Parser::tick_captures(Id state) {
    if (states_[state].ticked != kNone) return states_[state].ticked;
    Id ticked = with_subparses(state, [&](Subparse& capture) {
        if (capture.is_key() || capture.text == Subparse::kFresh) return true;
        capture.inner = tick(capture.inner);
        if (capture.tokens_left != kUnbounded) --capture.tokens_left;
        const State& inner = states_[capture.inner];
        return !inner.items.empty() && capture.tokens_left > 0 &&
               inner.length <= capture.tokens_left;
    });
    return states_[state].ticked = ticked;
}

std::string Parser::next_bytes(Id state, size_t enough) {
    std::string bytes;
    for (ByteSet left = states_[state].first; !left.empty() && bytes.size() < enough;) {
        ByteSet same = left;
        if (step(state, left.lowest(), same) != kDead) {
            same.each([&](uint8_t byte) { bytes.push_back(static_cast<char>(byte)); });
        }
        left &= ~same;
    }
    std::ranges::sort(bytes, {}, [](char byte) { return static_cast<uint8_t>(byte); });
    return bytes;
}

void Parser::add_specials(Id state, std::vector<TokenId>& tokens) {
    if (!states_[state].has_special) return;
    for (Item item : states_[state].items) {
        if (item.is_subparse()) {
            add_specials(subparses[item].inner, tokens);
        } else if (exprs_[item.head].kind == Expr::Special) {
            tokens.push_back(exprs_[item.head].a);
        }
    }
}

}  // namespace formcast
