#include "util/pool.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace formcast {
namespace {

constexpr size_t kFirstBlock = 64 << 10;
constexpr size_t kHugePage = 2 << 20;

#ifdef __linux__
// A block of that size gets a huge page to itself: one fault, not one in every few steps, and
// memory that surely goes back to the system.
std::byte* acquire(size_t size) {
    if (size != kHugePage) return new std::byte[size];
    void* mapped =
        mmap(nullptr, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    size_t before = -reinterpret_cast<uintptr_t>(mapped) % size;
    std::byte* start = static_cast<std::byte*>(mapped) + before;
    if (before) munmap(mapped, before);
    munmap(start + size, size - before);
    madvise(start, size, MADV_HUGEPAGE);
    return start;
}

void release(std::byte* start, size_t size) {
    if (size != kHugePage) delete[] start;
    else if (start) munmap(start, size);
}
#else
std::byte* acquire(size_t size) { return new std::byte[size]; }
void release(std::byte* start, size_t) { delete[] start; }
#endif

}  // namespace

Pool::Pool(std::shared_ptr<std::atomic<size_t>> total, size_t ceiling)
    : total_(std::move(total)), ceiling_(ceiling) {}

Pool::~Pool() {
    for (const Block& block : blocks_) release(block.start, block.size);
    *total_ -= bytes();
}

void Pool::charge(size_t size) {
    if (bytes() + size > ceiling_) {
        throw Error(
            Error::Limit,
            "one text needs more memory than the tables may take: simplify the grammar or shorten "
            "the text; for a Matcher, a Vocabulary with a larger cache_bytes also helps");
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
    return block.start = acquire(size);
}

}  // namespace formcast
