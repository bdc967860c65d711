// A mutex that is never held across a fork, so that a child finds what it guards whole.
#pragma once

#include <mutex>

namespace formcast {

class ForkSafeMutex : public std::mutex {
  public:
    ForkSafeMutex();
    ~ForkSafeMutex();
};

}  // namespace formcast
