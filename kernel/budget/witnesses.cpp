#include "budget/witnesses.hpp"

#include <queue>

namespace formcast {
namespace {

constexpr Length kLongWitness = 1 << 17;  // past this many bytes, a token is counted for each
constexpr size_t kDetourStates = 128;

// The order in which bytes are tried: a quote is the likeliest to close something, and the rest
// make a readable filling where some text is required.
constexpr ByteSet kPreferred[] = {ByteSet::range('"', '"'), ByteSet::range('a', 'z'),
                                  ByteSet::range('0', '9'), ByteSet::range(' ', '~'),
                                  ByteSet::all()};

}  // namespace

Symbol Witnesses::next_symbol(Id state) {
    Length length = parser_[state].length;
    ByteSet left = parser_[state].first;
    for (const ByteSet& spellable : {vocabulary_.singles(), ByteSet::all()}) {
        for (const ByteSet& preferred : kPreferred) {
            while (left.meets(preferred & spellable)) {
                ByteSet same = left;
                uint8_t byte = (left & preferred & spellable).lowest();
                if (parser_[parser_.step(state, byte, same)].length < length) return byte;
                left &= ~same;
            }
        }
    }
    std::vector<TokenId> specials;
    parser_.add_specials(state, specials);
    std::ranges::sort(specials);
    for (TokenId token : specials) {
        if (parser_[parser_.step(state, kSpecial + token)].length < length) return kSpecial + token;
    }
    throw Error(Error::Limit,
                "the shortest valid text is longer than 2 GB: lower the minimum counts");
}

const Witnesses::Link& Witnesses::link(Id state) {
    SmallVector<uint64_t, 64> way;
    const Link* rest;
    while (!(rest = links_.find(state))) {
        resources_.fuel.spend(4);
        if (parser_[state].can_end) {
            links_.insert(state, {});
        } else {
            Symbol symbol = next_symbol(state);
            way.push(pair_key(state, symbol));
            state = parser_.step(state, symbol);
        }
    }
    while (!way.empty()) {
        uint64_t step = way.pop();
        auto [from, symbol] = std::pair(high_of(step), low_of(step));
        Link first{symbol, filler(from, symbol), rest, rest->unsure || parser_[from].guessing};
        segment(first);
        rest = &links_.insert(from, first);
    }
    return *rest;
}

// Without this, a least length of 400 would hold back 100 tokens that the model could use better.
Symbol Witnesses::filler(Id state, Symbol symbol) {
    if (symbol >= kSpecial || parser_[state].first.single() || parser_[state].remembers)
        return symbol;
    ByteSet same = ByteSet::all();
    Id next = parser_.step(state, static_cast<uint8_t>(symbol), same);
    for (char character : vocabulary_.fillers()) {
        auto byte = static_cast<uint8_t>(character);
        if (same.has(byte) || parser_.step(state, byte) == next) return byte;
    }
    return symbol;
}

// Picks the first token, given that every later link has its own.
void Witnesses::segment(Link& link) const {
    link.cost = kNever;
    auto offer = [&](TokenId token, const Link* after) {
        if (plus(after->cost, 1) > link.cost) return;
        link.cost = plus(after->cost, 1);
        link.token = token;
        link.after_token = after;
    };
    if (link.symbol >= kSpecial) return offer(link.symbol - kSpecial, link.next);
    // The later offer wins a tie, so a filler is used only where it saves a token.
    for (Symbol Link::* spelling : {&Link::filler, &Link::symbol}) {
        Id node = Trie::kRoot;
        for (const Link* at = &link; at->next && at->symbol < kSpecial; at = at->next) {
            node = trie_.child(trie_[node], static_cast<uint8_t>(at->*spelling));
            if (node == kNone) break;
            if (View<TokenId> tokens = trie_.tokens(trie_.own(trie_[node])); !tokens.empty()) {
                offer(tokens[0], at->next);
            }
        }
    }
}

Length Witnesses::direct_cost(Id state) {
    Length length = parser_[state].length;
    return length > kLongWitness || link(state).unsure ? length : link(state).cost;
}

Length Witnesses::find_cost(Id state) {
    Length cost = direct_cost(state);
    if (cost == kNever && state != kDead) {
        if (std::optional<View<TokenId>> way = detour(state))
            cost = static_cast<Length>(way->size());
    }
    return parser_[state].cost = cost;
}

std::vector<TokenId> Witnesses::tokens(Id state) {
    std::vector<TokenId> tokens;
    if (parser_[state].length > kLongWitness || link(state).unsure) return tokens;
    if (link(state).cost == kNever) {
        if (std::optional<View<TokenId>> way = detour(state))
            tokens.assign(way->begin(), way->end());
    } else {
        for (const Link* at = &link(state); at->next; at = at->after_token)
            tokens.push_back(at->token);
    }
    return tokens;
}

// The vocabulary cannot spell the shortest way to finish, so look for another, token by token.
std::optional<View<TokenId>> Witnesses::detour(Id start) {
    return detours_.get(start, [&]() -> std::optional<View<TokenId>> {
        Numbering states;
        std::vector<std::pair<Id, TokenId>> arrivals{
            {kNone, 0}};  // from which state, by which token
        std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> open;
        open.push(pair_key(0, states.number(start)));
        for (size_t tried = 0; !open.empty() && tried < kDetourStates; ++tried) {
            Id from = low_of(open.top()), state = low_of(states.key(from));
            open.pop();
            if (direct_cost(state) != kNever) {
                std::vector<TokenId> way = tokens(state);
                for (; from != 0; from = arrivals[from].first)
                    way.insert(way.begin(), arrivals[from].second);
                return resources_.pool.keep_all(way);
            }
            auto arrive = [&](Id next, TokenId token) {
                if (next == kDead || !states.insert(next)) return;
                open.push(pair_key(parser_[next].length, static_cast<Id>(arrivals.size())));
                arrivals.emplace_back(from, token);
            };
            auto walk = [&](auto& self, const Trie::Node& node, Id at) -> void {
                resources_.fuel.spend();
                for (TokenId token : trie_.tokens(trie_.own(node))) arrive(parser_.tick(at), token);
                trie_.each_child(node, parser_[at].first, [&](Id child) {
                    self(self, trie_[child], parser_.step(at, trie_.byte(child)));
                });
            };
            walk(walk, trie_[Trie::kRoot], state);
            std::vector<TokenId> specials;
            parser_.add_specials(state, specials);
            for (TokenId token : specials) arrive(parser_.read(state, token), token);
        }
        return std::nullopt;
    });
}

Id Witnesses::landing(Id state, TokenId token) {
    if (!vocabulary_.is_text(token)) return parser_.read(state, token);
    Id at = parser_.forget(state);
    for (char byte : vocabulary_.text(token)) {
        at = parser_.forget(parser_.step(at, static_cast<uint8_t>(byte)));
        if (parser_[at].approximation != Approximation::None) return parser_.read(state, token);
    }
    at = parser_.tick(at);
    return serves_all(at) ? at : parser_.read(state, token);
}

// Where bytes are missing, a token for each byte proves nothing, and a detour may pass any key.
bool Witnesses::serves_all(Id shared) {
    if (!vocabulary_.has_gaps() || parser_[shared].length > kLongWitness) return true;
    return !link(shared).unsure && link(shared).cost != kNever;
}

// `landing` for all tokens at once.
class Witnesses::PriceWalk {
  public:
    PriceWalk(Witnesses& owner, Id start)
        : owner_(owner), parser_(owner.parser_), trie_(owner.trie_), start_(start) {}

    View<Priced> run() {
        visit_children(trie_[Trie::kRoot], parser_.forget(start_), nullptr);
        return owner_.resources_.pool.keep_all(prices_);
    }

  private:
    static constexpr uint32_t kManyTokens = 32;

    void visit_children(const Trie::Node& parent, Id state, const CharClasses* loop) {
        if (!loop && parent.run.end - parent.run.start >= kManyTokens) loop = &loop_of(state);
        trie_.each_child(parent, parser_[state].first, [&](Id id) {
            const Trie::Node& node = trie_[id];
            if (++visits_ % 8 == 0) owner_.resources_.fuel.spend();
            if (loop && node.below.within(*loop)) {
                return price_all(node.run, parser_.tick(state));
            }
            Id next = step(state, node.byte);
            if (next == kDead) return;
            if (parser_[next].approximation != Approximation::None)
                return price_one_by_one(node.run);
            price_all(trie_.own(node), parser_.tick(next));
            visit_children(node, next, next == state ? loop : nullptr);
        });
    }

    Id step(Id state, uint8_t byte) { return parser_.forget(parser_.step(state, byte)); }

    // Only ASCII: a token that stops within a character lands elsewhere, at another cost.
    const CharClasses& loop_of(Id state) {
        return owner_.loops_.get(state, [&] {
            ByteSet loop;
            for (uint8_t byte = 0; byte < 0x80; ++byte) {
                if (step(state, byte) == state) loop.add(byte);
            }
            return CharClasses::of_ascii(loop);
        });
    }

    void price_all(Run run, Id shared) {
        if (run.start == run.end) return;
        if (owner_.serves_all(shared)) price(run, shared);
        else price_one_by_one(run);
    }

    void price_one_by_one(Run run) {
        owner_.resources_.fuel.spend(run.end - run.start);
        for (uint32_t place = run.start; TokenId token : trie_.tokens(run)) {
            price({place, place + 1}, parser_.read(start_, token));
            ++place;
        }
    }

    void price(Run run, Id landing) {
        Length cost = owner_.cost(landing);
        if (!prices_.empty() && prices_.back().cost == cost &&
            prices_.back().run.end == run.start) {
            prices_.back().run.end = run.end;
        } else {
            prices_.push_back({run, cost});
        }
    }

    Witnesses& owner_;
    Parser& parser_;
    const Trie& trie_;
    Id start_;
    std::vector<Priced> prices_;
    unsigned visits_ = 0;
};

View<Priced> Witnesses::prices(Id state) {
    return prices_.get(state, [&] { return PriceWalk(*this, state).run(); });
}

}  // namespace formcast
