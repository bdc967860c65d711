// Delta masks: summaries of terminal states that are near a known one.
//
// A key that may be anything but `id` treats nearly every token as any key does. So the summary of
// "any key" is copied, and the two are compared only on the trie below `i`. Of the tokens
// {a, i, id, id", idea"}, that loses one: id". In the same way, a string with room for 60 more
// characters differs from one with no limit only on the few tokens that are longer than that.
#include "mask/summaries.hpp"

namespace formcast {
namespace {

constexpr size_t kFewStates = 64;

}  // namespace

class Summaries::Comparison {
  public:
    // What is known of where `strict` and `loose` cannot differ.
    struct Agreement {
        Length horizon = 0;              // on texts up to this length
        int16_t ending = Expr::kNoByte;  // on texts without this byte
    };

    explicit Comparison(Summaries& owner)
        : owner_(owner), exprs_(owner.exprs_), trie_(owner.trie_) {}

    // `strict` matches no more than `loose`, and differs only on texts that start with `starts`.
    std::optional<Summary> run(Id strict, Id loose, Id frontier, const ByteSet& starts,
                               Agreement agreed) {
        Summary summary = owner_.of(loose, frontier);
        owner_.frontiers_.each(frontier, starts, [&](Id node) {
            if (visit(node, strict, loose, agreed))
                summary.whole.remove(CharClasses::of(trie_.byte(node)));
        });
        summary.reach =
            exprs_[strict].plain ? exprs_[strict].slack : std::max(summary.reach, reach_);
        if (lost_.empty() && new_exits_.empty() && lost_exits_.empty()) return summary;
        // What is lost from one start may be won from another on the same path.
        if (overlaps(frontier, *exprs_[loose].first)) return std::nullopt;
        remove_lost(summary);
        summary.exits = edited(summary.exits);
        return summary;
    }

  private:
    // Returns whether a token below may have been lost.
    bool visit(Id id, Id strict, Id loose, Agreement agreed) {
        const Trie::Node& node = trie_[id];
        if (node.fits(agreed.horizon)) return false;
        if (agreed.ending >= 0 && !node.below.may_hold(static_cast<unsigned>(agreed.ending)))
            return false;
        if (++visits_ % 8 == 0) owner_.resources_.fuel.spend();
        loose = exprs_.next(loose, node.byte);
        strict = exprs_.next(strict, node.byte);
        if (strict == loose) return false;

        bool lost = strict == kNothing;
        if (lost) lost_.append(trie_.tokens(trie_.own(node)));
        else reach_ = std::max(reach_, exprs_[strict].shortest);
        agreed.horizon -= agreed.horizon > 0;
        if (lost || node.byte == agreed.ending) agreed = {};
        for (Id child = node.children; child < node.children + node.child_count; ++child) {
            bool lost_below =
                exprs_[loose].first->has(trie_.byte(child)) && visit(child, strict, loose, agreed);
            lost |= lost_below;
            if (exprs_[strict].nullable) {
                if (lost_below) new_exits_.push(owner_.frontiers_.entry(child));
            } else if (exprs_[loose].nullable) {
                lost_exits_.push(owner_.frontiers_.entry(child));
            }
        }
        return lost;
    }

    bool overlaps(Id frontier, const ByteSet& starts) const {
        if (frontier == owner_.frontiers_.root()) return false;
        SmallVector<Run, 64> runs;
        owner_.frontiers_.each(frontier, starts, [&](Id node) { runs.push(trie_[node].run); });
        std::ranges::sort(runs);
        return std::ranges::adjacent_find(runs, [](Run a, Run b) { return b.start < a.end; }) !=
               runs.end();
    }

    void remove_lost(Summary& summary) {
        if (lost_.empty()) return;
        Pool& pool = owner_.resources_.pool;
        if (!summary.bits) {
            lost_.sort_unique();
            SmallVector<TokenId, kFewTokens> kept;
            for (TokenId token : summary.tokens) {
                if (!std::ranges::binary_search(lost_, token)) kept.push(token);
            }
            summary.tokens = pool.keep_all(kept);
            return;
        }
        lost_.append(summary.tokens);
        summary.tokens = lost_;
        if (lost_.size() > kFewTokens) summary.bits = owner_.solid(summary);
        summary.tokens = lost_.size() > kFewTokens ? View<TokenId>{} : pool.keep_all(lost_);
    }

    Id edited(Id exits) {
        if (new_exits_.empty() && lost_exits_.empty()) return exits;
        new_exits_.sort_unique();
        lost_exits_.sort_unique();
        View<Frontiers::Entry> known = owner_.frontiers_.entries(exits);
        std::vector<Frontiers::Entry> kept, all;
        kept.reserve(known.size());
        std::ranges::set_difference(known, lost_exits_, std::back_inserter(kept));
        if (new_exits_.empty()) return owner_.frontiers_.intern(kept);
        std::ranges::set_union(kept, new_exits_, std::back_inserter(all));
        return owner_.frontiers_.intern(all);
    }

    Summaries& owner_;
    Expressions& exprs_;
    const Trie& trie_;
    SmallVector<TokenId, 64> lost_;
    SmallVector<Frontiers::Entry, 64> new_exits_, lost_exits_;
    Length reach_ = 0;
    unsigned visits_ = 0;
};

std::optional<Summary> Summaries::from_fewer_exceptions(Id id, Id frontier) {
    const Expr& expr = exprs_[id];
    bool has_tail = expr.kind == Expr::Concat;
    const Expr& head = has_tail ? exprs_[expr.a] : expr;
    if (head.kind != Expr::Difference) return std::nullopt;

    Id words = head.b, loose = head.a;
    if (!exprs_[words].finite) {
        if (exprs_[words].kind != Expr::Union) return std::nullopt;
        SmallVector<Id> finite, others;
        for (Id part : exprs_.parts(words)) (exprs_[part].finite ? finite : others).push(part);
        if (finite.empty()) return std::nullopt;
        words = exprs_.either(finite);
        loose = exprs_.except(loose, exprs_.either(others));
    }
    if (has_tail) loose = exprs_.concat(loose, expr.b);
    if (exprs_.shortest(loose) == kNever) return std::nullopt;

    // Until it reads the byte that ends all the words, an endless terminal can always avoid them.
    const Expr& excluded = exprs_[words];
    Comparison::Agreement agreed;
    if (!has_tail && excluded.last >= 0 &&
        endless_before(loose, static_cast<uint8_t>(excluded.last))) {
        agreed.ending = excluded.last;
    }
    ByteSet starts = has_tail && excluded.nullable ? ByteSet::all() : *excluded.first;
    auto summary = Comparison(*this).run(id, loose, frontier, starts, agreed);
    if (summary && agreed.ending >= 0) summary->reach = plus(summary->reach, excluded.slack);
    return summary;
}

std::optional<Summary> Summaries::from_looser_counts(Id id, Id frontier) {
    const Expr& expr = exprs_[id];
    Length longest = vocabulary_.longest_token();
    auto [loose, horizon] = exprs_.relax(id, expr.plain ? longest + 1 : kUnbounded);
    // At the root, a slice does better with a small count of characters.
    Length least = frontier == frontiers_.root() && expr.plain ? kUsualToken : kUsualToken / 2;
    least = std::min(least, longest * 3 / 4);
    if (loose == id || horizon < least) return std::nullopt;
    // In an intersection, a token must also leave room for the way to finish after it.
    if (!expr.plain) horizon -= std::min(horizon, of(loose, frontier).reach);
    ByteSet starts = horizon >= longest ? ByteSet{} : *exprs_[loose].first;
    if (horizon < least) return std::nullopt;
    return Comparison(*this).run(id, loose, frontier, starts, {.horizon = horizon});
}

// Whether each state that `expr` reaches without `byte` has infinitely many ways to finish.
bool Summaries::endless_before(Id expr, uint8_t byte) {
    return endless_.get(pair_key(expr, byte), [&] {
        Numbering states;
        states.number(expr);
        for (Id i = 0; i < states.size(); ++i) {
            Id state = low_of(states.key(i));
            if (!exprs_[state].endless || i == kFewStates) return false;
            ByteSet left = *exprs_[state].first;
            left.remove(byte);
            exprs_.each_next(state, left, [&](const ByteSet&, Id next) {
                if (next != kNothing) states.number(next);
            });
        }
        return true;
    });
}

}  // namespace formcast
