// Building expressions in a normal form, and what is known of each from its shape.
//
// An expression has finitely many derivatives only if unions that differ just in order, grouping
// or repeats are one: /b|a|b/ must be /a|b/. So every expression is made here, and then interned.
#include "regex/expressions.hpp"

#include <queue>

namespace formcast {
namespace {

constexpr ByteSet kNoBytes{};
constexpr unsigned kMaxDepth = 1000;  // bounds every recursion over an expression
constexpr uint32_t kMaxRelink = 64;   // a longer chain is nested, and not copied link by link
constexpr uint32_t kLargeCount = 8;
constexpr uint32_t kHugeCount = 128;

// A small or exact count is at its limit as soon as it may end, so a looser one is no like of it.
bool worth_lifting(const Expr& repeat) {
    return repeat.c != kUnbounded && repeat.c >= (repeat.c > repeat.b ? kLargeCount : kHugeCount);
}

int16_t common_last(int16_t a, int16_t b) {
    if (a == Expr::kNoByte || b == Expr::kNoByte) return a == Expr::kNoByte ? b : a;
    return a == b ? a : Expr::kManyBytes;
}

void inherit(Expr& expr, const Expr& part) {
    expr.plain &= part.plain;
    expr.finite &= part.finite;
    expr.endless |= part.endless;
    expr.counted |= part.counted;
    expr.depth = std::max<uint16_t>(expr.depth, part.depth + 1);
}

// The fewest digits that can take `remainder` to 0.
Length digits_needed(uint64_t modulus, uint64_t remainder) {
    Length digits = 0;
    for (uint64_t choices = 1; (modulus - remainder) % modulus >= choices; choices *= 10) {
        remainder = remainder * 10 % modulus;
        ++digits;
    }
    return digits;
}

}  // namespace

Expressions::Expressions(Resources& resources, const ByteSet& alphabet)
    : resources_(resources),
      alphabet_(alphabet),
      exprs_(resources.pool),
      index_(resources.pool),
      lists_(resources),
      chars_(resources.pool),
      relaxed_(resources.pool) {
    intern(Expr::Nothing, 0);
    intern(Expr::Empty, 0);
    anything_ = repeat(bytes(alphabet), 0, kUnbounded);
}

Id Expressions::bytes(const ByteSet& wanted) {
    ByteSet set = wanted & alphabet_;
    if (set.empty()) return kNothing;
    if (set.single()) return intern(Expr::Text, set.lowest(), 0, 1);
    Id id = index_.find(set.hash(), [&](Id other) {
        return exprs_[other].kind == Expr::Bytes && *exprs_[other].first == set;
    });
    if (id != kNone) return id;
    Expr expr{.kind = Expr::Bytes, .last = Expr::kManyBytes, .least = 1, .shortest = 1, .slack = 1};
    expr.first = resources_.pool.keep(set);
    return index_.insert(set.hash(), exprs_.add(expr));
}

Id Expressions::short_text(uint64_t packed, uint32_t length) {
    return length ? intern(Expr::Text, low_of(packed), high_of(packed), length) : kEmpty;
}

Id Expressions::text(std::string_view text) {
    Id result = kEmpty;
    while (!text.empty()) {
        auto length = static_cast<uint32_t>(std::min<size_t>(text.size(), 8));
        uint64_t packed = 0;
        for (uint32_t i = 0; i < length; ++i, text.remove_suffix(1)) {
            auto byte = static_cast<uint8_t>(text.back());
            if (!alphabet_.has(byte)) return kNothing;
            packed = packed << 8 | byte;
        }
        result = link(short_text(packed, length), result);
    }
    return result;
}

Id Expressions::link(Id head, Id tail) {
    if (tail == kEmpty) return head;
    uint32_t links = exprs_[tail].kind == Expr::Concat ? exprs_[tail].c + 1 : 1;
    return intern(Expr::Concat, head, tail, links);
}

Id Expressions::concat(Id head, Id tail) {
    if (head == kNothing || tail == kNothing) return kNothing;
    if (head == kEmpty || tail == kEmpty) return head == kEmpty ? tail : head;
    SmallVector<Id> heads;
    for (; exprs_[head].kind == Expr::Concat && exprs_[head].c < kMaxRelink;
         head = exprs_[head].b) {
        heads.push(exprs_[head].a);
    }
    Id result = link(head, tail);
    while (!heads.empty()) result = link(heads.pop(), result);
    return result;
}

Id Expressions::concat(View<Id> parts) {
    Id result = kEmpty;
    for (size_t i = parts.size(); i-- > 0;) result = concat(parts[i], result);
    return result;
}

Id Expressions::either(View<Id> options) {
    if (options.size() <= 1) return options.empty() ? kNothing : options[0];
    SmallVector<Id> kept;
    ByteSet singles;
    bool has_empty = false, nullable = false;
    auto add = [&](Id id) {
        const Expr& expr = exprs_[id];
        if (expr.kind == Expr::Bytes || (expr.kind == Expr::Text && expr.c == 1)) {
            singles |= *expr.first;
        } else if (id == kEmpty) {
            has_empty = true;
        } else if (id != kNothing) {
            nullable |= expr.nullable;
            kept.push(id);
        }
    };
    for (Id option : options) {
        if (exprs_[option].kind != Expr::Union) add(option);
        else std::ranges::for_each(parts(option), add);
    }
    if (!singles.empty()) kept.push(bytes(singles));
    if (has_empty && !nullable) kept.push(kEmpty);
    resources_.fuel.spend(kept.size() / 2);
    kept.sort_unique();
    if (kept.size() <= 1) return kept.empty() ? kNothing : kept[0];
    return intern(Expr::Union, lists_.intern(kept));
}

Id Expressions::repeat(Id body, uint32_t min, uint32_t max) {
    if (min > max) return kNothing;
    if (max == 0 || body == kEmpty) return kEmpty;
    if (body == kNothing) return min == 0 ? kEmpty : kNothing;
    const Expr& expr = exprs_[body];
    if (expr.kind == Expr::Repeat && expr.b == 0 && expr.c == kUnbounded) return body;
    if (max == 1) return min == 1 ? body : either(body, kEmpty);
    return intern(Expr::Repeat, body, expr.nullable ? 0 : min, max);
}

Id Expressions::both(View<Id> wanted) {
    SmallVector<Id> kept;
    ByteSet first = ByteSet::all();
    bool nullable = true;
    for (Id part : wanted) {
        first &= *exprs_[part].first;
        nullable &= exprs_[part].nullable;
        if (exprs_[part].kind == Expr::Intersection) kept.append(parts(part));
        else kept.push(part);
    }
    if (first.empty()) return nullable ? kEmpty : kNothing;
    kept.sort_unique();
    return kept.size() == 1 ? kept[0] : intern(Expr::Intersection, lists_.intern(kept));
}

Id Expressions::except(Id body, Id excluded) {
    const Expr &kept = exprs_[body], &lost = exprs_[excluded];
    if (!kept.first->meets(*lost.first) && !(kept.nullable && lost.nullable)) return body;
    if (body == excluded || body == kEmpty) return kNothing;
    if (lost.kind == Expr::Union && std::ranges::binary_search(parts(excluded), body))
        return kNothing;
    return intern(Expr::Difference, body, excluded);
}

Id Expressions::multiple(uint32_t modulus, uint32_t remainder) {
    return intern(Expr::Multiple, modulus, remainder);
}

Id Expressions::special(TokenId token) { return intern(Expr::Special, token); }

Id Expressions::automaton(const std::vector<std::vector<Move>>& moves,
                          const std::vector<bool>& accepting) {
    // Each state's shortest text, by Dijkstra's algorithm from the accepting states backwards.
    std::vector<std::vector<Move>> sources(moves.size());
    std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> open;
    for (uint32_t state = 0; state < moves.size(); ++state) {
        resources_.fuel.spend(1 + moves[state].size());
        for (Move move : moves[state]) sources[move.target].push_back({move.label, state});
        if (accepting[state]) open.push(pair_key(0, state));
    }
    std::vector<Length> lengths(moves.size(), kNever);
    while (!open.empty()) {
        auto [length, state] = std::pair(high_of(open.top()), low_of(open.top()));
        open.pop();
        if (length >= lengths[state]) continue;
        lengths[state] = length;
        for (Move back : sources[state]) {
            open.push(pair_key(plus(length, shortest(back.label)), back.target));
        }
    }
    auto leads_on = [&](Move move) {
        return plus(shortest(move.label), lengths[move.target]) != kNever;
    };

    Expr shape{.kind = Expr::Place, .finite = false, .last = Expr::kManyBytes};
    for (const auto& from_state : moves) {
        for (Move move : from_state) {
            if (!leads_on(move)) continue;
            const Expr& label = exprs_[move.label];
            shape.plain &= label.plain;
            shape.depth = std::max<uint16_t>(shape.depth, label.depth + 3);
            shape.slack = std::max(shape.slack, plus(label.slack, lengths[move.target]));
        }
    }
    std::vector<Id> places(moves.size(), kNothing);
    for (uint32_t state = 0; state < moves.size(); ++state) {
        if (lengths[state] == kNever) continue;
        ByteSet first;
        for (Move move : moves[state]) {
            if (leads_on(move)) first |= *exprs_[move.label].first;
        }
        shape.first = resources_.pool.keep_set(first);
        shape.nullable = accepting[state];
        shape.least = shape.shortest = lengths[state];
        places[state] = exprs_.add(shape);
    }
    for (uint32_t state = 0; state < moves.size(); ++state) {
        SmallVector<Id> options;
        for (Move move : moves[state]) {
            if (leads_on(move)) options.push(concat(move.label, places[move.target]));
        }
        if (places[state] != kNothing) exprs_[places[state]].b = either(options);
    }
    return places[0];
}

Id Expressions::intern(Expr::Kind kind, uint32_t a, uint32_t b, uint32_t c) {
    resources_.fuel.spend();
    uint64_t hash = hash_of(pair_key(a, b), pair_key(c, kind));
    Id id = index_.find(hash, [&](Id other) {
        const Expr& expr = exprs_[other];
        return expr.kind == kind && expr.a == a && expr.b == b && expr.c == c;
    });
    if (id != kNone) return id;

    Expr expr{.kind = kind, .a = a, .b = b, .c = c, .first = &kNoBytes};
    describe(expr);
    if (expr.depth > kMaxDepth) {
        throw Error(Error::Limit, "a pattern nests more than 1,000 levels deep: flatten it");
    }
    if (expr.plain || expr.nullable) expr.shortest = expr.least;
    expr.endless &= expr.plain;
    return index_.insert(hash, exprs_.add(expr));
}

const ByteSet* Expressions::keep_first(const ByteSet& set, const ByteSet* likely) {
    return set == *likely ? likely : resources_.pool.keep_set(set);
}

void Expressions::describe(Expr& expr) {
    switch (expr.kind) {
        case Expr::Nothing:
            expr.least = kNever;
            break;
        case Expr::Empty:
            expr.nullable = true;
            break;
        case Expr::Text:
            expr.first = &ByteSet::only(expr.a & 0xFF);
            expr.last = static_cast<int16_t>(pair_key(expr.b, expr.a) >> 8 * (expr.c - 1));
            expr.least = expr.slack = expr.c;
            break;
        case Expr::Special:
            expr.least = expr.slack = 1;
            break;
        case Expr::Concat: {
            const Expr &head = exprs_[expr.a], &tail = exprs_[expr.b];
            inherit(expr, head);
            inherit(expr, tail);
            expr.depth = std::max<uint16_t>(head.depth + 1, tail.depth);  // loops follow the tail
            expr.nullable = head.nullable && tail.nullable;
            expr.first =
                head.nullable ? keep_first(*head.first | *tail.first, head.first) : head.first;
            expr.last = tail.nullable ? common_last(head.last, tail.last) : tail.last;
            expr.least = plus(head.least, tail.least);
            expr.slack = plus(head.slack, tail.slack);
            break;
        }
        case Expr::Repeat: {
            const Expr& body = exprs_[expr.a];
            inherit(expr, body);
            expr.finite = false;
            expr.endless |= expr.c == kUnbounded && !body.first->empty();
            expr.counted |= expr.b >= kHugeCount || worth_lifting(expr);
            expr.nullable = expr.b == 0;
            expr.first = body.first;
            expr.last = body.last;
            expr.least = times(body.least, expr.b);
            expr.slack = times(body.slack, std::max(expr.b, 1u));
            break;
        }
        case Expr::Difference: {
            const Expr &body = exprs_[expr.a], &excluded = exprs_[expr.b];
            inherit(expr, body);
            expr.depth = std::max<uint16_t>(expr.depth, excluded.depth + 1);
            expr.plain = false;
            expr.nullable = body.nullable && !excluded.nullable;
            expr.first = body.first;
            expr.last = body.last;
            expr.least = std::max<Length>(body.least, !expr.nullable);
            expr.slack = body.slack;
            break;
        }
        case Expr::Multiple:
            expr.plain = expr.finite = false;
            expr.nullable = expr.b == 0;
            expr.first = &alphabet_;
            expr.last = Expr::kManyBytes;
            expr.least = digits_needed(expr.a, expr.b);
            break;
        case Expr::Union:
        case Expr::Intersection:
            describe_list(expr);
            break;
        case Expr::Bytes:
        case Expr::Place:
            break;  // described where they are made
    }
}

void Expressions::describe_list(Expr& expr) {
    bool any = expr.kind == Expr::Union;
    ByteSet first = any ? ByteSet{} : alphabet_;
    expr.nullable = !any;
    expr.plain = any;
    expr.least = any ? kNever : 0;
    for (Id id : lists_[expr.a]) {
        const Expr& part = exprs_[id];
        inherit(expr, part);
        first = any ? first | *part.first : first & *part.first;
        expr.nullable = any ? expr.nullable || part.nullable : expr.nullable && part.nullable;
        expr.least = any ? std::min(expr.least, part.least) : std::max(expr.least, part.least);
        expr.last = common_last(expr.last, part.last);
        expr.slack = std::max(expr.slack, part.slack);
    }
    expr.first = keep_first(first, exprs_[lists_[expr.a].back()].first);
}

Relaxed Expressions::relax(Id id, uint32_t enough) {
    if (!exprs_[id].counted) return {id, kLong};
    return relaxed_.get(pair_key(id, enough), [&] { return relax_afresh(id, enough); });
}

Relaxed Expressions::relax_afresh(Id id, uint32_t enough) {
    const Expr& expr = exprs_[id];
    Length horizon = kLong;
    auto relaxed = [&](Id part) {
        Relaxed result = relax(part, enough);
        horizon = std::min(horizon, result.horizon);
        return result.base;
    };
    SmallVector<Id> bases;
    Id base = id;
    switch (expr.kind) {
        case Expr::Concat:
            for (; exprs_[id].kind == Expr::Concat && exprs_[id].counted; id = exprs_[id].b) {
                bases.push(relaxed(exprs_[id].a));
            }
            bases.push(relaxed(id));
            base = concat(bases);
            break;
        case Expr::Union:
        case Expr::Intersection:
            for (Id part : parts(id)) bases.push(relaxed(part));
            base = expr.kind == Expr::Union ? either(bases) : both(bases);
            break;
        case Expr::Difference:  // loosening what is excluded would tighten the whole
            base = except(relaxed(expr.a), expr.b);
            break;
        case Expr::Repeat: {
            bool lift = worth_lifting(expr);
            if (lift) horizon = times(std::max(exprs_[expr.a].least, 1u), expr.c);
            base = repeat(relaxed(expr.a), std::min(expr.b, enough), lift ? kUnbounded : expr.c);
            break;
        }
        default:
            break;
    }
    return {base, horizon};
}

}  // namespace formcast
