#pragma once

#include <optional>
#include <string>

#include "export/prompts/exported_tokenizer.hpp"

namespace peftrun::gguf {

// Whether a Modelfile can hold the text between quotes. It has no escapes, and drops control characters.
bool can_be_quoted(std::string_view text);

// Has Ollama prompt, decode and stop as `generate` does. The two files lie beside it.
std::string modelfile_text(const std::string& model_file, const std::optional<std::string>& adapter_file,
                           const ExportedTokenizer& tokenizer);

}  // namespace peftrun::gguf
