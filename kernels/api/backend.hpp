#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <typeindex>
#include <typeinfo>

// The hot-path kernels, over pointers and sizes. Each other header in this folder has the calls of one
// family. A call's fields are its contract, and every back end meets it.
//
// A `void*` points at elements of the call's `type`. Arithmetic is float32, and a result is rounded once, to
// nearest even, when it is stored. Matrices are row-major and dense unless a stride, in elements, is given.
// Pointers need only their element's alignment. Any size may be zero. Results do not depend on the number of
// threads.
namespace peftrun::kernels {

enum class Type { kFloat32, kBFloat16, kFloat16 };

// One device's kernels, by the type of their call. It names none of them, so a new kernel rebuilds no other
// kernel's callers; check_backend finds one that a back end lacks.
class Backend {
 public:
  // The CPU's kernels return when done; CUDA's are queued on a stream.
  template <class Call>
  void run(const Call& call) const {
    const auto found = kernels_.find(typeid(Call));
    if (found == kernels_.end())
      throw std::logic_error(std::string("the back end has no kernel for ") + typeid(Call).name());
    found->second(&call);
  }

  // From now on, run(call) calls kernel(call).
  template <class Call, class Kernel>
  void add(const Kernel& kernel) {
    kernels_[typeid(Call)] = [kernel](const void* call) { kernel(*static_cast<const Call*>(call)); };
  }

 private:
  std::map<std::type_index, std::function<void(const void*)>> kernels_;
};

}  // namespace peftrun::kernels
