// E4M3 codes in `weight`, as transformers, AutoFP8 and FBGEMM store them.

#include <fmt/format.h>

#include "quant/importers/groupwise_source.hpp"
#include "quant/importers/importers.hpp"
#include "quant/importers/settings.hpp"

namespace peftrun {
namespace {

std::optional<StoredQuantized> take_fp8(StoredTensors& stored, const std::string& name,
                                        std::span<const Scheme> schemes) {
  if (!is_stored_as(stored, name, "F8_E4M3")) return std::nullopt;
  const Companions parts = Companions::of(stored, name);
  parts.expect_codes({"F8_E4M3"}, 2);
  // Under either name a scale multiplies.
  const StoredTensor scales = parts.take(name + (stored.contains(name + "_scale") ? "_scale" : "_scale_inv"));
  return GroupwiseSource::of(parts, codecs::kFp8, parts.weight, parts.weight.shape[1], scales, schemes)
      .finish();
}

std::vector<StoredQuantized> take_fused_fp8(StoredTensors& stored, const std::string& name,
                                            int64_t per_expert, std::span<const Scheme> schemes) {
  if (!is_stored_as(stored, name, "F8_E4M3")) return {};
  const Companions parts = Companions::of(stored, name);
  parts.expect_codes({"F8_E4M3"}, 3);
  const std::vector<int64_t>& shape = parts.weight.shape;
  const StoredTensor scales = parts.take(name + (stored.contains(name + "_scale") ? "_scale" : "_scale_inv"));
  if (scales.shape.empty() || scales.shape[0] != shape[0] || !scales.dtype) {
    throw parts.error(fmt::format("has {} experts, but a '{}' of {} {}", shape[0], scales.name,
                                  scales.type_name, format_shape(scales.shape)));
  }
  std::vector<StoredQuantized> weights;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    const GroupwiseSource source = GroupwiseSource::of(parts, codecs::kFp8, parts.weight.entry(expert),
                                                       shape[2], scales.entry(expert), schemes);
    for (StoredQuantized& weight : source.split(parts, per_expert)) weights.push_back(std::move(weight));
  }
  return weights;
}

Importer fp8_importer(const JsonFields& settings, const GroupLayout& groups) {
  Importer importer{.quantizes_activations = true,
                    .quantizes_kv_cache = settings.is_active("kv_cache_scheme")};
  read_ignored(settings, {"modules_to_not_convert", "ignored_layers"}, importer);
  const std::vector<Scheme> schemes{{&codecs::kFp8, groups}};
  importer.schemes.push_back(schemes.front());
  importer.take = [schemes](StoredTensors& stored, const std::string& name) {
    return take_fp8(stored, name, schemes);
  };
  importer.take_fused = [schemes](StoredTensors& stored, const std::string& name, int64_t parts) {
    return take_fused_fp8(stored, name, parts, schemes);
  };
  return importer;
}

}  // namespace

Importer importers::fp8(const JsonFields& settings) {
  read_choice(settings, "fmt", {"e4m3"});
  read_choice(settings, "expert_dtype", {"fp8"});
  constexpr int64_t kUsualBlock = 128;
  // A null size means one scale for the tensor.
  const int64_t size = settings.has_key("weight_block_size") ? kWholeAxis : kUsualBlock;
  GroupLayout groups = read_block_size(settings, "weight_block_size").value_or(GroupLayout{size, size});
  if (read_choice(settings, "scale_fmt", {"float", "ue8m0"}) == "ue8m0") groups.scale_dtype = at::kByte;
  return fp8_importer(settings, groups);
}

Importer importers::fbgemm_fp8(const JsonFields& settings) { return fp8_importer(settings, {1, kWholeAxis}); }

}  // namespace peftrun
