#include "grammar/non_emptiness.hpp"

#include "util/small_vector.hpp"

namespace formcast {
namespace {

constexpr unsigned kMaxCheckDepth = 64;

class NonEmptinessCheck {
  public:
    explicit NonEmptinessCheck(const Program& program) : program_(program) {}

    bool has_text(Id id) {
        // A node that is met within itself counts as having none, which errs on the safe side.
        Id place = seen_.number(id);
        if (place < verdicts_.size()) return verdicts_[place];
        verdicts_.push(false);
        if (depth_ == kMaxCheckDepth) return false;
        ++depth_;
        bool found = judge(program_.nodes[id]);
        --depth_;
        return verdicts_[place] = found;
    }

  private:
    bool judge(const Program::Node& node) {
        View<Id> children = program_.children(node);
        View<uint32_t> numbers = program_.numbers(node);
        auto has = [&](Id child) { return has_text(child); };
        switch (node.kind) {
            case Program::Text:
                return true;
            case Program::Chars:  // unless it is all surrogates
                return !numbers.empty() && (numbers.front() < 0xD800 || numbers.back() > 0xDFFF);
            case Program::Concat:
                return std::ranges::all_of(children, has);
            case Program::Choice:
                return std::ranges::any_of(children, has);
            case Program::Repeat:
                return node.min == 0 || (node.min <= node.max && has(children[0]));
            case Program::Terminal:
                return program_.terminals[node.min]->plainly_matches;
            case Program::Members:
                return has_members(node);
            default:
                return false;
        }
    }

    bool has_members(const Program::Node& node) {
        View<Id> children = program_.children(node);
        View<uint32_t> required = program_.numbers(node);
        uint32_t count = 0;
        for (size_t i = 0; i < required.size(); ++i) {
            if (required[i] && !has_text(children[2 + i])) return false;
            count += required[i];
        }
        if (count < node.min || count > node.max) return false;
        return count == 0 || (has_text(children[0]) && has_text(children[1]));
    }

    const Program& program_;
    Numbering seen_;
    SmallVector<bool, 64> verdicts_;
    unsigned depth_ = 0;
};

}  // namespace

bool plainly_matches(const Program& program) { return NonEmptinessCheck(program).has_text(0); }

}  // namespace formcast
