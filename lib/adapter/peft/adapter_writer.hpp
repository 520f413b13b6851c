#pragma once

#include <string>
#include <vector>

#include "adapter/adapter_spec.hpp"
#include "adapter/peft/peft_config.hpp"

namespace peftrun {

constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// The base as PEFT should find it again.
struct BaseName {
  std::string path_or_id;
  std::string revision;
  const ModelSpec* spec = nullptr;  // Null if unknown: the config then lists whole paths.
};

// Where modules differ in alpha.
enum class Alphas {
  kFoldIntoB,  // Which llama.cpp needs.
  kAsPattern,  // Which keeps the tensors.
};

// The adapter's two files, in float32, as PEFT reads them, and with rsLoRA's scale as a plain alpha. Throws
// RunError if a value is not finite.
std::vector<StagedFile> stage_adapter(const fs::path& folder, const AdapterSpec& adapter,
                                      const BaseName& base, Alphas alphas = Alphas::kFoldIntoB);

}  // namespace peftrun
