#include "pool.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace formcast {
namespace {

constexpr size_t kFirstBlock = 64 << 10;
constexpr size_t kHugePage = 2 << 20;

std::align_val_t alignment_for(size_t size) {
    return std::align_val_t{size % kHugePage == 0 ? kHugePage : 64};
}

}  // namespace

Pool::Pool(std::shared_ptr<std::atomic<size_t>> total, size_t ceiling)
    : total_(std::move(total)), ceiling_(ceiling) {}

Pool::~Pool() {
    for (const Block& block : blocks_) ::operator delete(block.start, alignment_for(block.size));
    *total_ -= bytes();
}

void Pool::charge(size_t size) {
    if (bytes() + size > ceiling_) {
        throw Error(Error::Limit,
                    "one sequence needs more memory than the tables may take: simplify the "
                    "grammar, or give the Vocabulary a larger cache_bytes");
    }
    bytes_ += size;
    *total_ += size;
}

size_t Pool::usual_block() const {
    return bytes() >= 2 * kHugePage ? kHugePage : std::max(kFirstBlock, bytes() / 8);
}

void Pool::prepare() {
    if (spare_ || usual_block() != kHugePage || left_ > kHugePage / 2) return;
    spare_ = add_block(kHugePage);
    spare_[0] = std::byte{0};
}

std::byte* Pool::from_new_block(size_t size) {
    size_t usual = usual_block();
    if (size > usual / 4) return add_block(size);
    std::byte* start = spare_ ? std::exchange(spare_, nullptr) : add_block(usual);
    next_ = start + size;
    left_ = usual - size;
    return start;
}

std::byte* Pool::add_block(size_t size) {
    charge(size);
    Block& block = blocks_.emplace_back(Block{nullptr, size});
    block.start = static_cast<std::byte*>(::operator new(size, alignment_for(size)));
#ifdef MADV_HUGEPAGE
    // One fault for the block, and not one in every few steps.
    if (size % kHugePage == 0) madvise(block.start, size, MADV_HUGEPAGE);
#endif
    return block.start;
}

}  // namespace formcast
