// Finds what a grammar's captures matched.
//
// States hold no positions, or no two sequences would share one. So the text is read again here,
// with each item followed by itself and the places where its captures opened and closed beside it,
// as the threads of a Pike VM carry their submatches. The reader keeps its threads, so asking after
// each token reads each token once.
#pragma once

#include "epoch.hpp"

namespace formcast {

struct Captured {
    std::string name;
    std::string text;  // with special tokens spelled out
};

class CaptureReader {
  public:
    CaptureReader(Epoch& epoch, const Vocabulary& vocabulary, Id start);
    ~CaptureReader();

    // Whether `tokens` start with those that it has read.
    bool can_go_on_to(View<TokenId> tokens) const;

    // In the order of their starts, an outer capture first. Where the text has several parses, they
    // come from one that can end, if any can.
    std::vector<Captured> read(View<TokenId> tokens);

  private:
    class Level;

    void add_captures(Level& level, size_t end, std::vector<Captured>& captures);

    Epoch& epoch_;
    const Vocabulary& vocabulary_;
    std::vector<TokenId> tokens_;
    std::vector<Symbol> symbols_;
    std::string text_;
    std::vector<size_t> offsets_{0};  // in `text_`, of each symbol and of the end
    std::unique_ptr<Level> top_;
    bool failed_ = false;  // a call stopped half-way
};

}  // namespace formcast
