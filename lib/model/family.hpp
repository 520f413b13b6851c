#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace peftrun {

class JsonFields;
struct ModelSpec;

// Another spelling that checkpoints have for part of a path.
struct Respelling {
  std::string_view ours;
  std::string_view theirs;
  bool is_written = false;  // Whether transformers saves it so, and a merge therefore does.
};

// The paths that transformers and PEFT use in memory. The head is lm_head.
struct ModelNames {
  std::string_view prefix = "model.";  // Of the four below.
  std::string_view embedding = "embed_tokens";
  std::string_view positions;  // A learned position embedding, in place of RoPE.
  std::string_view blocks = "layers";
  std::string_view final_norm = "norm";
  std::vector<Respelling> respellings;
  // Parts of the checkpoint that do not read text. Only a merge copies them.
  std::vector<std::string_view> other_parts;
};

// One model_type of transformers. families/NAME.cpp returns it from NAME(); docs/extending.md shows how.
struct Family {
  std::string_view model_type;      // Its file's name.
  std::string_view config_section;  // The object of config.json that describes the decoder, if not the whole.
  ModelNames names;
  bool transposed = false;         // Linear weights are stored as [in, out], as by transformers' Conv1D.
  bool overflows_float16 = false;  // The published models' hidden states do.

  // From that object. Throws InputError for a value that changes the maths and is not implemented.
  ModelSpec (*read)(const Family& family, const JsonFields& config) = nullptr;
};

// In alphabetical order.
std::span<const Family> all_families();

}  // namespace peftrun
