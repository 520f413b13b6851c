#pragma once

#include <cstdint>
#include <optional>

// The work of peftrun's kernels over packed weights and experts, from their calls. A sample of blocks would
// miss what they share in the cache, and a dry run never computes the experts' offsets.
namespace emulator {

struct KnownWork {
  int64_t bytes = 0;         // Each distinct operand once, as for cuBLAS.
  int64_t weight_bytes = 0;  // Of those, the matrices that are read as stored.
  int64_t flops = 0;         // Of matmuls, with the padding that the kernel multiplies.
  bool is_float32 = false;
  bool reads_offsets = false;
};

// Empty for any other kernel.
std::optional<KnownWork> known_work(const char* mangled_name, void* const* arguments);

}  // namespace emulator
