#include "grammar/rules.hpp"

namespace formcast {

Length cheapest(std::vector<Length>& lengths, uint32_t count) {
    if (count > lengths.size()) return kNever;
    std::ranges::nth_element(lengths, lengths.begin() + count);
    Length sum = 0;
    for (uint32_t i = 0; i < count; ++i) sum = plus(sum, lengths[i]);
    return sum;
}

uint32_t Rules::first_children(const Node& node) const {
    auto count = static_cast<uint32_t>(node.children.size());
    if (node.length == kNever) return 0;
    switch (node.kind) {
        case Node::Concat:
            for (uint32_t i = 0; i < count; ++i) {
                if (!nodes_[node.children[i]].nullable()) return i + 1;
            }
            return count;
        case Node::Choice:
            return count;
        case Node::Repeat:
            return node.max > 0;
        default:
            return 0;
    }
}

// Copies a program's nodes, measures them until no length falls, and then ranks them.
class Rules::Loader {
  public:
    Loader(Rules& rules, const Program& program, const SpareKeys& spare_keys)
        : rules_(rules),
          pool_(rules.resources_.pool),
          fuel_(rules.resources_.fuel),
          program_(program),
          spare_keys_(spare_keys),
          base_(rules.nodes_.size()),
          lowered_(program.nodes.size(), kNone),
          marks_(program.nodes.size()) {}

    Id load() {
        ++rules_.programs_;
        for (size_t i = 0; i < program_.nodes.size(); ++i)
            rules_.nodes_.add(Node{.kind = Node::Terminal, .program = rules_.programs_});
        bool recursive = copy_nodes();
        while (measure() && recursive) {
        }
        for (Id id : order_) finish(id);
        rank();
        return base_;
    }

  private:
    struct Visit {
        Id node;
        uint32_t next_child, children;
    };
    struct Mark {
        enum : uint8_t { Unseen, Open, Copied } stage = Unseen;
        uint32_t number = 0, lowest = 0;  // Tarjan's
    };

    Node& node(Id id) { return rules_.nodes_[id]; }
    Mark& mark(Id id) { return marks_[id - base_]; }
    const Program::Node& source(Id id) const { return program_.nodes[id - base_]; }

    // Copies the nodes above the terminals, and lists them with children first. Returns whether
    // any contains itself.
    bool copy_nodes() {
        bool recursive = false;
        SmallVector<Visit, 64> path;
        auto enter = [&](Id id) {
            copy(id);
            mark(id).stage = node(id).kind == Node::Terminal ? Mark::Copied : Mark::Open;
            if (node(id).kind == Node::Terminal) return;
            path.push({id, 0, static_cast<uint32_t>(node(id).children.size())});
        };
        enter(base_);
        while (!path.empty()) {
            Visit& visit = path.back();
            if (visit.next_child == visit.children) {
                mark(visit.node).stage = Mark::Copied;
                order_.push_back(path.pop().node);
                continue;
            }
            Id child = node(visit.node).children[visit.next_child++];
            recursive |= mark(child).stage == Mark::Open;
            if (mark(child).stage == Mark::Unseen) enter(child);
        }
        return recursive;
    }

    void copy(Id id) {
        const Program::Node& from = source(id);
        Node& to = node(id);
        fuel_.spend();
        switch (from.kind) {
            case Program::Concat:
                to.kind = Node::Concat;
                break;
            case Program::Choice:
                to.kind = Node::Choice;
                break;
            case Program::Repeat:
                to.kind = Node::Repeat;
                break;
            case Program::Members:
                to.kind = Node::Members;
                break;
            case Program::Capture:
                to.kind = Node::Capture;
                to.has_capture = true;
                to.name = {pool_.keep_all(program_.text(from)).data(), from.text.size};
                break;
            default:
                to.expr = from.kind == Program::Token
                              ? rules_.terminals_.token(program_, from)
                              : rules_.terminals_.lower(program_, id - base_, lowered_);
                to.length = rules_.exprs_.shortest(to.expr);
                to.has_special = rules_.exprs_[to.expr].kind == Expr::Special;
                return;
        }
        to.min = from.min;
        to.max = from.max;
        Id* children = pool_.allocate<Id>(from.children.size);
        std::ranges::transform(program_.children(from), children, [&](Id i) { return base_ + i; });
        to.children = {children, from.children.size};
    }

    // One pass towards what each node's children tell of it. Returns whether anything changed.
    bool measure() {
        bool changed = false;
        for (Id id : order_) {
            fuel_.spend(1 + node(id).children.size() / 8);
            Length length = length_of(id);
            changed |= std::exchange(node(id).length, length) != length;
            for (Id child : node(id).children) {
                if (node(child).has_capture) changed |= !std::exchange(node(id).has_capture, true);
                if (node(child).has_special) changed |= !std::exchange(node(id).has_special, true);
            }
        }
        return changed;
    }

    Length length_of(Id id) {
        const Node& self = node(id);
        if (self.min > self.max) return kNever;
        Length length = self.kind == Node::Choice ? kNever : 0;
        switch (self.kind) {
            case Node::Concat:
                for (Id child : self.children) length = plus(length, node(child).length);
                return length;
            case Node::Choice:
                for (Id child : self.children) length = std::min(length, node(child).length);
                return length;
            case Node::Repeat:
                return times(node(self.children[0]).length, self.min);
            case Node::Capture:
                length = node(self.children[0]).length;
                return length <= self.max ? length : kNever;
            default:
                return members_length(id);
        }
    }

    Length members_length(Id id) {
        const Node& self = node(id);
        View<uint32_t> required = program_.numbers(source(id));
        uint32_t count = 0;
        Length length = 0;
        for (size_t i = 0; i < required.size(); ++i) {
            if (required[i]) ++count, length = plus(length, node(self.children[2 + i]).length);
        }
        if (count > self.max) return kNever;
        if (count < self.min) {
            std::vector<Length> others = spare_lengths(id, self.min - count);
            for (size_t i = 0; i < required.size(); ++i) {
                if (!required[i]) others.push_back(node(self.children[2 + i]).length);
            }
            length = plus(length, cheapest(others, self.min - count));
            count = self.min;
        }
        if (count == 0) return 0;
        Length separators = times(node(self.children[1]).length, count - 1);
        return plus(plus(length, separators), node(self.children[0]).length);
    }

    std::vector<Length> spare_lengths(Id id, uint32_t count) {
        View<Id> pairs = node(id).children.subspan(2 + source(id).numbers.size);
        std::vector<Length> lengths;
        if (auto known = spare_keys_.find(id - base_); known != spare_keys_.end()) {
            for (auto [pair, length] : known->second) {
                lengths.push_back(plus(length, node(pairs[2 * pair + 1]).length));
            }
            std::ranges::sort(lengths);
        } else {
            Length best = kNever;
            for (size_t i = 0; i < pairs.size(); i += 2) {
                best = std::min(best, plus(node(pairs[i]).length, node(pairs[i + 1]).length));
            }
            fuel_.spend(best == kNever ? 0 : count);
            if (best != kNever) lengths.assign(count, best);
        }
        return lengths;
    }

    void finish(Id id) {
        Node& self = node(id);
        if (self.kind == Node::Repeat && node(self.children[0]).nullable()) self.min = 0;
        if (self.kind == Node::Members) self.member_set = member_set(id);
        if (self.kind != Node::Concat) return;
        Length* tails = pool_.filled<Length>(self.children.size() + 1, 0);
        for (size_t i = self.children.size(); i-- > 0;) {
            tails[i] = plus(node(self.children[i]).length, tails[i + 1]);
        }
        self.tails = tails;
    }

    const MemberSet* member_set(Id id) {
        const Node& self = node(id);
        View<uint32_t> required = program_.numbers(source(id));
        auto consuming = [&](Id member) {
            if (!node(member).nullable()) return member;
            throw Error(Error::Grammar, "a member or its key matches the empty text");
        };
        auto* listed = pool_.filled<MemberSet::Listed>(required.size() + 1, {});
        for (size_t i = required.size(); i-- > 0;) {
            Id member = consuming(self.children[2 + i]);
            listed[i] = {
                member, required[i] != 0, listed[i + 1].required_count + required[i],
                plus(listed[i + 1].required_length, times(node(member).length, required[i]))};
        }
        SmallVector<MemberSet::Free> free;
        for (size_t i = 2 + required.size(); i < self.children.size(); i += 2) {
            if (node(self.children[i]).has_capture || node(self.children[i]).has_special) {
                throw Error(Error::Grammar, "a key holds a capture or a special token");
            }
            free.push({consuming(self.children[i]), self.children[i + 1]});
        }
        uint32_t wanted = self.min - std::min(self.min, listed[0].required_count);
        uint8_t flags = source(id).flags;
        // With no member that may come anywhere, a place in the list is all the memory needed.
        if (flags & Program::RequiredOrdered && free.empty() &&
            listed[0].required_count == required.size()) {
            flags |= Program::Ordered;
        }
        return pool_.keep(MemberSet{
            .opening = self.children[0],
            .separator = self.children[1],
            .listed = {listed, required.size() + 1},
            .free = pool_.keep_all(free),
            .spare = pool_.keep_all(spare_lengths(id, wanted)),
            .ordered = (flags & Program::Ordered) != 0,
            .required_ordered = (flags & Program::RequiredOrdered) != 0,
            .json_keys = (flags & Program::JsonKeys) != 0,
            .open_ended = (flags & Program::OpenEnded) != 0,
        });
    }

    // Tarjan's algorithm on "can start with". Its components are the left-recursive cycles.
    void rank() {
        SmallVector<Visit, 64> path;
        SmallVector<Id, 64> waiting;
        uint32_t numbers = 0, ranks = 0;
        auto enter = [&](Id id) {
            mark(id).number = mark(id).lowest = ++numbers;
            path.push({id, 0, rules_.first_children(node(id))});
            waiting.push(id);
        };
        for (Id root : order_) {
            if (!mark(root).number) enter(root);
            while (!path.empty()) {
                auto& [id, next_child, children] = path.back();
                if (next_child < children) {
                    Id child = node(id).children[next_child];
                    bool unranked = node(child).kind != Node::Terminal && !node(child).rank;
                    if (unranked && !mark(child).number) {
                        enter(child);  // this edge is looked at again afterwards
                        continue;
                    }
                    if (unranked) mark(id).lowest = std::min(mark(id).lowest, mark(child).lowest);
                    ++next_child;
                    continue;
                }
                if (mark(id).lowest == mark(id).number) {
                    size_t start = waiting.size() - 1;
                    while (waiting[start] != id) --start;
                    close_component(View<Id>(waiting).subspan(start), base_ + ++ranks);
                    waiting.shrink(start);
                }
                path.pop();
            }
        }
    }

    void close_component(View<Id> members, uint32_t rank) {
        for (Id id : members) node(id).rank = rank;
        std::map<Id, std::vector<Site>> sites;
        for (Id id : members) {
            rules_.each_first_child(node(id), [&](uint32_t i) {
                Id child = node(id).children[i];
                if (node(child).rank == rank) sites[child].push_back({id, i});
            });
        }
        if (sites.empty()) return;
        View<Id> cycle = pool_.keep_all(members);
        for (uint32_t place = 0; Id id : members) {
            node(id).cycle = cycle;
            node(id).place_in_cycle = place++;
            node(id).sites = pool_.keep_all(sites[id]);
        }
    }

    Rules& rules_;
    Pool& pool_;
    Fuel& fuel_;
    const Program& program_;
    const SpareKeys& spare_keys_;
    Id base_;
    std::vector<Id> lowered_;
    std::vector<Mark> marks_;
    std::vector<Id> order_;
};

Id Rules::load(const Program& program, const SpareKeys& spare_keys) {
    return Loader(*this, program, spare_keys).load();
}

}  // namespace formcast
