#include "util/fork_safe_mutex.hpp"

#include <algorithm>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace formcast {
namespace {

struct AllMutexes {
    std::mutex mutex;
    std::vector<std::mutex*> all;

    static AllMutexes& get() {
        static AllMutexes* mutexes = [] {
#ifndef _WIN32
            pthread_atfork(lock_all, unlock_all, unlock_all);
#endif
            return new AllMutexes;  // never freed: a mutex may outlive the static objects
        }();
        return *mutexes;
    }

    // Another thread may hold one and wait for a second, so this takes all of them or none.
    static void lock_all() {
        for (AllMutexes& self = get();; std::this_thread::yield()) {
            self.mutex.lock();
            auto busy =
                std::ranges::find_if_not(self.all, [](auto* one) { return one->try_lock(); });
            if (busy == self.all.end()) return;
            std::for_each(self.all.begin(), busy, [](auto* one) { one->unlock(); });
            self.mutex.unlock();
        }
    }

    static void unlock_all() {
        for (std::mutex* one : get().all) one->unlock();
        get().mutex.unlock();
    }
};

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
    std::lock_guard guard(AllMutexes::get().mutex);
    AllMutexes::get().all.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
    std::lock_guard guard(AllMutexes::get().mutex);
    std::erase(AllMutexes::get().all, this);
}

}  // namespace formcast
