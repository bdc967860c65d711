#include "budget/restrictions.hpp"

namespace formcast {
namespace {

constexpr unsigned kMaxParedFrames = 12;  // deeper ones are pared when they come nearer the top
constexpr ByteSet kWhiteSpace = ByteSet::range('\t', '\r') | ByteSet::range(' ', ' ');

}  // namespace

Id Restrictions::pare_afresh(Id id) {
    State& state = parser_[id];
    if (has_gaps_) return state.pared = id;
    Parser::Items items;
    for (Item item : state.items) {
        if (!item.is_subparse()) {
            item.head = pare_terminal(item.head);
            if (item.head == kEmpty) continue;  // what follows it is among the items already
        } else if (Subparse part = parser_.subparses[item];
                   !part.remembers() && part.forbidden == kNothing) {
            part.inner = pare(part.inner);
            if (parser_[part.inner].items.empty()) continue;
            item.head = parser_.subparses.head_of(part);
        }
        items.push({item.head, pare_frame(item.frame, kMaxParedFrames)});
    }
    if (std::ranges::equal(items, state.items)) return state.pared = id;
    return state.pared = parser_.state_of(items, state.can_end, state.approximation);
}

Id Restrictions::pare_terminal(Id id) {
    const Expr& expr = exprs_[id];
    if (has_gaps_ || expr.first->single()) return id;
    if (!is_wide(expr)) {
        if (!expr.first->meets(kWhiteSpace)) return id;
        return pared_heads_.get(id, [&] {
            // One space may save a token, since words have it at their start. More would not.
            Id spaced = exprs_.concat(exprs_.text(" "), unspaced(exprs_.next(id, ' ')));
            Id pared = exprs_.either(unspaced(id), spaced);
            return exprs_.shortest(pared) == exprs_.shortest(id) ? pared : id;
        });
    }
    if (exprs_.shortest(id) > 1) return id;
    if (expr.nullable) return kEmpty;
    return pared_heads_.get(id, [&] {
        ByteSet last;
        exprs_.each_next(id, *expr.first, [&](const ByteSet& bytes, Id next) {
            if (exprs_[next].nullable) last |= bytes;
        });
        return exprs_.bytes(last);
    });
}

// The texts of `expr` that do not start with white space.
Id Restrictions::unspaced(Id expr) {
    SmallVector<Id> options;
    if (exprs_[expr].nullable) options.push(kEmpty);
    exprs_.each_next(expr, *exprs_[expr].first & ~kWhiteSpace, [&](const ByteSet& bytes, Id next) {
        options.push(exprs_.concat(exprs_.bytes(bytes), next));
    });
    return exprs_.either(options);
}

// Leaves the nearest Members node only the members that it requires.
Id Restrictions::pare_frame(Id id, unsigned depth) {
    Frame frame = parser_.frames[id];
    switch (frame.kind) {
        case Frame::Then:
        case Frame::Concat:
        case Frame::Repeat: {
            Id parent = depth ? pare_frame(frame.parent, depth - 1) : frame.parent;
            if (std::exchange(frame.parent, parent) == parent) return id;
            break;
        }
        case Frame::Between:
        case Frame::Member: {
            std::optional<Progress> at = parser_.members.only_required(rules_[frame.node], frame.at,
                                                                       frame.kind == Frame::Member);
            if (!at) return id;
            frame.at = *at;
            break;
        }
        default:
            return id;
    }
    frame.state = kNone;
    return parser_.frames.intern(frame, [&] { return frame.length; });
}

Id Restrictions::forget_keys(Id state) {
    if (parser_[state].forgotten != kNone) return parser_[state].forgotten;
    Id forgotten = parser_.with_subparses(state, [&](Subparse& part) {
        if (part.forbidden != kNothing) return true;
        if (part.remembers()) {
            Id reserved = reserved_keys(part.owner);
            if (reserved != kNone &&
                exprs_.next(reserved, parser_.subparses.text(part)) != kNothing)
                return true;
            part.text = Subparse::kUnkept;
            part.reserved = reserved;
        }
        part.inner = forget(part.inner);
        return true;
    });
    return parser_[state].forgotten = forgotten;
}

// Matches enough of the shortest unused keys for all the members after this one; or is kNone.
Id Restrictions::reserved_keys(Id member) {
    const Frame& frame = parser_.frames[member];
    const Node& node = rules_[frame.node];
    if (has_gaps_ || frame.crowded || frame.at.memory == Progress::Vague) return kNone;
    // One at least, for a token that goes on to a member which was not needed.
    uint32_t count = std::max(parser_.members.missing(node, frame.at), 2u) - 1;
    return reserved_.get(member, [&] {
        std::optional<Keys::Unused> keys = parser_.keys.shortest_unused(node, frame.at.used, count);
        return keys ? keys->expr : kNone;
    });
}

}  // namespace formcast
