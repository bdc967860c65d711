#include "threads.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <dlfcn.h>
#endif

namespace formcast::cpu {
namespace {

constexpr Size kRowsPerTask = 8;
// After so many tries, a waiting thread offers its core to others.
constexpr int kSpins = 200;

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

template <class Condition>
void spin_until(Condition condition) {
    for (int tries = 0; !condition(); tries = std::min(tries + 1, kSpins)) {
        if (tries == kSpins) std::this_thread::yield();
#ifdef FORMCAST_X86
        __builtin_ia32_pause();
#endif
    }
}

// Threads take the next number until none is left.
struct Loop {
    Size count;
    const std::function<void(Size)>& task;
    std::atomic<Size> next = 0;
    std::atomic_flag failed{};
    std::exception_ptr failure{};

    void work() {
        try {
            for (Size index; (index = next++) < count;) task(index);
        } catch (...) {
            if (!failed.test_and_set()) failure = std::current_exception();
        }
    }
};

// The leader runs the serial code and publishes each parallel loop. The helpers spin until there is
// one, and join it. The leader waits only for helpers that joined, never for one that is late.
class Team {
  public:
    void lead(Loop& loop) {
        loop_ = &loop;
        ++news_;
        loop.work();
        loop_ = nullptr;
        spin_until([&] { return helping_ == 0; });
        if (loop.failure) std::rethrow_exception(loop.failure);
    }

    void dismiss() { dismissed_ = true; }

    void help() {
        for (unsigned seen = 0;;) {
            spin_until([&] { return news_ != seen || dismissed_; });
            if (dismissed_) return;
            seen = news_;
            ++helping_;
            if (Loop* loop = loop_) loop->work();
            --helping_;
        }
    }

  private:
    std::atomic<Loop*> loop_ = nullptr;
    std::atomic<unsigned> news_ = 0;     // Counts the loops published so far.
    std::atomic<unsigned> helping_ = 0;  // The helpers that may be reading `loop_`.
    std::atomic<bool> dismissed_ = false;
};

thread_local Team* led_team = nullptr;

}  // namespace

void with_team(int threads, const std::function<void()>& body) {
    if (threads <= 1 || led_team) return body();
    Team team;
    std::exception_ptr failure;
    auto work = [&, leader = std::this_thread::get_id()] {
        if (std::this_thread::get_id() != leader) return team.help();
        led_team = &team;
        try {
            body();
        } catch (...) {
            failure = std::current_exception();
        }
        led_team = nullptr;
        team.dismiss();
    };
    on_threads([](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work, threads);
    if (failure) std::rethrow_exception(failure);
}

void parallel_for(Size count, int threads, const std::function<void(Size)>& task) {
    if (count <= 1 || threads <= 1) {
        for (Size index = 0; index < count; ++index) task(index);
        return;
    }
    Loop loop{count, task};
    with_team(threads, [&] { led_team->lead(loop); });
}

void for_each_row(Size rows, int threads, const std::function<void(Size)>& task) {
    parallel_for(padded(rows, kRowsPerTask) / kRowsPerTask, threads, [&](Size part) {
        Size end = std::min(rows, (part + 1) * kRowsPerTask);
        for (Size row = part * kRowsPerTask; row < end; ++row) task(row);
    });
}

}  // namespace formcast::cpu
