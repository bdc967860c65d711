// Subparses: parts of the text that are read by a parser state of their own, nested in an item.
//
// A capture is one, so that its start and end can be found. A key that must be new is another,
// because two things run beside its parse: its text, and the derivative of the keys used before.
// After `{"ab":1,"a`, the second key is
//
//   inner: the rest of any key     text: a     forbidden: b"
//
// The inner state knows nothing of the object around it, so all objects share it.
#pragma once

#include "parser/program_tables.hpp"
#include "parser/states.hpp"
#include "regex/json_equality.hpp"

namespace formcast {

struct Subparse {
    static constexpr Id kFresh = kNone;       // `text`: nothing yet
    static constexpr Id kUnkept = kNone - 1;  // `text`: something, but nobody will ask what

    Id program;
    Id owner;       // a Capture node, or the Member frame that the key belongs to
    uint32_t pair;  // which free pair the key is of; kNone for a capture
    Id inner;
    Id text = kFresh;
    Id forbidden = kNothing;  // what is left of the used keys that the text so far starts
    Id reserved = kNone;  // of a key whose text is unkept: keys that it is sure not to be, if known
    uint32_t tokens_left = kUnbounded;
    Length tail = 0;       // the length of what follows the subparse within its owner
    bool is_json = false;  // of a key: whether it is compared as a JSON value

    bool is_key() const { return pair != kNone; }
    bool remembers() const { return is_key() && text != kUnkept; }
    bool operator==(const Subparse&) const = default;
};

class Subparses {
  public:
    explicit Subparses(Resources& resources)
        : resources_(resources),
          subparses_(resources.pool),
          tables_(resources.pool),
          key_bytes_(resources.pool),
          json_texts_(resources.pool) {}

    const Subparse& operator[](Item item) const { return subparses_[item.subparse()]; }

    // The `Item::head` that stands for it.
    Id head_of(const Subparse& subparse);

    // Adds to its text, if that is kept.
    void append(Subparse& subparse, std::string_view bytes);

    // As `head_of`, straight after `append`. A plain text that was made just now is in no other.
    Id head_of_appended(const Subparse& subparse) {
        if (!subparse.remembers() || subparse.is_json) return head_of(subparse);
        return Item::kSubparseBit | subparses_.add(subparse);
    }

    // The subparse must remember it.
    std::string text(const Subparse& key) const;

  private:
    // The texts of keys are linked from their last bytes backwards, so prefixes are shared.
    struct KeyByte {
        Id previous;
        char byte;
        JsonPlace place;  // after it
    };

    Id append_json(Id text, char byte);

    Resources& resources_;
    Arena<Subparse> subparses_;
    ProgramTables tables_;
    Arena<KeyByte> key_bytes_;
    Memo<Id> json_texts_;
};

}  // namespace formcast
