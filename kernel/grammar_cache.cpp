#include "grammar_cache.hpp"

namespace formcast {
namespace {

// What one sequence may need beyond the cache's size, since it cannot do without its own states.
constexpr size_t kHeadroom = size_t{256} << 20;
constexpr size_t kMaxOwnEpochs = 16;

}  // namespace

EpochPtr GrammarCache::new_epoch() const {
    return std::make_shared<Epoch>(*vocabulary_, cached_bytes_, cache_bytes_ + kHeadroom, fuel_);
}

EpochPtr GrammarCache::shared_epoch(const Program& program) {
    EpochPtr retired;  // freed once the lock is let go
    std::lock_guard guard(mutex_);
    if (std::ranges::any_of(own_, [&](const auto& own) { return *own.first == program; }))
        return nullptr;
    EpochPtr& epoch = program.single_use ? single_use_ : shared_;
    // Single-use grammars share only their common terminals, so little is lost by starting afresh.
    size_t few_masks = (size_t{2} << 20) + 256 * sizeof(Word) * vocabulary_->words();
    size_t room = program.single_use ? std::min(cache_bytes_ / 5, few_masks) : cache_bytes_ / 5 * 2;
    if (!epoch || epoch->bytes() > room) retired = std::exchange(epoch, new_epoch());
    return epoch;
}

EpochPtr GrammarCache::own_epoch(const ProgramPtr& program) {
    std::lock_guard guard(mutex_);
    auto found =
        std::ranges::find_if(own_, [&](const auto& own) { return *own.first == *program; });
    EpochPtr epoch = found == own_.end() || overgrown(*found->second) ? new_epoch() : found->second;
    if (found != own_.end()) own_.erase(found);

    size_t kept = 0;
    for (size_t bytes = 0; kept < std::min(own_.size(), kMaxOwnEpochs - 1); ++kept) {
        bytes += own_[kept].second->bytes();
        if (bytes > cache_bytes_ / 5) break;
    }
    own_.resize(kept);
    own_.emplace_front(program, epoch);
    return epoch;
}

}  // namespace formcast
