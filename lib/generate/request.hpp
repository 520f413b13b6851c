#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace peftrun {

// A rank continues at most so many prompts at once, which share each pass over the weights.
constexpr int64_t kBatchPrompts = 32;
constexpr int64_t kBatchCacheBytes = int64_t{2} << 30;  // Unless one prompt needs more.

// What is unset is as the model's generation config has it.
struct SamplingRequest {
  double temperature = 0;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
};

struct GenerationRequest {
  std::string model;  // Or an adapter.
  std::optional<std::string> base;
  std::vector<std::string> overrides;  // KEY=VALUE
  std::optional<std::string> prompt;   // This or the file is set.
  std::optional<std::string> prompts_file;
  std::optional<std::string> system;
  bool raw = false;
  bool chat = false;  // With neither, a prompt is put as the training rows were.
  int64_t max_tokens = 256;
  SamplingRequest sampling;
};

}  // namespace peftrun
