#include "epoch.hpp"

namespace formcast {

Epoch::Epoch(const Vocabulary& vocabulary, std::shared_ptr<std::atomic<size_t>> total,
             size_t ceiling, int64_t fuel)
    : resources{{std::move(total), ceiling}, Fuel(fuel)},
      exprs(resources, vocabulary.alphabet()),
      tables(resources, exprs, vocabulary.alphabet()),
      rules(resources, exprs, vocabulary),
      parser(resources, exprs, rules, vocabulary),
      token_transitions(resources, exprs, parser, vocabulary),
      masks(resources, exprs, tables, parser, vocabulary),
      planner(resources, exprs, tables, rules, parser, vocabulary),
      starts(resources.pool) {}

Id Epoch::start(const ProgramPtr& program) {
    resources.pool.prepare();
    return starts.get(program, [&] {
        // Only the parser can tell how many distinct keys there are, and how long they are. Where
        // that matters, load again with its answer until the answer holds. Sets within keys are
        // settled first, since there is no answer for the outer set until they are.
        for (SpareKeys assumed;;) {
            Id root = rules.load(*program, assumed);
            SpareKeys found = assumed;
            bool answered = true;
            for (Id i = 0; i < program->nodes.size(); ++i) {
                const Node& node = rules[root + i];
                if (!node.member_set || node.member_set->free.empty() || shortfall(node) < 2)
                    continue;
                auto unused = parser.keys.shortest_unused(node, kNothing, shortfall(node));
                if (unused) found[i] = std::move(unused->keys);
                answered &= unused.has_value();
            }
            if (found == assumed && answered) return parser.start(root);
            if (found == assumed) {
                throw Error(
                    Error::Limit,
                    "unique items that contain themselves have a least count: lower it to 1");
            }
            assumed = std::move(found);
        }
    });
}

}  // namespace formcast
