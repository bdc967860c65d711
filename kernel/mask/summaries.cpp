// Summaries by one walk of the trie beside the terminal's DFA. Delta masks and slices are tried
// first, since each saves most of that walk.
#include "mask/summaries.hpp"

namespace formcast {
namespace {

constexpr uint16_t kHot = 48;  // visits before a state is worth a table

// A subtree this low and bushy, as that of a digit is, has fewer kinds of text than tokens.
constexpr Length kLow = 4;
constexpr unsigned kBushy = 8;

}  // namespace

class Summaries::Walk {
  public:
    explicit Walk(Summaries& owner) : owner_(owner), exprs_(owner.exprs_), trie_(owner.trie_) {}

    Summary run(Id expr, Id frontier) {
        owner_.frontiers_.each(frontier, *exprs_[expr].first, [&](Id node) { start(node, expr); });
        Summary summary = finish(expr);
        owner_.store_tokens(summary, runs_);
        return summary;
    }

    // From the start of every token. Of those that the slice covers, `kept` stay in the terminal.
    Summary run(Id expr, const Slice& slice, const Word* kept) {
        reach_ = exprs_[expr].table->reach;
        CharClasses whole = kept ? CharClasses{} : slice.guarantee.classes;
        for (uint32_t place = 0; place < slice.rest.size(); place = slice.rest[place].end) {
            if (!visit_rest(slice.rest, place, slice.rest[place].end, expr, false))
                whole.remove(CharClasses::of(slice.rest[place].byte));
        }
        Summary summary = finish(expr);
        summary.whole = whole;
        summary.bits = slice.covered;
        if (runs_.empty() && !kept) return summary;
        size_t words = owner_.vocabulary_.words();
        Word* bits = owner_.resources_.pool.allocate<Word>(words);
        if (kept) std::transform(kept, kept + words, slice.covered, bits, std::bit_and{});
        else std::copy_n(slice.covered, words, bits);
        for (Run run : runs_) {
            for (TokenId token : trie_.tokens(run)) set_bit(bits, token);
        }
        summary.bits = bits;
        return summary;
    }

  private:
    Summary finish(Id expr) {
        exits_.sort_unique();
        // A token may also stop within the last character of a subtree that was taken whole.
        Length reach = exprs_[expr].plain ? exprs_[expr].slack : plus(reach_, 3);
        return {.exits = owner_.frontiers_.intern(exits_), .reach = reach};
    }

    const TransitionTable* table_of(Id state) {
        Expr& expr = exprs_[state];
        if (++visits_ % 16 == 0) owner_.resources_.fuel.spend();
        if (!expr.table && ++expr.heat >= kHot && expr.kind != Expr::Text)
            expr.table = owner_.tables_.make(state);
        return expr.table;
    }

    // As `visit`, but goes down fixed text without deriving it: most of an object's keys are never
    // read.
    void start(Id id, Id state) {
        reach_ = std::max(reach_, exprs_.shortest(state));
        for (;;) {
            bool has_tail = exprs_[state].kind == Expr::Concat;
            const Expr& head = exprs_[has_tail ? exprs_[state].a : state];
            if (head.kind != Expr::Text) return void(visit(id, state));
            for (uint32_t i = 1; i < head.c; ++i) {
                take(trie_.own(trie_[id]));
                id =
                    trie_.child(trie_[id], static_cast<uint8_t>(pair_key(head.b, head.a) >> 8 * i));
                if (id == kNone) return;
            }
            state = has_tail ? exprs_[state].b : kEmpty;
            if (exprs_[state].nullable || !exprs_[state].first->single())
                return void(arrive(trie_[id], state));
            take(trie_.own(trie_[id]));
            id = trie_.child(trie_[id], exprs_[state].first->lowest());
            if (id == kNone) return;
        }
    }

    // As `visit`, for each of some sibling entries.
    bool visit_rest(View<Slice::Entry> entries, uint32_t place, uint32_t end, Id state,
                    bool may_exit) {
        bool all_inside = true;
        for (const ByteSet& first = *exprs_[state].first; place < end; place = entries[place].end) {
            Slice::Entry entry = entries[place];
            bool inside = first.has(entry.byte);
            if (inside && !entry.covered) {
                inside = visit(entry.node, state);
            } else if (inside) {
                const TransitionTable* table = table_of(state);
                Id next = table ? table->next[entry.byte] : exprs_.next(state, entry.byte);
                inside = visit_rest(entries, place + 1, entry.end, next, exprs_[next].nullable);
            }
            if (!inside && may_exit) exits_.push(owner_.frontiers_.entry(entry.node));
            all_inside &= inside;
        }
        return all_inside;
    }

    // Reads the node's byte in `state`. Returns whether all the tokens below stay in the terminal.
    bool visit(Id id, Id state) {
        const Trie::Node& node = trie_[id];
        const TransitionTable* table = table_of(state);
        if (table && table->covers(node)) {
            reach_ = std::max(reach_, table->reach);
            take(node.run);
            return true;
        }
        Id next = table ? table->next[node.byte] : exprs_.next(state, node.byte);
        return next != kNothing && arrive(node, next);
    }

    // The rest of `visit`, once the node's byte has led to `next`.
    bool arrive(const Trie::Node& node, Id next) {
        const Expr& to = exprs_[next];
        reach_ = std::max(reach_, exprs_.shortest(next));
        if (node.height <= kLow && node.child_count >= kBushy && node.below.is_ascii() &&
            takes_all(next, node.below.ascii(), node.height - 1)) {
            take(node.run);
            return true;
        }
        take(trie_.own(node));

        unsigned inside = 0;
        if (to.nullable) {
            // Where all the tokens below are allowed anyway, what follows the terminal can add
            // none.
            for (Id child = node.children; child < node.children + node.child_count; ++child) {
                if (to.first->has(trie_.byte(child)) && visit(child, next)) ++inside;
                else exits_.push(owner_.frontiers_.entry(child));
            }
        } else {
            trie_.each_child(node, *to.first, [&](Id child) { inside += visit(child, next); });
        }
        return inside == node.child_count;
    }

    // Whether every text of these bytes, up to this length, stays in the terminal.
    bool takes_all(Id state, const ByteSet& bytes, Length length) {
        if (bytes.meets(~*exprs_[state].first)) return false;
        owner_.resources_.fuel.spend();
        bool all = true;
        exprs_.each_next(state, bytes, [&](const ByteSet&, Id next) {
            all = all && next != kNothing && (length == 1 || takes_all(next, bytes, length - 1));
            if (all) reach_ = std::max(reach_, exprs_.shortest(next));
        });
        return all;
    }

    void take(Run run) {
        if (!runs_.empty() && runs_.back().end == run.start) runs_.back().end = run.end;
        else if (run.start != run.end) runs_.push(run);
    }

    Summaries& owner_;
    Expressions& exprs_;
    const Trie& trie_;
    SmallVector<Run, 64> runs_;
    SmallVector<Frontiers::Entry, 256> exits_;
    Length reach_ = 0;
    unsigned visits_ = 0;
};

Summaries::Summaries(Resources& resources, Expressions& exprs, TransitionTables& tables,
                     const Vocabulary& vocabulary)
    : resources_(resources),
      exprs_(exprs),
      vocabulary_(vocabulary),
      trie_(vocabulary.trie()),
      frontiers_(resources, trie_),
      tables_(tables),
      slices_(resources, vocabulary, false),
      summaries_(resources.pool),
      endless_(resources.pool) {}

Summary Summaries::summarize(Id expr, Id frontier) {
    resources_.fuel.spend(2);
    if (auto summary = from_fewer_exceptions(expr, frontier)) return *summary;
    if (auto summary = from_looser_counts(expr, frontier)) return *summary;
    if (auto summary = from_slice(expr, frontier)) return *summary;
    return Walk(*this).run(expr, frontier);
}

std::optional<Summary> Summaries::from_slice(Id id, Id frontier) {
    Expr& expr = exprs_[id];
    auto wide = [&](CharClasses classes) { return vocabulary_.is_wide(classes); };
    if (frontier != frontiers_.root() || !wide(CharClasses::of_ascii(*expr.first)))
        return std::nullopt;
    if (!expr.table) expr.table = tables_.make(id);
    const TransitionTable& table = *expr.table;
    if (table.counts && wide(table.brief.classes)) {
        return Walk(*this).run(id, slices_.of({table.brief.classes, kLong}),
                               vocabulary_.short_tokens(table.brief.length));
    }
    bool loops = table.loop.classes.count() >= table.lasting.classes.count() ||
                 table.lasting.length < kUsualToken;
    const Guarantee& best = loops ? table.loop : table.lasting;
    if (!wide(best.classes)) return std::nullopt;
    return Walk(*this).run(id, slices_.of(best), nullptr);
}

void Summaries::store_tokens(Summary& summary, std::span<Run> runs) {
    // Runs overlap where one node of a frontier lies below another.
    if (!std::ranges::is_sorted(runs)) std::ranges::sort(runs);
    size_t count = 0;
    for (uint32_t end = 0; Run& run : runs) {
        run = {std::max(run.start, end), std::max(run.end, end)};
        count += run.end - run.start;
        end = run.end;
    }
    resources_.fuel.spend(count / 128);
    if (count <= kFewTokens) {
        TokenId* next = resources_.pool.allocate<TokenId>(count);
        summary.tokens = {next, count};
        for (Run run : runs) next = std::ranges::copy(trie_.tokens(run), next).out;
        return;
    }
    Word* bits = resources_.pool.allocate<Word>(vocabulary_.words());
    vocabulary_.write_runs(runs, bits);
    summary.bits = bits;
}

const Word* Summaries::solid(const Summary& summary) {
    if (summary.tokens.empty()) return summary.bits;
    resources_.fuel.spend(vocabulary_.words() / 64);
    Word* bits = resources_.pool.allocate<Word>(vocabulary_.words());
    std::copy_n(summary.bits, vocabulary_.words(), bits);
    for (TokenId token : summary.tokens) clear_bit(bits, token);
    return bits;
}

}  // namespace formcast
