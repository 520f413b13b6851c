#include "adapter/peft/other_formats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace peftrun {
namespace {

struct OtherFormat {
  const char* weights_file;
  const char* owner;
  const char* remedy;
};

constexpr auto kOtherFormats = std::to_array<OtherFormat>({
    {"adapters.safetensors", "MLX's", "merge it with `mlx_lm.fuse`, and give the result as the model"},
    {"adapters.npz", "MLX's", "merge it with `mlx_lm.fuse`, and give the result as the model"},
    {"lit_model.pth.lora", "LitGPT's",
     "merge it with `litgpt merge_lora`, and convert that for transformers"},
    {"pytorch_adapter.bin", "AdapterHub's", "merge it with the adapters library"},
    {"pytorch_lora_weights.safetensors", "diffusers'", "give an adapter for a language model"},
});

}  // namespace

std::optional<std::string> describe_other_format(const fs::path& folder) {
  const auto has = [&](const char* name) { return fs::exists(fs::symlink_status(folder / name)); };
  if (has("adapter_model.safetensors") || has("adapter_model.bin")) return std::nullopt;
  const auto* const format = std::ranges::find_if(kOtherFormats, has, &OtherFormat::weights_file);
  if (format == kOtherFormats.end()) return std::nullopt;
  return fmt::format("{}: it is an adapter in {} format, and peftrun reads PEFT's; {}",
                     (folder / format->weights_file).string(), format->owner, format->remedy);
}

}  // namespace peftrun
