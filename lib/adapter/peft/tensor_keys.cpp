#include "adapter/peft/tensor_keys.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "core/strings.hpp"

namespace peftrun {
namespace {

using Segments = std::vector<std::string>;

constexpr std::string_view kPrefix = "base_model.model.";

struct Suffix {
  std::string_view text;
  Role role;
  bool is_pefts = true;  // As it saves it.
};

// `*` stands for an adapter's name. The first that fits wins, so the bare names come last.
constexpr auto kSuffixes = std::to_array<Suffix>({
    {"lora_A.weight", Role::kA},
    {"lora_B.weight", Role::kB},
    {"lora_B.bias", Role::kBBias},
    {"lora_embedding_A", Role::kA},
    {"lora_embedding_B", Role::kB},
    {"lora_magnitude_vector", Role::kMagnitude},
    {"token_adapter.trainable_tokens_delta", Role::kRows},
    {"ssf_scale", Role::kScale},
    {"ssf_shift", Role::kShift},
    {"token_adapter.base_layer.weight", Role::kBase},
    {"base_layer.weight", Role::kBase},
    {"base_layer.bias", Role::kBias},
    {"original_module.weight", Role::kBase},
    {"modules_to_save.weight", Role::kSaved},
    {"lora_A.*.weight", Role::kA, false},
    {"lora_B.*.weight", Role::kB, false},
    {"lora_B.*.bias", Role::kBBias, false},
    {"lora_embedding_A.*", Role::kA, false},
    {"lora_embedding_B.*", Role::kB, false},
    {"lora_magnitude_vector.*.weight", Role::kMagnitude, false},
    {"lora_magnitude_vector.*", Role::kMagnitude, false},
    {"token_adapter.trainable_tokens_delta.*", Role::kRows, false},
    {"modules_to_save.*.weight", Role::kSaved, false},
    {"modules_to_save.*.bias", Role::kBias, false},
    {"weight", Role::kSaved},
    {"bias", Role::kBias},
});

Segments split(std::string_view name) {
  Segments segments;
  std::istringstream stream{std::string(name)};
  for (std::string segment; std::getline(stream, segment, '.');) segments.push_back(segment);
  return segments;
}

bool is_one_of(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string module_path(Segments segments) {
  std::erase_if(segments, [](const std::string& segment) {
    return is_one_of(segment, {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"});
  });
  const auto own = std::ranges::find_if_not(segments, [](const std::string& segment) {
    return is_one_of(segment, {"base_model", "model", "module"});
  });
  if (own == segments.end()) return {};
  // NeoX's head, and the parts of a multimodal model, had other names before transformers 5.
  if (is_one_of(segments.back(), {kHeadPath, "embed_out"}) && segments.end() - own <= 2) return kHeadPath;
  if (*own == "language_model" && own + 1 != segments.end() && own[1] == "model")
    return "model.language_model." + join(Segments(own + 2, segments.end()), ".");
  // Nemotron-H's own code has its decoder under this name.
  if (*own == "backbone" && own + 1 != segments.end())
    return "model." + join(Segments(own + 1, segments.end()), ".");
  // One "model" belongs to the path of what lies in the decoder. Other families have it where two are stored.
  const bool ends_in_two = own - segments.begin() >= 2 && own[-1] == "model" && own[-2] == "model";
  const bool is_in_decoder = is_one_of(*own, {"layers", "embed_tokens", "norm", "language_model"}) ||
                             (ends_in_two && !is_one_of(*own, {"gpt_neox", "transformer"}));
  return (is_in_decoder ? "model." : "") + join(Segments(own, segments.end()), ".");
}

}  // namespace

std::optional<TensorKey> parse_tensor_key(const std::string& name) {
  Segments segments = split(name);
  const size_t wrappers =
      std::erase(segments, "_fsdp_wrapped_module");  // FSDP also wraps an adapter's own layers.
  for (const Suffix& suffix : kSuffixes) {
    const Segments ending = split(suffix.text);
    const auto fits = [](const std::string& pattern, const std::string& segment) {
      return pattern == "*" || pattern == segment;
    };
    if (ending.size() >= segments.size() ||
        !std::equal(ending.rbegin(), ending.rend(), segments.rbegin(), fits))
      continue;
    const std::string path = module_path({segments.begin(), segments.end() - std::ssize(ending)});
    if (path.empty() || path.find("lora_") != std::string::npos) return std::nullopt;
    return TensorKey{.path = path,
                     .role = suffix.role,
                     .is_bare = suffix.text == "weight" || suffix.text == "bias",
                     .is_renamed = !suffix.is_pefts || wrappers > 0 ||
                                   name != fmt::format("{}{}.{}", kPrefix, path, suffix.text)};
  }
  return std::nullopt;
}

std::string tensor_key(const std::string& path, Role role, const LazyChange& change) {
  std::string_view suffix = std::ranges::find(kSuffixes, role, &Suffix::role)->text;
  const bool is_embedding = is_embedding_path(path);
  if (role == Role::kA && is_embedding) suffix = "lora_embedding_A";
  if (role == Role::kB && is_embedding) suffix = "lora_embedding_B";
  if (role == Role::kSaved) suffix = "weight";
  if (role == Role::kBias && !change.has(Role::kA)) suffix = "bias";
  if (role == Role::kBase && !change.has(Role::kRows)) {
    suffix = change.has(Role::kA)       ? "base_layer.weight"
             : change.has(Role::kSaved) ? "original_module.weight"
                                        : "weight";
  }
  return fmt::format("{}{}.{}", kPrefix, path, suffix);
}

bool is_embedding_or_head_path(const std::string& path) {
  return is_embedding_path(path) || is_one_of(path.substr(path.rfind('.') + 1), {kHeadPath, "embed_out"});
}

bool is_embedding_path(const std::string& path) {
  const std::string_view name = std::string_view(path).substr(path.rfind('.') + 1);
  return std::ranges::any_of(all_families(),
                             [&](const Family& family) { return family.names.embedding == name; });
}

LazyChanges::const_iterator find_embedding(const LazyChanges& changes) {
  return std::ranges::find_if(changes, [](const auto& entry) { return is_embedding_path(entry.first); });
}

std::optional<int64_t> layer_of(const std::string& path) {
  for (const std::string& segment : split(path)) {
    int64_t layer = 0;
    const char* const end = segment.data() + segment.size();
    if (const auto [stop, error] = std::from_chars(segment.data(), end, layer);
        error == std::errc() && stop == end)
      return layer;
  }
  return std::nullopt;
}

}  // namespace peftrun
