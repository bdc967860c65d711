#include "captures.hpp"

#include <map>

namespace formcast {

// Reads the whole text for its outermost captures, or one capture's text for those within it.
class CaptureReader::Level {
  public:
    struct Found {
        Id node;
        size_t start, end;
    };

    Level(Epoch& epoch, Id state, size_t place)
        : epoch_(epoch), parser_(epoch.parser), place_(place) {
        add_all(state, kNone);
    }

    // The level for a capture that was found at this one, not yet past the capture's end.
    Level& within(const Found& found) {
        std::unique_ptr<Level>& level = inner_[{found.node, found.start}];
        if (!level || level->place_ > found.end) {
            Id body = epoch_.rules[found.node].children[0];
            level = std::make_unique<Level>(epoch_, parser_.start(body), found.start);
        }
        return *level;
    }

    // Goes on to the end of `symbols`, and gives the captures, last first.
    std::vector<Found> read(View<Symbol> symbols) {
        for (; place_ < symbols.size(); ++place_) {
            epoch_.resources.fuel.refill();
            std::vector<Thread> threads = std::exchange(threads_, {});
            ended_ = std::nullopt;
            seen_.emplace();
            for (const Thread& thread : threads) advance(thread, symbols[place_]);
        }
        std::vector<Found> found;
        if (!ended_ && threads_.empty()) return found;
        if (!ended_ && threads_[0].opened != kClosed) {
            found.push_back(
                {parser_.subparses[threads_[0].item].owner, threads_[0].opened, place_});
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

    void advance(Thread thread, Symbol symbol) {
        ByteSet same;
        auto [head, frame] = parser_.advance(thread.item, symbol, same);
        bool capturing = thread.item.is_subparse() && !parser_.subparses[thread.item].is_key();
        if (capturing) thread.opened = std::min(thread.opened, place_);
        if (head != kNone) add({{head, thread.item.frame}, thread.last, thread.opened});
        if (frame == kNone) return;
        if (capturing) {
            closed_.push_back(
                {{parser_.subparses[thread.item].owner, thread.opened, place_ + 1}, thread.last});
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
    size_t place_;  // how many symbols of the whole text lie behind
    std::map<std::pair<Id, size_t>, std::unique_ptr<Level>> inner_;  // by node and start
    std::vector<Thread> threads_;
    std::optional<Numbering> seen_{std::in_place};
    std::optional<Id> ended_;                   // the `last` of the first thread to reach the end
    std::vector<std::pair<Found, Id>> closed_;  // each with the one before it
};

CaptureReader::CaptureReader(Epoch& epoch, const Vocabulary& vocabulary, Id start)
    : epoch_(epoch), vocabulary_(vocabulary), top_(std::make_unique<Level>(epoch, start, 0)) {}

CaptureReader::~CaptureReader() = default;

bool CaptureReader::can_go_on_to(View<TokenId> tokens) const {
    return !failed_ && tokens.size() >= tokens_.size() &&
           std::equal(tokens_.begin(), tokens_.end(), tokens.begin());
}

std::vector<Captured> CaptureReader::read(View<TokenId> tokens) {
    failed_ = true;
    for (TokenId token : tokens.subspan(tokens_.size())) {
        tokens_.push_back(token);
        text_ += vocabulary_.text(token);
        if (!vocabulary_.is_text(token)) {
            symbols_.push_back(kSpecial + token);
            offsets_.push_back(text_.size());
            continue;
        }
        for (char byte : vocabulary_.text(token)) {
            symbols_.push_back(static_cast<uint8_t>(byte));
            offsets_.push_back(offsets_.back() + 1);
        }
    }
    std::vector<Captured> captures;
    add_captures(*top_, symbols_.size(), captures);
    failed_ = false;
    return captures;
}

void CaptureReader::add_captures(Level& level, size_t end, std::vector<Captured>& captures) {
    for (auto all = level.read(View<Symbol>(symbols_).first(end)); !all.empty(); all.pop_back()) {
        const Level::Found& found = all.back();
        const Node& node = epoch_.rules[found.node];
        size_t start = offsets_[found.start];
        captures.push_back(
            {std::string(node.name), text_.substr(start, offsets_[found.end] - start)});
        if (epoch_.rules[node.children[0]].has_capture)
            add_captures(level.within(found), found.end, captures);
    }
}

}  // namespace formcast
