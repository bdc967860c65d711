#include "machine.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <stdexcept>
#include <system_error>
#include <thread>

#ifndef _WIN32
#include <dlfcn.h>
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

// Runs `work(data)` on each of `threads` threads. torch's OpenMP threads spin for a while after
// each of its operators, and would fight a pool of our own for the cores. So if the process has
// loaded an OpenMP runtime, this borrows its threads, by the function behind `#pragma omp
// parallel`.
void on_threads(void (*work)(void*), void* data, unsigned threads) {
#ifndef _WIN32
    using Parallel = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);
    static const auto openmp = reinterpret_cast<Parallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
    if (openmp) return openmp(work, data, threads, 0);
#endif
    std::vector<std::thread> helpers;
    helpers.reserve(threads);
    try {
        while (helpers.size() + 1 < threads) helpers.emplace_back(work, data);
    } catch (const std::system_error&) {  // The threads that did start do all the work.
    }
    work(data);
    for (std::thread& helper : helpers) helper.join();
}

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

void parallel_for(Size count, int threads, const std::function<void(Size)>& task) {
    if (count <= 1 || threads <= 1) {
        for (Size index = 0; index < count; ++index) task(index);
        return;
    }
    std::atomic<Size> next = 0;
    std::atomic_flag failed;
    std::exception_ptr failure;
    auto work = [&] {
        try {
            for (Size index; (index = next++) < count;) task(index);
        } catch (...) {
            if (!failed.test_and_set()) failure = std::current_exception();
        }
    };
    // Always the whole team: OpenMP ends the threads that a smaller one leaves out.
    on_threads([](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work, threads);
    if (failure) std::rethrow_exception(failure);
}

void discard([[maybe_unused]] void* data, [[maybe_unused]] Size bytes) {
#ifndef _WIN32
    auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE)),
         start = reinterpret_cast<uintptr_t>(data);
    uintptr_t first = (start + page - 1) / page * page, end = (start + bytes) / page * page;
    if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
#endif
}

}  // namespace formcast::cpu
