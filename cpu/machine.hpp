// The choice of an instruction set at run time, and aligned memory.
#pragma once

#include <memory>
#include <new>
#include <string>
#include <vector>

#include "kernels.hpp"

namespace formcast::cpu {

// The instruction sets that this processor has, the best first.
std::vector<std::string> instruction_sets();
// Chooses the kernels for all later calls. Packed weights suit any of them.
void use_instruction_set(const std::string& name);
const Kernels& kernels();

// Gives the whole pages in this range back to the system. Those that are not mapped from a file
// read as zeros afterwards.
void discard(void* data, Size bytes);

// Uninitialized memory that starts on a cache line.
template <class T>
class Buffer {
  public:
    // Makes room for `count` items. Growing loses the contents.
    T* reserve(Size count) {
        if (count > capacity_) {
            data_.reset(static_cast<T*>(::operator new(count * sizeof(T), kAlignment)));
            capacity_ = count;
        }
        return data();
    }

    T* data() const { return data_.get(); }

  private:
    static constexpr std::align_val_t kAlignment{64};
    struct Free {
        void operator()(T* data) const { ::operator delete(data, kAlignment); }
    };

    std::unique_ptr<T, Free> data_;
    Size capacity_ = 0;
};

}  // namespace formcast::cpu
