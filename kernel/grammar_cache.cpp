#include "grammar_cache.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace formcast {
namespace {

// What one sequence may need beyond the cache's size, since it cannot do without its own states.
constexpr size_t kHeadroom = size_t{256} << 20;

}  // namespace

// All engines, so that a fork can wait until no thread is half-way through a change to one.
struct Engines {
    std::mutex mutex;
    std::vector<Engine*> all;

    static Engines& get() {
        static Engines* engines = [] {
#ifndef _WIN32
            pthread_atfork(lock_all, unlock_all, unlock_all);
#endif
            return new Engines;  // never freed: an engine may outlive the static objects
        }();
        return *engines;
    }

    static void lock_all() {
        get().mutex.lock();
        for (Engine* engine : get().all) engine->mutex_.lock();
    }

    static void unlock_all() {
        for (Engine* engine : get().all) engine->mutex_.unlock();
        get().mutex.unlock();
    }
};

Generation::Generation(const Engine& engine)
    : resources{{engine.cached_bytes_, engine.cache_bytes_ + kHeadroom}, Fuel(engine.fuel_)},
      exprs(resources, engine.vocabulary().alphabet()),
      rules(resources, exprs, engine.vocabulary()),
      parser(resources, exprs, rules),
      masks(resources, exprs, parser, engine.vocabulary()),
      witnesses(resources, parser, engine.vocabulary()),
      starts(resources.pool) {}

Id Generation::start(const ProgramPtr& program) {
    resources.pool.prepare();
    return starts.get(program, [&] {
        // Only the parser can tell how many distinct keys there are, and how long they are. Where
        // that matters, load again with its answer until the answer holds.
        for (SpareKeys assumed;;) {
            Id root = rules.load(*program, assumed);
            SpareKeys found = assumed;
            for (Id i = 0; i < program->nodes.size(); ++i) {
                const Node& node = rules[root + i];
                if (node.roster && !node.roster->free.empty() && shortfall(node) > 1) {
                    found[i] = parser.spare_keys(root + i);
                }
            }
            if (found == assumed) return parser.start(root);
            assumed = std::move(found);
        }
    });
}

Engine::Engine(std::unique_ptr<Vocabulary> vocabulary, size_t cache_bytes, int64_t fuel)
    : vocabulary_(std::move(vocabulary)), cache_bytes_(cache_bytes), fuel_(fuel) {
    std::lock_guard guard(Engines::get().mutex);
    Engines::get().all.push_back(this);
}

Engine::~Engine() {
    std::lock_guard guard(Engines::get().mutex);
    std::erase(Engines::get().all, this);
}

std::shared_ptr<Generation> Engine::current() {
    if (!current_ || current_->bytes() > cache_bytes_ / 5 * 2)
        current_ = std::make_shared<Generation>(*this);
    current_->resources.fuel.refill();
    return current_;
}

}  // namespace formcast
