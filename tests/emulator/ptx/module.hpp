#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

// All that the rest of the emulator knows of the PTX interpreter, which in turn knows nothing of CUDA's
// runtime.
namespace emulator::ptx {

// What a GPU would not survive, or what the interpreter lacks. The message names the kernel.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The addresses [begin, end), whose bytes start at `bytes`.
struct Extent {
  uint64_t begin = 0;
  uint64_t end = 0;
  std::byte* bytes = nullptr;
};

// Its addresses are below 2^47, and it does not change while a kernel runs.
class GlobalMemory {
 public:
  virtual ~GlobalMemory() = default;
  // The allocation that holds `address`, or an empty extent.
  virtual Extent find(uint64_t address, bool writes) const = 0;
};

struct Dim3 {
  uint32_t x = 1;
  uint32_t y = 1;
  uint32_t z = 1;
};

struct Launch {
  Dim3 grid;
  Dim3 block;
  size_t dynamic_shared_bytes = 0;
  std::optional<Dim3> only_block;  // For a sample of the grid.
};

// A parameter's place among a kernel's argument bytes.
struct Parameter {
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  // In order. Asking does not decode the kernel's body.
  virtual std::span<const Parameter> parameters() const = 0;
  // Runs the whole grid on the calling thread. One kernel runs at a time.
  virtual void run(const Launch& launch, std::span<const std::byte> arguments,
                   const GlobalMemory& memory) = 0;
};

// The kernels of one translation unit.
class Module {
 public:
  virtual ~Module() = default;
  // By mangled name. It lives as long as the module.
  virtual Kernel& kernel(std::string_view name) = 0;
};

std::unique_ptr<Module> load_module(std::string ptx);

// The PTX in a fat binary, given by the address of its header.
std::string extract_ptx(const void* fat_binary);

}  // namespace emulator::ptx
