#pragma once

#include <vector>

#include "adapter/adapter_spec.hpp"
#include "export/gguf_file.hpp"
#include "export/hyperparameters.hpp"

namespace peftrun::gguf {

// An adapter as llama.cpp's --lora reads it: W + (alpha / rank) B A, with one alpha for all modules.
struct LoraFile {
  Metadata metadata;
  std::vector<FileTensor> tensors;  // Without their types.

  // Throws InputError for an adapter that does anything else. `place` names it.
  static LoraFile of(const AdapterSpec& adapter, const std::string& place, const ModelSpec& base,
                     const Hyperparameters& model);
};

// Refuses --adapter-only, and points to the merged export.
[[noreturn]] void refuse_as_lora(const std::string& place, const std::string& reason);

}  // namespace peftrun::gguf
