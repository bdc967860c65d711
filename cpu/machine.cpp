#include "machine.hpp"

#include <atomic>
#include <stdexcept>

#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace formcast::cpu {

extern const Kernels portable_kernels, avx2_kernels, avx512_kernels, avx512_bf16_kernels;

namespace {

struct InstructionSet {
    std::string name;
    const Kernels* kernels;
};

std::vector<InstructionSet> supported() {
    std::vector<InstructionSet> sets;
#ifdef FORMCAST_X86
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
        if (__builtin_cpu_supports("avx512bf16"))
            sets.push_back({"avx512_bf16", &avx512_bf16_kernels});
        sets.push_back({"avx512", &avx512_kernels});
    }
    // Every processor with these two has F16C too.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        sets.push_back({"avx2", &avx2_kernels});
    }
#endif
    sets.push_back({"portable", &portable_kernels});
    return sets;
}

std::atomic<const Kernels*> chosen_kernels = supported().front().kernels;

}  // namespace

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const InstructionSet& set : supported()) names.push_back(set.name);
    return names;
}

void use_instruction_set(const std::string& name) {
    for (const InstructionSet& set : supported()) {
        if (set.name == name) return chosen_kernels.store(set.kernels);
    }
    throw std::invalid_argument("this processor does not have " + name);
}

const Kernels& kernels() { return *chosen_kernels.load(std::memory_order_relaxed); }

void discard([[maybe_unused]] void* data, [[maybe_unused]] Size bytes) {
#ifndef _WIN32
    auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE)),
         start = reinterpret_cast<uintptr_t>(data);
    uintptr_t first = (start + page - 1) / page * page, end = (start + bytes) / page * page;
    if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
#endif
}

}  // namespace formcast::cpu
