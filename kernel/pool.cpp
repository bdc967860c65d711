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

std::byte* Pool::from_new_block(size_t size) {
    size_t usual = bytes() >= 4 * kHugePage ? kHugePage : std::max(kFirstBlock, bytes() / 8);
    size_t block_size = size > usual / 4 ? size : usual;
    blocks_.reserve(blocks_.size() + 1);
    charge(block_size);
    auto* start = static_cast<std::byte*>(::operator new(block_size, alignment_for(block_size)));
    blocks_.push_back({start, block_size});
#ifdef MADV_HUGEPAGE
    // One fault for the block, and not one in every few steps.
    if (block_size % kHugePage == 0) madvise(start, block_size, MADV_HUGEPAGE);
#endif
    if (block_size - size > left_) {
        next_ = start + size;
        left_ = block_size - size;
    }
    return start;
}

}  // namespace formcast
