#include "grammar_cache.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace formcast {
namespace {

// What one sequence may need beyond the cache's size, since it cannot do without its own states.
constexpr size_t kHeadroom = size_t{256} << 20;

}  // namespace

// All caches, so that a fork can wait until no thread is half-way through a change to one.
struct AllCaches {
    std::mutex mutex;
    std::vector<GrammarCache*> all;

    static AllCaches& get() {
        static AllCaches* caches = [] {
#ifndef _WIN32
            pthread_atfork(lock_all, unlock_all, unlock_all);
#endif
            return new AllCaches;  // never freed: an cache may outlive the static objects
        }();
        return *caches;
    }

    static void lock_all() {
        get().mutex.lock();
        for (GrammarCache* cache : get().all) cache->mutex_.lock();
    }

    static void unlock_all() {
        for (GrammarCache* cache : get().all) cache->mutex_.unlock();
        get().mutex.unlock();
    }
};

Epoch::Epoch(const GrammarCache& cache)
    : resources{{cache.cached_bytes_, cache.cache_bytes_ + kHeadroom}, Fuel(cache.fuel_)},
      exprs(resources, cache.vocabulary().alphabet()),
      tables(resources, exprs, cache.vocabulary().alphabet()),
      rules(resources, exprs, cache.vocabulary()),
      parser(resources, exprs, rules, cache.vocabulary()),
      token_transitions(resources, exprs, parser, cache.vocabulary()),
      masks(resources, exprs, tables, parser, cache.vocabulary()),
      planner(resources, exprs, tables, rules, parser, cache.vocabulary()),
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

GrammarCache::GrammarCache(std::unique_ptr<Vocabulary> vocabulary, size_t cache_bytes, int64_t fuel)
    : vocabulary_(std::move(vocabulary)), cache_bytes_(cache_bytes), fuel_(fuel) {
    std::lock_guard guard(AllCaches::get().mutex);
    AllCaches::get().all.push_back(this);
}

GrammarCache::~GrammarCache() {
    std::lock_guard guard(AllCaches::get().mutex);
    std::erase(AllCaches::get().all, this);
}

std::shared_ptr<Epoch> GrammarCache::current() {
    if (!current_ || current_->bytes() > cache_bytes_ / 5 * 2)
        current_ = std::make_shared<Epoch>(*this);
    current_->resources.fuel.refill();
    return current_;
}

}  // namespace formcast
