#include "parser/closure.hpp"

namespace formcast {
namespace {

class Closure {
  public:
    Closure(Parser& parser, const Rules& rules, Fuel& fuel)
        : parser_(parser), frames_(parser.frames), rules_(rules), fuel_(fuel) {}

    Id run(Id frame) {
        pending_.push(frame);
        while (!pending_.empty()) {
            Id next = pending_.pop();
            fuel_.spend();
            if (resumed_.insert(next)) resume(next);
        }
        while (!calls_.empty()) enter_highest();
        return parser_.state_of(items_, can_end_, approximation_);
    }

  private:
    struct Call {
        uint32_t rank;
        Id node, frame;
        auto operator<=>(const Call&) const = default;
    };

    void resume(Id id) {
        const Frame& frame = frames_[id];
        switch (frame.kind) {
            case Frame::Done:
                can_end_ = true;
                break;
            case Frame::Any:
                pending_.append(frames_.list(frame.parent));
                break;
            case Frame::Then:
                call_or_skip(frame.node, frame.parent);
                break;
            case Frame::Concat: {
                uint32_t child = frame.at.place;
                call_or_skip(rules_[frame.node].children[child],
                             frames_.following(frame.node, child, frame.parent));
                break;
            }
            case Frame::Repeat:
                call(rules_[frame.node].children[0],
                     frames_.repeated(frame.node, frame.at.count + 1, frame.parent));
                if (frame.at.count >= rules_[frame.node].min) pending_.push(frame.parent);
                break;
            case Frame::Return:
                resume_return(frame.node, frame.parent);
                break;
            case Frame::Between:
                resume_between(frame);
                break;
            case Frame::Member:
                offer_members(id);
                break;
        }
    }

    void resume_return(Id node, Id callers) {
        View<uint32_t> pairs = frames_.list(callers);
        fuel_.spend(pairs.size() / 128 + rules_[node].sites.size() / 4);
        for (size_t i = 0; i < pairs.size(); i += 2) {
            if (pairs[i] == node) pending_.push(pairs[i + 1]);
        }
        for (auto [parent, child] : rules_[node].sites) {
            pending_.push(frames_.following(parent, child, frames_.returning(parent, callers)));
        }
    }

    void resume_between(const Frame& frame) {
        const Node& node = rules_[frame.node];
        if (frame.at.memory == Progress::Vague)
            approximation_ =
                std::max(approximation_,
                         node.member_set->open_ended ? Approximation::Mild : Approximation::Full);
        if (parser_.members.rest_length(node, frame.at) == 0) pending_.push(frame.parent);
        lead_to_member(node.member_set->separator,
                       parser_.keys.member(frame.node, frame.at, frame.parent));
    }

    void lead_to_member(Id lead, Id member) {
        if (frames_[member].length == kNever) return;
        call(lead, member);
        if (rules_[lead].nullable()) offer_members(member);
    }

    void offer_members(Id id) {
        const Frame& frame = frames_[id];
        auto listed = [&](Id member, const Progress& next, Length) {
            call(member, frames_.between(frame.node, next, frame.parent));
        };
        if (!parser_.members.each_next_listed(rules_[frame.node], frame.at, listed)) return;
        SmallVector<Subparse, 4> keys;
        parser_.keys.add_fresh(id, keys);
        for (const Subparse& key : keys)
            items_.push({parser_.subparses.head_of(key), frame.parent});
    }

    void call_or_skip(Id node, Id frame) {
        call(node, frame);
        if (rules_[node].nullable()) pending_.push(frame);
    }

    void call(Id id, Id frame) {
        const Node& node = rules_[id];
        if (node.length == kNever) return;
        if (node.kind != Node::Terminal) {
            calls_.push({node.rank, id, frame});
            std::push_heap(calls_.begin(), calls_.end());
        } else if (node.expr != kEmpty) {
            items_.push({node.expr, frame});
        }
    }

    // Every caller of the nodes of the highest rank is known by now, so each is entered once.
    void enter_highest() {
        SmallVector<uint32_t> callers;  // each node, and then its frame
        SmallVector<Id> frames;
        for (uint32_t rank = calls_[0].rank; !calls_.empty() && calls_[0].rank == rank;) {
            Id node = calls_[0].node;
            for (frames.shrink(0); !calls_.empty() && calls_[0].node == node;) {
                std::pop_heap(calls_.begin(), calls_.end());
                frames.push(calls_.pop().frame);
            }
            fuel_.spend(frames.size());
            callers.push(node);
            callers.push(frames_.any_of(frames));
        }
        View<Id> cycle = rules_[callers[0]].cycle;
        if (cycle.empty()) return enter(callers[0], callers[1]);
        Id list = frames_.list_of(callers);
        for (Id node : cycle) enter(node, frames_.returning(node, list));
    }

    void enter(Id id, Id frame) {
        const Node& node = rules_[id];
        if (node.kind == Node::Members) {
            lead_to_member(node.member_set->opening,
                           parser_.keys.member(id, parser_.members.start(node), frame));
        } else if (node.kind == Node::Capture) {
            Subparse subparse{.program = node.program,
                              .owner = id,
                              .pair = kNone,
                              .inner = parser_.start(node.children[0]),
                              .tokens_left = node.max};
            if (node.max > 0 && !parser_[subparse.inner].items.empty())
                items_.push({parser_.subparses.head_of(subparse), frame});
        } else {
            fuel_.spend(node.children.size() / 8);
            rules_.each_first_child(node, [&](uint32_t i) {
                // A child in the same cycle is entered anyway, and comes back by its sites.
                if (rules_[node.children[i]].rank == node.rank) return;
                call(node.children[i], frames_.following(id, i, frame));
            });
        }
    }

    Parser& parser_;
    Frames& frames_;
    const Rules& rules_;
    Fuel& fuel_;
    SmallVector<Id> pending_;
    Numbering resumed_;
    SmallVector<Call> calls_;  // a heap
    Parser::Items items_;
    bool can_end_ = false;
    Approximation approximation_ = Approximation::None;
};

}  // namespace

Id closure_of(Parser& parser, const Rules& rules, Fuel& fuel, Id frame) {
    return Closure(parser, rules, fuel).run(frame);
}

}  // namespace formcast
