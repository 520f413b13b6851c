#include "quant/stored_formats.hpp"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>

#include "core/strings.hpp"
#include "quant/codecs/four_bit.hpp"
#include "quant/codecs/groupwise.hpp"
#include "quant/codecs/int8.hpp"
#include "quant/importers/companions.hpp"
#include "quant/importers/importers.hpp"

namespace peftrun {
namespace {

constexpr std::array kCodecs{&codecs::kDense,     &codecs::kNf4,  &codecs::kNf4Nested,    &codecs::kFp4,
                             &codecs::kFp4Nested, &codecs::kInt8, &codecs::kFp8,          &codecs::kMxfp4,
                             &codecs::kNvfp4,     &codecs::kInt4, &codecs::kGroupwiseInt8};

struct Method {
  std::string_view name;  // config.json's quant_method.
  Importer (*read)(const JsonFields& settings);
};

constexpr std::array<Method, 8> kMethods{{{"bitsandbytes", importers::bitsandbytes},
                                          {"fp8", importers::fp8},
                                          {"fbgemm_fp8", importers::fbgemm_fp8},
                                          {"mxfp4", importers::mxfp4},
                                          {"compressed-tensors", importers::compressed_tensors},
                                          {"modelopt", importers::modelopt},
                                          {"gptq", importers::gptq},
                                          {"awq", importers::awq}}};

// The static scales of activations and of the KV cache end so.
constexpr std::array kActivationEndings{
    "activation_scale",  "input_scale",   ".input_scale_ub",    ".input_global_scale",
    ".input_zero_point", ".output_scale", ".output_zero_point", ".q_scale",
    ".k_scale",          ".v_scale",      ".kv_scale",          ".prob_scale",
    ".k_zero_point",     ".v_zero_point", ".k_proj.k_bias",     ".v_proj.v_bias"};

std::vector<const Codec*> codecs_of(const Importer& importer) {
  std::vector<const Codec*> found;
  for (const Scheme& scheme : importer.schemes) {
    if (scheme.codec != &codecs::kDense && std::ranges::count(found, scheme.codec) == 0)
      found.push_back(scheme.codec);
  }
  return found;
}

StoredFormat read_method(const JsonFields& settings, const std::string& name) {
  const auto* method = std::ranges::find(kMethods, name, &Method::name);
  if (method == kMethods.end()) {
    std::vector<std::string> known(kMethods.size());
    std::ranges::transform(kMethods, known.begin(), &Method::name);
    throw settings.error(
        "quant_method",
        fmt::format("is '{}', which is not supported; use the original model, or one with the method {}",
                    name, join(known)));
  }
  const auto importer = std::make_shared<const Importer>(method->read(settings));
  const std::vector<const Codec*> used = codecs_of(*importer);
  if (used.empty()) throw InputError("{} quantizes no weights; use the original model", settings.place());
  return {method->name, importer, used.front()};
}

// [experts, out, in]
LazyTensor stack_experts(const std::vector<StoredQuantized>& experts) {
  LazyTensor stacked = experts.front().values;
  stacked.shape.insert(stacked.shape.begin(), std::ssize(experts));
  stacked.read_rows = [experts](int64_t first, int64_t count) {
    std::vector<Tensor> some(count);
    for (int64_t i = 0; i < count; ++i) some[i] = experts[first + i].values.read();
    return at::stack(some);
  };
  return stacked;
}

}  // namespace

const Codec* find_codec(std::string_view name, bool double_quant) {
  const auto* found = std::ranges::find_if(kCodecs, [&](const Codec* codec) {
    return codec->name == name && codec->double_quant.value_or(double_quant) == double_quant;
  });
  return found == kCodecs.end() ? nullptr : *found;
}

const Codec* default_codec() { return &codecs::kNf4Nested; }

std::string StoredFormat::describe() const {
  std::vector<std::string> names;
  for (const Codec* used : codecs_of(*importer)) names.push_back(used->describe());
  return method == codec->name ? join(names, " and ") : fmt::format("{} ({})", join(names, " and "), method);
}

std::string StoredFormat::unapplied() const {
  std::vector<std::string> parts;
  if (importer->quantizes_activations) parts.emplace_back("activations");
  if (importer->quantizes_kv_cache) parts.emplace_back("the KV cache");
  return join(parts, " and ");
}

std::optional<WeightFormat> StoredFormat::outline(std::span<const std::string> paths, int64_t rows,
                                                  int64_t columns) const {
  const auto scheme = std::ranges::find_if(importer->schemes, [&](const Scheme& candidate) {
    return !candidate.targets || std::ranges::any_of(paths, std::cref(candidate.targets));
  });
  if (scheme == importer->schemes.end() || scheme->codec == &codecs::kDense) return std::nullopt;
  return WeightFormat{.codec = scheme->codec, .rows = rows, .columns = columns, .groups = scheme->groups};
}

std::map<std::string, StoredQuantized> StoredFormat::take_rest(StoredTensors& stored,
                                                               const ModuleFilter& is_kept) const {
  const bool has_activation_scales = !unapplied().empty();
  std::erase_if(stored, [&](const auto& entry) {
    const auto ends_with = [&](const char* ending) { return entry.first.ends_with(ending); };
    if (has_activation_scales && std::ranges::any_of(kActivationEndings, ends_with)) return true;
    const StoredTensor& tensor = entry.second;
    return importer->adds_zero_biases && ends_with(".bias") && !is_kept(entry.first) && tensor.dtype &&
           !tensor.read().any().item<bool>();
  });
  std::map<std::string, StoredQuantized> taken;
  for (const auto& [name, tensor] : StoredTensors(stored)) {
    if (!is_kept(name)) continue;
    const std::string weight = module_prefix(name) + "weight";
    if (auto quantized = importer->take(stored, weight)) taken[weight] = *std::move(quantized);
    if (const auto experts = importer->take_fused(stored, name, 1); !experts.empty())
      taken[name] = {.values = stack_experts(experts)};
  }
  return taken;
}

std::optional<StoredFormat> read_stored_format(const JsonFields& config, const fs::path& folder) {
  if (config.is_active("quantization_config")) {
    const JsonFields settings = *config.object("quantization_config");
    // The key is younger than the first checkpoints of either.
    const char* unnamed = settings.has("quant_algo") ? "modelopt" : "bitsandbytes";
    return read_method(settings, settings.text("quant_method").value_or(unnamed));
  }
  const fs::path file = folder / "hf_quant_config.json";
  if (!has_entry(file)) return std::nullopt;
  return read_method(JsonFields::read(file).required(&JsonFields::object, "quantization"), "modelopt");
}

}  // namespace peftrun
