#pragma once

#include <optional>
#include <string>

#include "merge/merge_target.hpp"

namespace peftrun {

struct ExportRequest {
  std::string model;                // An adapter or a model, as a folder or a hub id.
  std::optional<std::string> base;  // Unset: the one that the adapter names.
  std::string output;
  std::optional<std::string> type;
  Onto onto = Onto::kAuto;
  bool adapter_only = false;
  bool overwrite = false;
};

// "f32, f16, ...".
std::string export_type_names();

// Writes a GGUF file for llama.cpp and a Modelfile for Ollama, and returns a summary. It streams as a merge
// does. What llama.cpp would compute otherwise is an InputError before any weight is read.
std::string export_gguf(const ExportRequest& request, int threads);

}  // namespace peftrun
