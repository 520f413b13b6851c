// NVIDIA's Model Optimizer: `weight` holds E4M3 or pairs of E2M1, beside `weight_scale` and, for the latter,
// `weight_scale_2`.

#include <map>

#include "quant/importers/groupwise_source.hpp"
#include "quant/importers/importers.hpp"
#include "quant/importers/settings.hpp"

namespace peftrun {
namespace {

// Those that it leaves out scale or rotate a layer's input, or add a low-rank term.
Scheme read_algorithm(const JsonFields& settings, const std::string& algorithm, Importer& importer) {
  importer.quantizes_activations |= algorithm != "fp8_pb_wo" && algorithm != "w4a16_nvfp4";
  if (algorithm.ends_with("nvfp4")) return {&codecs::kNvfp4, {1, read_group_size(settings, 16), at::kByte}};
  if (algorithm == "fp8_pb_wo") {
    const int64_t size = read_group_size(settings, 128);
    return {&codecs::kFp8, {size, size}};
  }
  return {&codecs::kFp8, {algorithm == "fp8" ? kWholeAxis : 1, kWholeAxis}};
}

std::string algorithm_of(const JsonFields& settings) {
  settings.required(&JsonFields::text, "quant_algo");
  return read_choice(settings, "quant_algo",
                     {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "nvfp4", "w4a16_nvfp4"});
}

void read_mixed_precision(const JsonFields& layers, Importer& importer) {
  std::map<std::string, std::vector<std::string>> by_algorithm;
  for (const std::string& path : layers.keys()) by_algorithm[algorithm_of(layers[path])].push_back(path);
  for (const auto& [algorithm, paths] : by_algorithm) {
    Scheme scheme = read_algorithm(layers[paths.front()], algorithm, importer);
    scheme.targets = match_modules(paths, layers);
    importer.schemes.push_back(std::move(scheme));
  }
}

std::optional<StoredQuantized> take_modelopt(StoredTensors& stored, const std::string& name,
                                             std::span<const Scheme> schemes) {
  const bool is_nvfp4 = is_stored_as(stored, name, "U8");
  if (!is_nvfp4 && !is_stored_as(stored, name, "F8_E4M3")) return std::nullopt;
  const Companions parts = Companions::of(stored, name);
  parts.expect_codes({"U8", "F8_E4M3"}, 2);
  GroupwiseSource source =
      GroupwiseSource::of(parts, is_nvfp4 ? codecs::kNvfp4 : codecs::kFp8, parts.weight,
                          parts.weight.shape[1] * (is_nvfp4 ? 2 : 1), parts.take(name + "_scale"), schemes);
  if (is_nvfp4 != source.has_e4m3_scales) throw parts.error("has scales of a type that its format has not");
  if (is_nvfp4) source.scale_factor = parts.take_factor(name + "_scale_2");
  return source.finish();
}

}  // namespace

// The settings are config.json's, or the "quantization" of hf_quant_config.json, which spells some otherwise.
Importer importers::modelopt(const JsonFields& settings) {
  Importer importer{.quantizes_kv_cache =
                        settings.is_active("kv_cache_quant_algo") || settings.is_active("kv_cache_scheme")};
  read_ignored(settings, {"ignore", "exclude_modules"}, importer);
  if (settings.text("quant_algo") == "MIXED_PRECISION") {
    read_mixed_precision(settings.required(&JsonFields::object, "quantized_layers"), importer);
  } else {
    importer.schemes.push_back(read_algorithm(settings, algorithm_of(settings), importer));
  }
  importer.take = [schemes = importer.schemes](StoredTensors& stored, const std::string& name) {
    return take_modelopt(stored, name, schemes);
  };
  return importer;
}

}  // namespace peftrun
