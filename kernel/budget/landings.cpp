#include "budget/landings.hpp"

namespace formcast {

// `after` for many tokens at once.
class Landings::Walk {
  public:
    enum Mode {
        Terminal,  // of one terminal by itself; it stops where a token goes past its end
        Shared,    // it forgets keys, and stops where that could matter
        Exact,
    };

    // What holds on the way down the trie.
    struct Path {
        Id reference = kNone;  // where the state becomes this one, the tokens below have landed
        const Plateau* flat = nullptr;
        bool narrowed = false;  // keys have been narrowed to a few, so a refusal proves nothing
    };

    Walk(Landings& owner, Mode mode)
        : owner_(owner), parser_(owner.parser_), trie_(owner.vocabulary_.trie()), mode_(mode) {}

    void visit_all(Id state) {
        if (mode_ == Shared) {
            if (Id expr = owner_.sole_terminal(state); expr != kNone) return cross(state, expr);
        }
        Id reference = reference_for(state);
        const Plateau* plateau = plateau_of(reference);
        CharClasses starts = CharClasses::of_ascii(parser_[state].first);
        if (!plateau || !owner_.vocabulary_.is_wide(plateau->classes & starts))
            return visit_children({Trie::kRoot, 0, state}, {});

        Length longest = plateau->levels_off ? kLong : static_cast<Length>(plateau->stairs.size());
        const Slice& slice = owner_.slices_.of({plateau->classes, longest});
        land_in_bulk(*plateau, slice);
        visit_rest(slice.rest, 0, static_cast<uint32_t>(slice.rest.size()), 0, state);
        if (reference != state) visit_children({Trie::kRoot, 0, state}, {reference});
    }

    void visit(Stop at, Path path) {
        uint8_t byte = trie_.byte(at.node);
        Id next = step(at.state, byte);
        if (path.reference != kNone) path.reference = step(path.reference, byte);
        if (next == path.reference && !path.narrowed) return;
        if (!arrive(at, next, path.narrowed) || !trie_[at.node].child_count) return;
        if (next != at.state) path.flat = nullptr;
        visit_children({at.node, at.depth + 1, next}, path);
    }

    void land(View<TokenId> tokens, Id state) { groups_.add(state, tokens); }

    Walked finish(View<Landing> others = {}) {
        Pool& pool = owner_.resources_.pool;
        whole_.append(others);
        return {groups_.keep(pool, whole_), pool.keep_all(stops_)};
    }

  private:
    static constexpr uint32_t kManyTokens = 32;

    Id step(Id state, uint8_t byte) {
        Id next = parser_.step(state, byte);
        return mode_ == Shared ? owner_.restrictions_.forget(next) : next;
    }

    // At the start of a key, a few names are special. The plateau is then that of the state after
    // some other letter, and only the paths on which the two states differ are walked.
    Id reference_for(Id state) {
        const State& start = parser_[state];
        if (!start.first.has('Z') || (!start.remembers && start.items.size() == 1)) return state;
        Id next = step(state, 'Z');
        const Plateau *own = plateau_of(state), *later = plateau_of(next);
        bool better =
            later && later->is_flat() && (!own || later->classes.count() > own->classes.count());
        return better ? next : state;
    }

    // Takes what the terminal makes of the tokens by itself, and walks only those that leave it.
    void cross(Id state, Id expr) {
        const Walked& alone = owner_.terminal_walk(expr);
        Numbering known;
        SmallVector<Id> states;
        auto in_context = [&](Id lone) {
            Id place = known.number(lone);
            if (place == states.size())
                states.push(owner_.restrictions_.forget(owner_.with_terminal(state, lone)));
            return states[place];
        };
        for (Landing landing : alone.landings) {
            landing.state = owner_.settle(in_context(landing.state));
            whole_.push(landing);
        }
        for (Stop stop : alone.stops) {
            stop.state = in_context(stop.state);
            const State& after = parser_[stop.state];
            if (after.narrowed || after.first.has(trie_.byte(stop.node)))
                visit(stop, {.narrowed = after.narrowed});
        }
    }

    // `parent` has the depth and the state after its byte.
    void visit_children(Stop parent, Path path) {
        const Trie::Node& node = trie_[parent.node];
        const State& state = parser_[parent.state];
        path.narrowed |= state.narrowed;
        if (path.narrowed || path.reference != kNone || leaves_terminal(parent.state)) {
            path.flat = nullptr;
        } else if (!path.flat && mode_ != Exact && node.run.end - node.run.start >= kManyTokens &&
                   !state.first.single()) {
            const Plateau* plateau = plateau_of(parent.state);
            if (plateau && plateau->is_flat()) path.flat = plateau;
        }
        bool every = path.narrowed || leaves_terminal(parent.state);
        trie_.each_child(node, every ? ByteSet::all() : state.first, [&](Id id) {
            const Trie::Node& child = trie_[id];
            if (path.flat && !child.splits && child.below.within(path.flat->classes))
                land(trie_.tokens(child.run), owner_.settle(path.flat->stairs[0]));
            else visit({id, parent.depth, parent.state}, path);
        });
    }

    // As `visit`, for some sibling entries of a slice.
    void visit_rest(View<Slice::Entry> entries, uint32_t index, uint32_t end, uint32_t depth,
                    Id state) {
        for (bool narrowed = parser_[state].narrowed; index < end; index = entries[index].end) {
            Slice::Entry entry = entries[index];
            Stop at{entry.node, depth, state};
            if (!entry.covered || narrowed) {
                visit(at, {.narrowed = narrowed});
            } else if (Id next = step(state, entry.byte); arrive(at, next, false)) {
                visit_rest(entries, index + 1, entry.end, depth + 1, next);
            }
        }
    }

    bool leaves_terminal(Id state) const { return mode_ == Terminal && parser_[state].can_end; }

    // Lands the tokens that end at a node whose byte led to `next`. Returns whether to go on.
    bool arrive(Stop at, Id next, bool narrowed) {
        if (++visits_ % 8 == 0) owner_.resources_.fuel.spend();
        bool doubtful =
            mode_ == Shared && (next == kDead ? narrowed : !owner_.stands_for_all(next, at.node));
        if (doubtful || leaves_terminal(at.state)) {
            stops_.push(at);
            return false;
        }
        if (next == kDead) return false;
        View<TokenId> own = trie_.tokens(trie_.own(trie_[at.node]));
        if (!own.empty()) land(own, owner_.settle(next));
        return true;
    }

    const Plateau* plateau_of(Id state) {
        if (parser_[state].narrowed || parser_[state].approximation != Approximation::None)
            return nullptr;
        const Plateau& plateau = owner_.plateaus_.of(state);
        auto stands_for_all = [&](Id stair) {
            return parser_[stair].approximation == Approximation::None &&
                   !parser_[stair].narrowed && !parser_[stair].remembers &&
                   !leaves_terminal(stair) && owner_.witnesses_.serves_all(owner_.settle(stair));
        };
        return !plateau.stairs.empty() && std::ranges::all_of(plateau.stairs, stands_for_all)
                   ? &plateau
                   : nullptr;
    }

    void land_in_bulk(const Plateau& plateau, const Slice& slice) {
        const Word* shorter = nullptr;
        for (Length count = 1; count <= plateau.stairs.size(); ++count) {
            bool is_last = count == plateau.stairs.size();
            const Word* within = is_last ? nullptr : owner_.vocabulary_.short_tokens(count);
            whole_.push(
                {owner_.settle(plateau.stairs[count - 1]), {}, slice.covered, within, shorter});
            shorter = within;
        }
    }

    Landings& owner_;
    Parser& parser_;
    const Trie& trie_;
    Mode mode_;
    Grouping groups_;
    SmallVector<Landing> whole_;  // those that need no grouping
    SmallVector<Stop> stops_;
    unsigned visits_ = 0;
};

// The state's one terminal if that is wide and ends only at a mark, as a string does; else kNone.
Id Landings::sole_terminal(Id id) {
    const State& state = parser_[id];
    if (state.items.size() != 1 || state.remembers || vocabulary_.has_gaps()) return kNone;
    Item item = state.items[0];
    if (item.is_subparse()) {
        const Subparse& part = parser_.subparses[item];
        bool settled = !part.is_key() || part.reserved != kNone;
        return settled ? sole_terminal(part.inner) : kNone;
    }
    const Expr& expr = exprs_[item.head];
    return Restrictions::is_wide(expr) && !expr.nullable && expr.last >= 0 ? item.head : kNone;
}

// What becomes of the state when its sole terminal, by itself, comes to `lone`.
Id Landings::with_terminal(Id state, Id lone) {
    Item item = parser_[state].items[0];
    Parser::Items items;
    SmallVector<Id> ended;
    if (item.is_subparse()) {
        Subparse part = parser_.subparses[item];
        part.inner = with_terminal(part.inner, lone);
        part.text = Subparse::kUnkept;
        if (!parser_[part.inner].items.empty())
            items.push({parser_.subparses.head_of(part), item.frame});
        if (parser_[part.inner].can_end) ended.push(parser_.keys.leave(part, item.frame));
    } else {
        for (Item rest : parser_[lone].items) items.push({rest.head, item.frame});
        if (parser_[lone].can_end) ended.push(item.frame);
    }
    return parser_.gather(items, Approximation::None, ended);
}

const Landings::Walked& Landings::terminal_walk(Id expr) {
    return terminal_walks_.get(expr, [&] {
        Parser::Items items;
        items.push({expr, kDone});
        Walk walk(*this, Walk::Terminal);
        walk.visit_all(parser_.state_of(items, false, Approximation::None));
        return walk.finish();
    });
}

View<Landing> Landings::of(Id state) {
    Id forgotten = restrictions_.forget(state);
    const Walked& shared = walks_.get(forgotten, [&] {
        Walk walk(*this, Walk::Shared);
        walk.visit_all(forgotten);
        return walk.finish();
    });
    if (shared.stops.empty() && !parser_[state].has_special) return shared.landings;
    return landings_.get(state, [&] { return complete(state, shared); });
}

View<Landing> Landings::exactly(Id state) {
    return exact_landings_.get(state, [&] {
        const Trie& trie = vocabulary_.trie();
        SmallVector<Stop> starts;
        trie.each_child(trie[Trie::kRoot], parser_[state].first,
                        [&](Id node) { starts.push({node, 0}); });
        return complete(state, {.stops = starts});
    });
}

// Adds the special tokens, and those at which a walk stopped, as the true state reads them.
View<Landing> Landings::complete(Id state, const Walked& shared) {
    Walk walk(*this, Walk::Exact);
    const Trie& trie = vocabulary_.trie();
    for (Stop stop : shared.stops) {
        std::string_view text = vocabulary_.text(trie.tokens(trie[stop.node].run)[0]);
        stop.state = state;
        for (char byte : text.substr(0, stop.depth))
            stop.state = parser_.step(stop.state, static_cast<uint8_t>(byte));
        walk.visit(stop, {});
    }
    std::vector<TokenId> specials;
    parser_.add_specials(state, specials);
    for (const TokenId& token : resources_.pool.keep_all(specials)) {
        if (!vocabulary_.is_end(token) || !parser_[state].can_end)
            walk.land({&token, 1}, true_landing(state, token));
    }
    return walk.finish(shared.landings).landings;
}

Id Landings::after(Id state, TokenId token) {
    if (!vocabulary_.is_text(token)) return true_landing(state, token);
    Id at = restrictions_.forget(state), node = Trie::kRoot;
    for (char character : vocabulary_.text(token)) {
        auto byte = static_cast<uint8_t>(character);
        node = vocabulary_.trie().child(vocabulary_.trie()[node], byte);
        at = restrictions_.forget(parser_.step(at, byte));
        if (at == kDead || !stands_for_all(at, node)) return true_landing(state, token);
    }
    return settle(at);
}

// Whether a state that was reached at a trie node, with keys forgotten, can stand for the true one.
bool Landings::stands_for_all(Id state, Id node) {
    if (parser_[state].approximation != Approximation::None) return false;
    if (!vocabulary_.has_gaps()) return true;
    Run own = vocabulary_.trie().own(vocabulary_.trie()[node]);
    return own.start == own.end || witnesses_.serves_all(settle(state));
}

}  // namespace formcast
