// Terminals: hash-consed regular expressions over bytes, matched by Brzozowski derivatives.
//
// The derivative of an expression by a byte matches what may follow that byte. That of /ab*c/ by
// `a` is /b*c/, and that of /b*c/ by `b` is /b*c/ again. Equal expressions have one id, so each is
// also a state of a DFA, which is built as it is needed and shared by every grammar.
//
// Derivatives need no more for intersection and difference, and a count stays a number: that of
// /a{3,1000}/ by `a` is /a{2,999}/.
#pragma once

#include <string_view>

#include "util/small_vector.hpp"
#include "util/tables.hpp"

namespace formcast {

inline constexpr Id kNothing = 0;  // matches no text
inline constexpr Id kEmpty = 1;    // matches the empty text

struct Expr {
    enum Kind : uint8_t {
        Nothing,
        Empty,
        Bytes,         // one byte out of `first`
        Text,          // c bytes, packed into a and b
        Concat,        // a then b; c counts the links of the chain
        Union,         // the list a
        Repeat,        // a, from b to c times
        Intersection,  // the list a
        Difference,    // a but not b
        Multiple,      // digits that take the remainder b to 0, modulo a
        Place,         // a state of an automaton, whose moves are the expression b
        Special,       // the special token a
    };

    static constexpr int16_t kNoByte = -1;
    static constexpr int16_t kManyBytes = -2;

    Kind kind;
    bool nullable = false;
    bool plain = true;       // every derivative but kNothing can finish, with no need to search
    bool finite = true;      // nothing in it repeats
    bool endless = false;    // it surely has infinitely many texts
    bool counted = false;    // it has a count that `relax` may loosen
    int16_t last = kNoByte;  // the byte that ends every text but the empty one
    uint16_t depth = 0;
    uint16_t heat = 0;  // visits by walks of the trie
    uint32_t a = 0, b = 0, c = 0;
    Length least = 0;                // a lower bound on `shortest`
    Length shortest = kUnknown;      // the length of its shortest text
    Length slack = 0;                // if plain, an upper bound on `shortest` of every derivative
    const ByteSet* first = nullptr;  // holds each byte that a text can start with
    const Edge* edges = nullptr;
    const struct Summary* summary = nullptr;        // of all the tokens
    const struct TransitionTable* table = nullptr;  // if walks keep visiting it
};

struct Move {
    Id label;
    uint32_t target;
};

// An expression that agrees with a stricter one on all texts of up to `horizon` bytes.
struct Relaxed {
    Id base;
    Length horizon;
};

class Expressions {
  public:
    // Bytes outside `alphabet` match nothing.
    Expressions(Resources& resources, const ByteSet& alphabet);

    const Expr& operator[](Id id) const { return exprs_[id]; }
    Expr& operator[](Id id) { return exprs_[id]; }
    View<Id> parts(Id id) const { return lists_[exprs_[id].a]; }

    Id anything() const { return anything_; }  // matches every text
    Id bytes(const ByteSet& set);
    Id text(std::string_view text);
    Id chars(View<uint32_t> ranges);  // one code point in UTF-8; low and high bounds in turn
    Id concat(Id head, Id tail);
    Id concat(View<Id> parts);
    Id either(View<Id> options);
    Id either(Id a, Id b) { return either(std::array{a, b}); }
    Id repeat(Id body, uint32_t min, uint32_t max);
    Id both(View<Id> parts);
    Id except(Id body, Id excluded);
    Id multiple(uint32_t modulus, uint32_t remainder);
    Id automaton(const std::vector<std::vector<Move>>& moves, const std::vector<bool>& accepting);
    Id special(TokenId token);

    // What is left to match after `byte`: kNothing, or an expression that can finish. `same` is
    // cut down to bytes that give that same result.
    Id next(Id id, uint8_t byte, ByteSet& same) {
        Id target = derive(id, byte, same);
        return shortest(target) == kNever ? kNothing : target;
    }

    Id next(Id id, uint8_t byte) {
        ByteSet same;
        return next(id, byte, same);
    }

    // The same after several bytes. Fixed text is crossed with no expression for each of them.
    Id next(Id id, std::string_view text) {
        Id target = derive(id, text);
        return shortest(target) == kNever ? kNothing : target;
    }

    // Calls visit(some, next) for parts of `bytes` that each lead to one state, maybe kNothing.
    template <class Visit>
    void each_next(Id id, ByteSet bytes, Visit visit) {
        while (!bytes.empty()) {
            ByteSet same = bytes;
            Id target = next(id, bytes.lowest(), same);
            visit(same, target);
            bytes &= ~same;
        }
    }

    Length shortest(Id id) {
        Length known = exprs_[id].shortest;
        return known != kUnknown ? known : find_shortest(id);
    }

    // Lifts large upper counts. Lower counts above `enough` are cut to it.
    Relaxed relax(Id id, uint32_t enough = kUnbounded);

  private:
    struct Graph;

    Id derive(Id id, uint8_t byte, ByteSet& same) {
        const Expr& expr = exprs_[id];
        if (!expr.first->has(byte)) {
            same &= ~*expr.first;
            return kNothing;
        }
        const Edge* edge = find_edge(expr.edges, byte);
        if (!edge) edge = add_edge(id, byte);
        same &= *edge->on;
        return edge->target;
    }

    Id derive(Id id, std::string_view text);
    Id cross(Id id, std::string_view text);
    const Edge* add_edge(Id id, uint8_t byte);
    Id derive_afresh(Id id, uint8_t byte, ByteSet& same);
    Length find_shortest(Id id);
    Length search_shortest(Id id);
    Relaxed relax_afresh(Id id, uint32_t enough);

    Id intern(Expr::Kind kind, uint32_t a, uint32_t b = 0, uint32_t c = 0);
    Id link(Id head, Id tail);
    Id short_text(uint64_t packed, uint32_t length);
    Id utf8_block(View<uint32_t> ranges, uint32_t low, uint32_t high, unsigned bytes_left);
    void describe(Expr& expr);
    void describe_list(Expr& expr);
    const ByteSet* keep_first(const ByteSet& set, const ByteSet* likely);

    Resources& resources_;
    ByteSet alphabet_;
    Arena<Expr> exprs_;
    Index index_;
    Lists lists_;
    Memo<Id> chars_;
    Memo<Relaxed> relaxed_;
    Id anything_;
};

}  // namespace formcast
