#pragma once

#include <memory>
#include <string>
#include <vector>

#include "emulator/ptx/module.hpp"

namespace emulator {

// One translation unit's device code, whose PTX is unpacked when a kernel of it first runs.
struct FatBinary {
  const void* header;
  std::unique_ptr<ptx::Module> module;
};

// A kernel as its library registered it. Hold lock_gpu().
class Kernel {
 public:
  static void add(const void* host_function, FatBinary& binary, const char* mangled_name);
  static Kernel& of(const void* host_function);

  Kernel(FatBinary& binary, const char* mangled_name) : binary_(binary), mangled_name_(mangled_name) {}

  const char* mangled_name() const { return mangled_name_; }
  // Its number in the trace, which gives the name once.
  int trace_id();
  ptx::Kernel& code();
  // A launch copies its arguments at once, however late it runs.
  std::vector<std::byte> copy_arguments(void* const* arguments);

  size_t dynamic_shared_limit = size_t{48} << 10U;

 private:
  FatBinary& binary_;
  const char* mangled_name_;
  ptx::Kernel* code_ = nullptr;
  int trace_id_ = -1;
};

}  // namespace emulator
