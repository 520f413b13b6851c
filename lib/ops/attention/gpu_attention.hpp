#pragma once

#include <span>
#include <vector>

#include "ops/attention/attention_kernels.hpp"

// Attention by LibTorch's two GPU kernels.
namespace peftrun {

enum class GpuAttention { kFlash, kMemoryEfficient };

constexpr int64_t kGpuHeadMultiple = 8;  // The kernels read heads in 16-byte pieces.

// `capability` is 90 for sm_90.
GpuAttention choose_gpu_attention(int capability, at::ScalarType dtype, int64_t head_size);

// Both kernels sum q's gradient in a padded float32 workspace. Flash attention adds a tile to each example,
// and the memory-efficient kernel also pads each to the longest, so one long example among hundreds of short
// ones would take gigabytes. A call therefore gets only as many examples as keep the padding within this many
// tokens.
constexpr int64_t kMostAttentionPadding = 4096;
constexpr int64_t kAttentionTile = 128;

// The consecutive examples of one call.
struct ExampleGroup {
  int64_t first = 0;
  int64_t count = 0;
  int64_t first_token = 0;
  int64_t tokens = 0;
  int64_t longest = 0;
};

std::vector<ExampleGroup> group_examples(std::span<const int32_t> boundaries, GpuAttention kernel);

// Only flash attention takes a `window` above 0. `sinks` are as in AttentionRule.
Attended attend_on_gpu(const Qkv& inputs, const Sequences& sequences, GpuAttention kernel, double scale,
                       int64_t window, const Tensor& sinks = {});

}  // namespace peftrun
