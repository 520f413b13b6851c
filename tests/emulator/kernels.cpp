#include "emulator/kernels.hpp"

#include <c10/util/Type.h>

#include <cstring>
#include <unordered_map>

#include "emulator/fail.hpp"
#include "emulator/trace.hpp"

namespace emulator {
namespace {

std::unordered_map<const void*, Kernel>& registry() {
  static auto* const kernels = new std::unordered_map<const void*, Kernel>;
  return *kernels;
}

// LibTorch carries PTX only for sm_120, in which the 8-wide elementwise kernel of sm_90 is empty. The 4-wide
// one does the same work on the same grid.
std::string name_in_ptx(std::string name) {
  constexpr std::string_view kWide = "vectorized_elementwise_kernelILi8";
  if (const size_t at = name.find(kWide); at != std::string::npos) name[at + kWide.size() - 1] = '4';
  return name;
}

}  // namespace

void Kernel::add(const void* host_function, FatBinary& binary, const char* mangled_name) {
  registry().try_emplace(host_function, binary, mangled_name);
}

Kernel& Kernel::of(const void* host_function) {
  const auto found = registry().find(host_function);
  if (found == registry().end()) fail("the kernel at {} was never registered", host_function);
  return found->second;
}

int Kernel::trace_id() {
  static int traced = 0;
  if (trace_id_ < 0) {
    trace_id_ = traced++;
    trace("kernel", R"("id":{},"name":"{}")", trace_id_, c10::demangle(mangled_name_));
  }
  return trace_id_;
}

ptx::Kernel& Kernel::code() {
  if (code_ != nullptr) return *code_;
  try {
    if (!binary_.module) binary_.module = ptx::load_module(ptx::extract_ptx(binary_.header));
    code_ = &binary_.module->kernel(name_in_ptx(mangled_name_));
  } catch (const ptx::Fault& fault) {
    fail("cannot load {}: {}", c10::demangle(mangled_name_), fault.what());
  }
  return *code_;
}

std::vector<std::byte> Kernel::copy_arguments(void* const* arguments) {
  std::vector<std::byte> bytes;
  for (const auto& [offset, count] : code().parameters()) {
    bytes.resize(offset + count);
    std::memcpy(bytes.data() + offset, *arguments++, count);
  }
  return bytes;
}

}  // namespace emulator
