// Derivatives of expressions, and the search that tells whether one can finish.
//
// Each derivative also finds the other bytes that would give the same result, so /[a-z]+/ has one
// edge and not 26. An intersection may be empty without looking so, as /a+/ & /a*b/ is. Its
// shortest text is found by A* over its derivatives, and one with none counts as dead, so no mask
// leads there.
#include "regex/expressions.hpp"
#include "util/shortest_path.hpp"

namespace formcast {

const Edge* Expressions::add_edge(Id id, uint8_t byte) {
    Expr& expr = exprs_[id];
    ByteSet same = *expr.first;
    Id target = derive_afresh(id, byte, same);
    return expr.edges =
               resources_.pool.keep(Edge{keep_first(same, expr.first), expr.edges, target});
}

Id Expressions::derive_afresh(Id id, uint8_t byte, ByteSet& same) {
    const Expr& expr = exprs_[id];
    resources_.fuel.spend();
    SmallVector<Id> results;
    auto offer = [&](Id result) {
        if (result != kNothing) results.push(result);
    };
    switch (expr.kind) {
        case Expr::Bytes:
            return kEmpty;
        case Expr::Text:
            return short_text(pair_key(expr.b, expr.a) >> 8, expr.c - 1);
        case Expr::Concat:
            for (; exprs_[id].kind == Expr::Concat; id = exprs_[id].b) {
                resources_.fuel.spend();
                offer(concat(derive(exprs_[id].a, byte, same), exprs_[id].b));
                if (!exprs_[exprs_[id].a].nullable) return either(results);
            }
            offer(derive(id, byte, same));
            return either(results);
        case Expr::Union:
            resources_.fuel.spend(parts(id).size() / 8);
            for (Id part : parts(id)) offer(derive(part, byte, same));
            return either(results);
        case Expr::Repeat: {
            uint32_t max = expr.c == kUnbounded ? kUnbounded : expr.c - 1;
            Id rest = repeat(expr.a, expr.b ? expr.b - 1 : 0, max);
            return concat(derive(expr.a, byte, same), rest);
        }
        case Expr::Intersection:
            resources_.fuel.spend(parts(id).size() / 2);
            for (Id part : parts(id)) results.push(derive(part, byte, same));
            return both(results);
        case Expr::Difference: {
            Id body = derive(expr.a, byte, same);
            return except(body, derive(expr.b, byte, same));
        }
        case Expr::Multiple: {
            constexpr ByteSet kDigits = ByteSet::range('0', '9');
            same &= kDigits.has(byte) ? ByteSet::only(byte) : ~kDigits;
            if (!kDigits.has(byte)) return id;
            return multiple(expr.a, low_of((uint64_t{expr.b} * 10 + byte - '0') % expr.a));
        }
        case Expr::Place:
            return derive(expr.b, byte, same);
        case Expr::Nothing:
        case Expr::Empty:
        case Expr::Special:
            break;
    }
    return kNothing;
}

// Takes apart only the top of a key that is none of some names. Further down, alternatives must
// be merged after each byte, or they would multiply.
Id Expressions::derive(Id id, std::string_view text) {
    auto each_option = [&](Id options) {
        if (exprs_[options].kind != Expr::Union || !exprs_[options].finite)
            return cross(options, text);
        SmallVector<Id> results;
        resources_.fuel.spend(parts(options).size() / 8);
        for (Id part : parts(options)) {
            if (Id result = cross(part, text); result != kNothing) results.push(result);
        }
        return either(results);
    };
    const Expr& expr = exprs_[id];
    if (expr.kind != Expr::Difference) return each_option(id);
    Id body = cross(expr.a, text);
    return body == kNothing ? kNothing : except(body, each_option(expr.b));
}

Id Expressions::cross(Id id, std::string_view text) {
    while (!text.empty()) {
        const Expr& expr = exprs_[id];
        auto byte = static_cast<uint8_t>(text[0]);
        if (!expr.first->has(byte)) return kNothing;
        resources_.fuel.spend();
        bool has_tail = expr.kind == Expr::Concat;
        const Expr& head = has_tail ? exprs_[expr.a] : expr;
        if (head.kind != Expr::Text) {
            ByteSet same;
            id = derive(id, byte, same);
            text.remove_prefix(1);
            continue;
        }
        uint64_t packed = pair_key(head.b, head.a);
        uint32_t left = head.c;
        for (; left && !text.empty(); --left, packed >>= 8, text.remove_prefix(1)) {
            if (static_cast<char>(packed) != text[0]) return kNothing;
        }
        id = concat(short_text(packed, left), has_tail ? expr.b : kEmpty);
    }
    return id;
}

Length Expressions::find_shortest(Id id) {
    Expr& expr = exprs_[id];
    resources_.fuel.spend();
    Length length = 0;
    switch (expr.kind) {
        case Expr::Concat:
            for (; exprs_[id].kind == Expr::Concat && exprs_[id].shortest == kUnknown;
                 id = exprs_[id].b) {
                resources_.fuel.spend();
                length = plus(length, shortest(exprs_[id].a));
            }
            length = plus(length, shortest(id));
            break;
        case Expr::Union:
            length = kNever;
            for (Id part : parts(id)) {
                if (exprs_[part].least < length) length = std::min(length, shortest(part));
            }
            break;
        case Expr::Repeat:
            length = times(shortest(expr.a), expr.b);
            break;
        default:
            length = search_shortest(id);
    }
    return expr.shortest = length;
}

struct Expressions::Graph {
    Expressions& self;

    Length known(uint64_t id) const { return self[low_of(id)].shortest; }
    Length guess(uint64_t id) const { return self[low_of(id)].least; }
    Length hunch(uint64_t id) const {
        const Expr& expr = self[low_of(id)];
        if (expr.kind == Expr::Difference) return hunch(expr.a);
        if (expr.kind != Expr::Intersection) return expr.least;
        Length sum = 0;
        for (Id part : self.parts(low_of(id))) sum = plus(sum, self[part].least);
        return sum;
    }

    void settle(uint64_t id, Length length) const { self[low_of(id)].shortest = length; }

    template <class Visit>
    void expand(uint64_t id, Visit visit) const {
        for (ByteSet left = *self[low_of(id)].first; !left.empty();) {
            ByteSet same = left;
            if (visit(self.derive(low_of(id), left.lowest(), same))) return;
            left &= ~same;
        }
    }
};

Length Expressions::search_shortest(Id id) {
    const Expr& expr = exprs_[id];
    if (expr.kind == Expr::Difference) {
        Length length = shortest(expr.a);
        if (length == kNever || length < exprs_[expr.b].least) return length;
    }
    // All the values of a counter share one search, while its result is within their reach.
    if (auto [base, horizon] = relax(id); base != id) {
        Length length = shortest(base);
        if (length == kNever || length <= horizon) return length;
    }
    Graph graph{*this};
    return shortest_path(graph, id, resources_.fuel);
}

}  // namespace formcast
