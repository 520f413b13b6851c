// gpt-oss's fused experts: NAME_blocks is [experts, out, in / 32, 16], and NAME_scales [experts, out, in /
// 32].

#include "quant/importers/groupwise_source.hpp"
#include "quant/importers/importers.hpp"
#include "quant/importers/settings.hpp"

namespace peftrun {
namespace {

constexpr int64_t kMxGroup = 32;

std::vector<StoredQuantized> take_fused_mxfp4(StoredTensors& stored, const std::string& name,
                                              int64_t per_expert) {
  if (!stored.contains(name + "_blocks")) return {};
  const Companions parts = Companions::of(stored, name + "_blocks");
  parts.expect_codes({"U8"}, 4);
  const std::vector<int64_t>& shape = parts.weight.shape;
  if (shape[3] != kMxGroup / 2 || !parts.weight.strides.empty())
    throw parts.error("is not in contiguous blocks of 16 bytes");
  const StoredTensor scales = parts.take(name + "_scales", "U8", {shape[0], shape[1], shape[2]});
  StoredTensor codes = parts.weight;
  codes.shape = {shape[0], shape[1], shape[2] * shape[3]};
  std::vector<StoredQuantized> weights;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    const GroupwiseSource source = GroupwiseSource::of(parts, codecs::kMxfp4, codes.entry(expert),
                                                       shape[2] * kMxGroup, scales.entry(expert), {});
    for (StoredQuantized& weight : source.split(parts, per_expert)) weights.push_back(std::move(weight));
  }
  return weights;
}

}  // namespace

Importer importers::mxfp4(const JsonFields& settings) {
  Importer importer{.take = [](StoredTensors& /*stored*/,
                               const std::string& /*name*/) { return std::optional<StoredQuantized>(); },
                    .take_fused = take_fused_mxfp4};
  read_ignored(settings, {"modules_to_not_convert"}, importer);
  importer.schemes.push_back(
      {&codecs::kMxfp4, {1, kMxGroup, at::kByte}, match_modules({"experts"}, settings)});
  return importer;
}

}  // namespace peftrun
