// States hold no positions, or no two sequences would share one. So each item is followed here by
// itself, with the places where its captures opened and closed beside it.
#include "parser/captures.hpp"

namespace formcast {
namespace {

struct Found {
    Id node;
    size_t start, end;
};

class Reading {
  public:
    Reading(Epoch& epoch, View<Symbol> symbols)
        : epoch_(epoch), parser_(epoch.parser), symbols_(symbols) {}

    // The outermost captures, last first.
    std::vector<Found> run(Id state) {
        add_all(state, kNone);
        for (size_t place = 0; place < symbols_.size(); ++place) {
            epoch_.resources.fuel.refill();
            std::vector<Thread> threads = std::exchange(threads_, {});
            ended_ = std::nullopt;
            seen_.emplace();
            for (const Thread& thread : threads) advance(thread, place);
        }
        std::vector<Found> found;
        if (!ended_ && threads_.empty()) return found;
        if (!ended_ && threads_[0].opened != kClosed) {
            found.push_back(
                {parser_.subparses[threads_[0].item].owner, threads_[0].opened, symbols_.size()});
        }
        for (Id id = ended_ ? *ended_ : threads_[0].last; id != kNone; id = closed_[id].second) {
            found.push_back(closed_[id].first);
        }
        return found;
    }

  private:
    static constexpr size_t kClosed = ~size_t{0};

    struct Thread {
        Item item;
        Id last;  // the last capture that it closed
        size_t opened = kClosed;
    };

    void advance(Thread thread, size_t place) {
        ByteSet same;
        auto [head, frame] = parser_.advance(thread.item, symbols_[place], same);
        bool capturing = thread.item.is_subparse() && !parser_.subparses[thread.item].is_key();
        if (capturing) thread.opened = std::min(thread.opened, place);
        if (head != kNone) add({{head, thread.item.frame}, thread.last, thread.opened});
        if (frame == kNone) return;
        if (capturing) {
            closed_.push_back(
                {{parser_.subparses[thread.item].owner, thread.opened, place + 1}, thread.last});
            thread.last = static_cast<Id>(closed_.size() - 1);
        }
        add_all(parser_.after(frame), thread.last);
    }

    void add_all(Id state, Id last) {
        if (parser_[state].can_end && !ended_) ended_ = last;
        for (Item item : parser_[state].items) add({item, last});
    }

    void add(const Thread& thread) {
        epoch_.resources.fuel.spend();
        if (seen_->insert(pair_key(thread.item.head, thread.item.frame)))
            threads_.push_back(thread);
    }

    Epoch& epoch_;
    Parser& parser_;
    View<Symbol> symbols_;
    std::vector<Thread> threads_;
    std::optional<Numbering> seen_{std::in_place};
    std::optional<Id> ended_;                   // the `last` of the first thread to reach the end
    std::vector<std::pair<Found, Id>> closed_;  // each with the one before it
};

void add_captures(Epoch& epoch, const Vocabulary& vocabulary, Id start, View<Symbol> symbols,
                  std::vector<Captured>& captures) {
    std::vector<Found> found = Reading(epoch, symbols).run(start);
    for (; !found.empty(); found.pop_back()) {
        const Node& node = epoch.rules[found.back().node];
        View<Symbol> part =
            symbols.subspan(found.back().start, found.back().end - found.back().start);
        std::string text;
        for (Symbol symbol : part) {
            if (symbol < kSpecial) text.push_back(static_cast<char>(symbol));
            else text += vocabulary.text(symbol - kSpecial);
        }
        captures.push_back({std::string(node.name), std::move(text)});
        if (epoch.rules[node.children[0]].has_capture) {
            add_captures(epoch, vocabulary, epoch.parser.start(node.children[0]), part, captures);
        }
    }
}

}  // namespace

std::vector<Captured> find_captures(Epoch& epoch, const Vocabulary& vocabulary, Id start,
                                    View<TokenId> tokens) {
    std::vector<Symbol> symbols;
    for (TokenId token : tokens) {
        if (!vocabulary.is_text(token)) symbols.push_back(kSpecial + token);
        else
            for (char byte : vocabulary.text(token)) symbols.push_back(static_cast<uint8_t>(byte));
    }
    std::vector<Captured> captures;
    add_captures(epoch, vocabulary, start, symbols, captures);
    return captures;
}

}  // namespace formcast
