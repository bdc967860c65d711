#include "mask/masks.hpp"

#include <ranges>

// Compiled for several instruction sets, of which the loader picks the best that the CPU has.
// Elsewhere the baseline (NEON, SSE2) serves, and the sanitizers cannot run such a choice.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define FORMCAST_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FORMCAST_VECTORIZED
#endif

namespace formcast {
namespace {

// CharClasses enough to make an open-ended key differ from all the others that fit in memory.
constexpr Length kDistinguishing = 8;

FORMCAST_VECTORIZED void add_layer(Word* __restrict words, const Word* __restrict layer,
                                   size_t count) {
    for (size_t i = 0; i < count; ++i) words[i] |= layer[i];
}

}  // namespace

void Mask::write(Word* words, size_t count) const {
    if (base) std::copy_n(base, count, words);
    else std::fill_n(words, count, 0);
    for (TokenId token : not_in_base) clear_bit(words, token);
    for (const Word* layer : layers) add_layer(words, layer, count);
    for (View<TokenId> list : lists) {
        for (TokenId token : list) set_bit(words, token);
    }
    for (TokenId token : vetoed) clear_bit(words, token);
}

// Follows all tokens at once through the terminals that they cross, as if any key were new. The
// few tokens for which that could matter are noted as suspects, and then read one by one.
class Masks::Builder {
  public:
    explicit Builder(Masks& owner)
        : owner_(owner),
          exprs_(owner.exprs_),
          parser_(owner.parser_),
          pool_(owner.resources_.pool),
          frontiers_(owner.summaries_.frontiers()),
          trie_(owner.vocabulary_.trie()) {}

    const Mask* build(Id state) {
        visit(state, frontiers_.root(), nullptr);
        add_specials(state);
        lay_out();
        if (!suspects_.empty()) check_suspects(state);
        return pool_.keep(mask_);
    }

  private:
    // The subparses that a visit is within, from the innermost outwards.
    struct Within {
        const Subparse& subparse;
        Id frame;
        const Within* outer;
        Length tail;  // the length of all that follows the subparse
        Id serial;
    };

    void visit(Id state, Id frontier, const Within* within) {
        const ByteSet& bytes =
            frontier == frontiers_.root() ? undecided_ : frontiers_.bytes(frontier);
        owner_.resources_.fuel.spend(1 + parser_[state].items.size() / 4);
        // Subparses come last, and a key that may be anything leaves little for the listed ones to
        // add.
        for (Item item : parser_[state].items | std::views::reverse) {
            Length tail = plus(parser_.frames[item.frame].length, within ? within->tail : 0);
            if (item.is_subparse()) {
                const Subparse& subparse = parser_.subparses[item];
                if (!parser_[subparse.inner].first.meets(bytes)) continue;
                tail = plus(tail, subparse.is_key() ? plus(subparse.tail, kDistinguishing) : 0);
                if (subparse.is_key()) watch(subparse, frontier, tail);
                Within inner{subparse, item.frame, within, tail, ++subparses_entered_};
                visit(subparse.inner, frontier, &inner);
            } else if (exprs_[item.head].first->meets(bytes)) {
                const Summary& summary = owner_.summaries_.of(item.head, frontier);
                undecided_ &= ~summary.whole.ascii();
                if (summary.bits || !summary.tokens.empty())
                    add(summary, plus(summary.reach, tail), within);
                if (summary.exits != kNowhere) go_on(item.frame, summary.exits, within);
            }
        }
    }

    void go_on(Id frame, Id frontier, const Within* within) {
        Id state = parser_.after(frame);
        const State& next = parser_[state];
        if (next.first.meets(frontiers_.bytes(frontier))) {
            Id place = places_.number(pair_key(state, frontier));
            if (!visited_.insert(pair_key(place, within ? within->serial : 0))) return;
            if (next.approximation == Approximation::Full) {
                frontiers_.each(frontier, next.first,
                                [&](Id node) { suspects_.push(trie_[node].run); });
            }
            approximate_ |= next.approximation == Approximation::Mild;
            visit(state, frontier, within);
        }
        if (next.can_end && within) {
            Subparse unkept = within->subparse;
            unkept.text = Subparse::kUnkept;
            go_on(parser_.keys.leave(unkept, within->frame), frontier, within->outer);
        }
    }

    void add(const Summary& summary, Length reach, const Within* within) {
        parts_.push(&summary);
        mask_.reach = std::max(mask_.reach, reach);
        for (; within; within = within->outer) {
            mask_.near_cap |=
                within->subparse.tokens_left <= plus(reach - std::min(reach, within->tail), 1);
        }
    }

    // Finds the tokens that go along a used key to its end, or to where no other key is left.
    void watch(const Subparse& key, Id frontier, Length tail) {
        bool open_ended = parser_.keys.member_set(key).open_ended;
        Id forbidden = key.forbidden;
        if (parser_.frames[key.owner].at.memory == Progress::Vague) {
            if (!open_ended) return;  // all the tokens here are suspects already
            forbidden = exprs_.anything();
        }
        if (forbidden == kNothing) return;
        frontiers_.each(frontier, *exprs_[forbidden].first & parser_[key.inner].first,
                        [&](Id node) { watch(node, key.inner, forbidden, open_ended, tail); });
    }

    void watch(Id id, Id inner, Id forbidden, bool open_ended, Length tail) {
        const Trie::Node& node = trie_[id];
        int16_t last = exprs_[forbidden].last;
        if (open_ended && last >= 0 && !node.below.may_hold(static_cast<unsigned>(last))) return;
        owner_.resources_.fuel.spend();
        forbidden = exprs_.next(forbidden, node.byte);
        inner = parser_.step(inner, node.byte);
        if (forbidden == kNothing || inner == kDead) return;
        Length distance = open_ended ? 0 : parser_.keys.distance(inner, forbidden);
        if (distance == kNever || (parser_[inner].can_end && exprs_[forbidden].nullable)) {
            return suspects_.push(node.run);
        }
        mask_.reach = std::max(mask_.reach, plus(distance, tail));
        trie_.each_child(node, *exprs_[forbidden].first,
                         [&](Id child) { watch(child, inner, forbidden, open_ended, tail); });
    }

    void add_specials(Id state) {
        if (parser_[state].can_end) lists_.push(owner_.vocabulary_.end_tokens());
        if (!parser_[state].has_special) return;
        std::vector<TokenId> tokens;
        parser_.add_specials(state, tokens);
        std::erase_if(tokens, [&](TokenId token) { return !leads_on(state, token); });
        lists_.push(pool_.keep_all(tokens));
    }

    bool leads_on(Id state, TokenId token) {
        Id next = parser_.read(state, token);
        if (next != kDead) mask_.reach = std::max(mask_.reach, parser_[next].length);
        return next != kDead;
    }

    void lay_out() {
        if (approximate_) mask_.reach = plus(mask_.reach, kDistinguishing);
        SmallVector<const Word*> layers;
        parts_.sort_unique();
        for (const Summary* part : parts_) {
            if (!part->bits) {
                lists_.push(part->tokens);
            } else if (!part->tokens.empty() && !mask_.base) {
                mask_.base = part->bits;
                mask_.not_in_base = part->tokens;
            } else {
                layers.push(owner_.summaries_.solid(*part));
            }
        }
        layers.sort_unique();
        while (layers.size() > 1) {
            const Word* both = owner_.united(layers[layers.size() - 2], layers.back());
            if (!both) break;
            layers.pop();
            layers.back() = both;
        }
        if (!mask_.base && !layers.empty()) mask_.base = layers.pop();
        mask_.layers = pool_.keep_all(layers);
        mask_.lists = pool_.keep_all(lists_);
    }

    void check_suspects(Id state) {
        std::vector<Word>& words = owner_.scratch_;
        words.resize(owner_.vocabulary_.words());
        mask_.write(words.data(), words.size());
        SmallVector<TokenId, 64> vetoed;
        for (Run run : suspects_) {
            owner_.resources_.fuel.spend(1 + (run.end - run.start) / 8);
            for (TokenId token : trie_.tokens(run)) {
                if (!has_bit(words.data(), token)) continue;
                clear_bit(words.data(), token);
                if (!leads_on(state, token)) vetoed.push(token);
            }
        }
        mask_.vetoed = pool_.keep_all(vetoed);
    }

    Masks& owner_;
    Expressions& exprs_;
    Parser& parser_;
    Pool& pool_;
    const Frontiers& frontiers_;
    const Trie& trie_;
    Mask mask_;
    ByteSet undecided_ = frontiers_.bytes(frontiers_.root());  // not all their tokens are in yet
    SmallVector<const Summary*, 32> parts_;
    SmallVector<View<TokenId>, 32> lists_;
    SmallVector<Run> suspects_;
    Numbering places_, visited_;
    Id subparses_entered_ = 0;
    bool approximate_ = false;
};

// The same few bitsets meet in many masks, as digits and white space do, and one is written in half
// the time of two. Gives null the first time, since many pairs never meet again.
const Word* Masks::united(const Word* a, const Word* b) {
    auto [entry, is_new] = unions_.try_emplace({a, b}, nullptr);
    if (is_new || entry->second) return entry->second;
    Word* bits = resources_.pool.allocate<Word>(vocabulary_.words());
    std::copy_n(a, vocabulary_.words(), bits);
    add_layer(bits, b, vocabulary_.words());
    return entry->second = bits;
}

const Mask& Masks::of(Id state) {
    std::atomic<const Mask*>& mask = parser_[state].mask;
    if (!mask.load(std::memory_order_relaxed))
        mask.store(Builder(*this).build(state), std::memory_order_release);
    return *mask.load(std::memory_order_relaxed);
}

}  // namespace formcast
