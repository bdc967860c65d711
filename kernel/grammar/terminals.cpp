#include "grammar/terminals.hpp"

namespace formcast {
namespace {

[[noreturn]] void not_regular() {
    throw Error(Error::Grammar,
                "a terminal, intersection or difference holds a recursive rule, a special token, "
                "a capture or a set of members: only regular parts can go there");
}

}  // namespace

Id Terminals::lower(const Program& program, Id root, std::vector<Id>& done) {
    constexpr Id kOpen = kNone - 1;
    struct Visit {
        Id node;
        uint32_t next_child;
    };
    if (done[root] != kNone) return done[root];
    SmallVector<Visit> path;
    SmallVector<Id> parts;
    path.push({root, 0});
    done[root] = kOpen;
    while (!path.empty()) {
        resources_.fuel.spend();
        const Program::Node& node = program.nodes[path.back().node];
        View<Id> children = program.children(node);
        if (path.back().next_child < children.size()) {
            Id child = children[path.back().next_child++];
            if (done[child] == kOpen) not_regular();
            if (done[child] != kNone) continue;
            done[child] = kOpen;
            path.push({child, 0});
        } else {
            parts.shrink(0);
            for (Id child : children) parts.push(done[child]);
            done[path.pop().node] = combine(program, node, parts);
        }
    }
    return done[root];
}

Id Terminals::combine(const Program& program, const Program::Node& node, View<Id> parts) {
    switch (node.kind) {
        case Program::Text:
            return exprs_.text(program.text(node));
        case Program::Chars:
            return exprs_.chars(program.numbers(node));
        case Program::Concat:
            return exprs_.concat(parts);
        case Program::Choice:
            return exprs_.either(parts);
        case Program::Repeat:
            return exprs_.repeat(parts[0], node.min, node.max);
        case Program::Intersection:
            return exprs_.both(parts);
        case Program::Difference:
            return exprs_.except(parts[0], parts[1]);
        case Program::Multiple:
            return exprs_.multiple(node.min, 0);
        case Program::Automaton:
            return automaton(node, program.numbers(node), parts);
        case Program::Terminal: {
            const ProgramPtr& inner = program.terminals[node.min];
            return cache_.get(inner, [&] {
                std::vector<Id> done(inner->nodes.size(), kNone);
                return lower(*inner, 0, done);
            });
        }
        case Program::Token:
        case Program::Capture:
        case Program::Members:
            break;
    }
    not_regular();
}

Id Terminals::automaton(const Program::Node& node, View<uint32_t> numbers, View<Id> labels) {
    std::vector<std::vector<Move>> moves(node.min);
    std::vector<bool> accepting(node.min);
    for (size_t i = 0; i < labels.size(); ++i) {
        if (exprs_[labels[i]].nullable) {
            throw Error(Error::Grammar, "an automaton's label matches the empty text");
        }
        moves[numbers[2 * i]].push_back({labels[i], numbers[2 * i + 1]});
    }
    for (uint32_t state : numbers.subspan(2 * labels.size())) accepting[state] = true;
    return exprs_.automaton(moves, accepting);
}

Id Terminals::token(const Program& program, const Program::Node& node) {
    std::string_view name = program.text(node);
    if (vocabulary_.is_bytes()) return name.empty() ? exprs_.special(node.min) : exprs_.text(name);
    TokenId token = name.empty() ? node.min : vocabulary_.find(name);
    if (token < vocabulary_.size()) {
        if (!vocabulary_.is_text(token)) return exprs_.special(token);
        if (!vocabulary_.text(token).empty()) return exprs_.text(vocabulary_.text(token));
    }
    if (!(node.flags & Program::Required)) return kNothing;
    std::string shown = name.empty() ? std::to_string(token) : std::string("'").append(name) + "'";
    throw Error(Error::Grammar, "the vocabulary has no token " + shown +
                                    ": name one of this model's tokens, or write it as plain text");
}

}  // namespace formcast
