// Free keys: the unlisted keys of an object and the items of a set, each of which must be new.
//
// It is not enough to refuse a repeated key at its end, for that could be a dead end. With keys
// of two letters out of {a, b}, and aa and ab used, `a` must be refused at once. So after each
// byte a search asks for the shortest way to finish the key that is not a used one, and the key
// lives only while there is one.
#pragma once

#include "parser/frames.hpp"
#include "parser/subparses.hpp"

namespace formcast {

class Parser;

class Keys {
  public:
    Keys(Resources& resources, Expressions& exprs, const Rules& rules, Parser& parser)
        : resources_(resources),
          exprs_(exprs),
          rules_(rules),
          parser_(parser),
          distances_(resources.pool) {}

    // The frame for one more member of a Members node.
    Id member(Id node, const Progress& at, Id parent);

    // The keys that may come at a Member frame where free members may, with nothing read yet.
    void add_fresh(Id member, SmallVector<Subparse, 4>& keys);

    // The frame that follows a subparse which ends here, within an item whose frame is `frame`.
    Id leave(const Subparse& subparse, Id frame);

    // The length of a text that finishes `inner` and is not `forbidden`, or kNever.
    Length distance(Id inner, Id forbidden);

    struct Unused {
        std::vector<SpareKey> keys;
        Id expr = kNothing;  // matches them all
    };

    // Up to `count` distinct keys that are not `used`: those of the shortest free members. Gives
    // nothing if the lengths within a key were assumed, and are too low to be met.
    std::optional<Unused> shortest_unused(const Node& node, Id used, uint32_t count);

    const MemberSet& member_set(const Subparse& key) const;

  private:
    struct Graph;

    template <class Visit>
    void each_free(const Node& node, const Progress& at, Visit visit);
    Id equal_keys(const MemberSet& set, std::string_view text);
    std::optional<std::string> shortest_text(Id inner, Id forbidden);

    Resources& resources_;
    Expressions& exprs_;
    const Rules& rules_;
    Parser& parser_;
    Memo<Length> distances_;
};

}  // namespace formcast
