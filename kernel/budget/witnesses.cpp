#include "budget/witnesses.hpp"

namespace formcast {
namespace {

constexpr Length kLongWitness = 1 << 17;  // past this many bytes, a token is counted for each
constexpr size_t kLongToken = 16;         // a longer one is not worth cutting up again
constexpr Link kEndOfText;

// The order in which bytes are tried: a quote is the likeliest to close something, and the rest
// make a readable filling where some text is required.
constexpr ByteSet kPreferred[] = {ByteSet::range('"', '"'), ByteSet::range('a', 'z'),
                                  ByteSet::range('0', '9'), ByteSet::range(' ', '~'),
                                  ByteSet::all()};

}  // namespace

// Looks for the token that leaves the least to write, by branch and bound on a part of the trie.
class Witnesses::GreedyChoice {
  public:
    GreedyChoice(Witnesses& owner, Id state)
        : owner_(owner),
          parser_(owner.parser_),
          trie_(owner.trie_),
          least_(parser_[state].length),
          floor_((least_ - 1) / kStride * kStride) {
        visit_children(trie_[Trie::kRoot], state);
    }

    TokenId token() const { return token_; }  // kNone if it found none that helps

  private:
    // No token crosses a multiple of this length, so the witnesses of a long run soon meet.
    static constexpr Length kStride = 1024;
    static constexpr size_t kTriedPerClass = 3;
    static constexpr unsigned kMaxDetours = 48;

    // The children of a node that lead to one state.
    struct Branch {
        Id state;
        std::array<Id, kTriedPerClass> tallest;  // those with the longest tokens below
        unsigned printable;
        Id last_printable;
    };
    using Branches = SmallVector<Branch, 8>;

    void visit_children(const Trie::Node& node, Id state) {
        owner_.resources_.fuel.spend();
        Length length = parser_[state].length;
        ByteSet bytes = parser_[state].first;
        if (parser_[state].remembers) {  // each byte would make a state of its own
            Symbol symbol = owner_.next_symbol(state);
            bytes = symbol < kSpecial ? ByteSet::only(symbol) : ByteSet{};
        }
        Branches branches;
        constexpr ByteSet kAscii = ByteSet::range(0, 0x7F);
        if (!sort_children(node, state, bytes & kAscii, branches))
            sort_children(node, state, bytes & ~kAscii, branches);
        for (const Branch& branch : branches) {
            if (parser_[branch.state].length >= length) continue;
            for (Id child : branch.tallest) {
                if (child != kNone) visit(child, branch.state);
            }
        }
        // A longer option may be one token, as `information` is beside `xqzj`. Only fixed text is
        // followed that way: more of a class of characters, or more spaces, would not help.
        if (parser_[state].capped) return;
        for (const Branch& branch : branches) {
            if (parser_[branch.state].length < length || branch.printable != 1) continue;
            if (node.byte == ' ' && trie_.byte(branch.last_printable) == ' ') continue;
            if (detours_++ < kMaxDetours) visit(branch.last_printable, branch.state);
        }
    }

    // Returns whether any of them brings the end nearer.
    bool sort_children(const Trie::Node& node, Id state, const ByteSet& bytes, Branches& branches) {
        bool nearer = false;
        trie_.each_child(node, bytes, [&](Id child) {
            uint8_t byte = trie_.byte(child);
            Id next = parser_.step(state, byte);
            if (next == kDead) return;
            nearer |= parser_[next].length < parser_[state].length;
            Branch* branch = std::ranges::find(branches, next, &Branch::state);
            if (branch == branches.end()) {
                branches.push({next, {kNone, kNone, kNone}});
                branch = &branches.back();
            }
            if (byte >= ' ' && byte <= '~') ++branch->printable, branch->last_printable = child;
            for (Id& held : branch->tallest) {
                if (held == kNone || trie_[child].height > trie_[held].height)
                    std::swap(held, child);
                if (child == kNone) break;
            }
        });
        return nearer;
    }

    void visit(Id id, Id state) {
        const Trie::Node& node = trie_[id];
        Length length = parser_[state].length;
        if (length < floor_ || least_ == floor_ || length >= plus(least_, node.height - 1)) return;
        if (View<TokenId> own = trie_.tokens(trie_.own(node)); !own.empty() && length < least_) {
            token_ = own[0];
            least_ = length;
        }
        if (length > floor_ && node.child_count) visit_children(node, state);
    }

    Witnesses& owner_;
    Parser& parser_;
    const Trie& trie_;
    TokenId token_ = kNone;
    Length least_;  // the length that `token_` leaves
    Length floor_;
    unsigned detours_ = 0;
};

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

const Link& Witnesses::link(Id state) {
    struct Place {
        Id state;  // kNone within a token
        Link link;
    };
    SmallVector<Place, 64> way;
    auto take = [&](Symbol symbol, bool within_token) {
        const State& from = parser_[state];
        way.push({within_token ? kNone : state,
                  {.symbol = symbol, .keyed = from.remembers, .unsure = from.guessing}});
        state = parser_.step(state, symbol);
    };
    while (!parser_[state = restrictions_.pare(state)].link && !parser_[state].can_end) {
        resources_.fuel.spend(4);
        TokenId token = GreedyChoice(*this, state).token();
        if (token == kNone) {
            take(next_symbol(state), false);
            continue;
        }
        std::string_view text = vocabulary_.text(token);
        size_t first = way.size();
        for (char byte : text) take(static_cast<uint8_t>(byte), way.size() > first);
        if (text.size() <= kLongToken) continue;
        Link& whole = way[first].link;
        whole.symbol = kSpecial + token;
        while (way.size() > first + 1) whole.unsure |= way.pop().link.unsure;
    }
    const Link* rest = parser_[state].can_end ? &kEndOfText : parser_[state].link;
    while (!way.empty()) {
        Place place = way.pop();
        rest = prepend(place.link, rest);
        if (place.state != kNone) parser_[place.state].link = rest;
    }
    return *rest;
}

// Picks the first token, given that every later link has its own.
const Link* Witnesses::prepend(Link link, const Link* rest) {
    link.next = rest;
    link.cost = kNever;
    link.keyed |= rest->keyed;
    link.unsure |= rest->unsure;
    auto offer = [&](TokenId token, const Link* after) {
        if (plus(after->cost, 1) > link.cost) return;
        link.cost = plus(after->cost, 1);
        link.token = token;
        link.after_token = after;
    };
    if (link.symbol >= kSpecial) offer(link.symbol - kSpecial, rest);
    Id node = Trie::kRoot;
    for (const Link* at = &link; at->next && at->symbol < kSpecial; at = at->next) {
        node = trie_.child(trie_[node], static_cast<uint8_t>(at->symbol));
        if (node == kNone) break;
        View<TokenId> tokens = trie_.tokens(trie_.own(trie_[node]));
        if (!tokens.empty()) offer(tokens[0], at->next);
    }
    return resources_.pool.keep(link);
}

// Null where only a token for each byte is sure to be enough.
const Link* Witnesses::sure_link(Id state) {
    if (parser_[state].length > kLongWitness) return nullptr;
    if (parser_[state].crowded && !vocabulary_.has_gaps()) return nullptr;
    const Link& first = link(state);
    return first.unsure ? nullptr : &first;
}

Length Witnesses::cost(Id state) {
    const Link* first = sure_link(state);
    return first ? first->cost : parser_[state].length;
}

std::vector<TokenId> Witnesses::tokens(Id state) {
    std::vector<TokenId> tokens;
    const Link* at = sure_link(state);
    for (; at && at->next && at->cost != kNever; at = at->after_token) tokens.push_back(at->token);
    return tokens;
}

size_t Witnesses::effort(Id state) {
    const Link* first = sure_link(state);
    return first && first->keyed ? parser_[state].length : 1;
}

// Where bytes are missing, a token for each byte proves nothing, and a search may pass any key.
bool Witnesses::serves_all(Id state) {
    if (!vocabulary_.has_gaps() || parser_[state].length > kLongWitness) return true;
    const Link* first = sure_link(state);
    return first && first->cost != kNever;
}

}  // namespace formcast
