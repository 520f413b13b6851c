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
  std::string_view final_norm = "norm";  // Empty if the last block has a BlockLayout::exit in its place.
  std::vector<Respelling> respellings;
  // Parts of the checkpoint that are not run, such as a vision tower. Only a merge copies them.
  std::vector<std::string_view> other_parts;
};

// Of the multimodal models that transformers saves as it does LLaVA.
inline ModelNames llava_names() {
  return {.prefix = "model.language_model.",
          .respellings = {{"model.language_model.", "language_model.model.", true},
                          {"lm_head", "language_model.lm_head", true}},
          .other_parts = {"vision_tower", "multi_modal_projector"}};
}

// How PEFT reaches the routed experts and their routers, which transformers holds as fused parameters.
enum class ExpertTargets {
  kByName,             // By the names on disk, which it converts. Our all-linear leaves out the routers.
  kByNameWithRouters,  // Likewise, and all-linear takes the routers too.
  kByParameter,        // Only through target_parameters. Their adapters are written fused.
};

// One model_type of transformers. families/NAME.cpp returns it from NAME(); docs/extending.md shows how.
struct Family {
  std::string_view model_type;      // Its file's name.
  std::string_view config_section;  // The object of config.json that describes the decoder, if not the whole.
  ModelNames names;
  bool transposed = false;          // Linear weights are stored as [in, out], as by transformers' Conv1D.
  bool transposed_experts = false;  // Fused, they are stored as [expert, in, out].
  // transformers does not tell PEFT so, whose pairs from 0.19 on then make the update's transpose.
  bool hides_transposed_experts = false;
  ExpertTargets expert_targets = ExpertTargets::kByName;
  bool stores_experts_apart = false;  // Under kByParameter a merge writes them fused, unless this is set.
  // transformers loads its checkpoints as a multimodal model or as a text model, whose paths differ.
  bool has_text_class = false;
  bool keeps_saved_names = false;  // transformers holds the modules under the respellings that it writes.
  bool overflows_float16 = false;  // The published models' hidden states do.

  // From that object. Throws InputError for a value that changes the maths and is not implemented.
  ModelSpec (*read)(const Family& family, const JsonFields& config) = nullptr;
};

// In alphabetical order.
std::span<const Family> all_families();

}  // namespace peftrun
