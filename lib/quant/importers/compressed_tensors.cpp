// llm-compressor's checkpoints. Codes of 8 bits may lie in `weight`; all others are in `weight_packed`.

#include <fmt/format.h>

#include <algorithm>

#include "quant/importers/groupwise_source.hpp"
#include "quant/importers/importers.hpp"
#include "quant/importers/packed_words.hpp"
#include "quant/importers/settings.hpp"

namespace peftrun {
namespace {

void check_compression(const JsonFields& settings) {
  read_choice(settings, "format",
              {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
               "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"});
}

void refuse_sparsity_and_transforms(const JsonFields& settings) {
  // Sparse weights that are stored dense are ordinary ones.
  if (settings.is_active("sparsity_config")) read_choice(settings["sparsity_config"], "format", {"dense"});
  if (settings.is_active("moe_sparsity_config"))
    throw unsupported_setting(settings, "moe_sparsity_config", "all its experts");
  if (settings.is_active("transform_config") && settings["transform_config"].is_active("config_groups"))
    throw unsupported_setting(settings, "transform_config", "no transforms or rotations");
}

Scheme read_weight_scheme(const JsonFields& weights) {
  const bool is_float = read_choice(weights, "type", {"int", "float"}) == "float";
  const int64_t bits = weights.count("num_bits").value_or(8);
  if (bits != 4 && bits != 8) throw unsupported_setting(weights, "num_bits", "4 or 8 bits");
  const bool is_symmetric = weights.flag("symmetric").value_or(true);
  if (is_float && !is_symmetric) throw unsupported_setting(weights, "symmetric", "symmetric floats");
  const std::string strategy =
      read_choice(weights, "strategy", {"group", "tensor_group", "channel", "block", "tensor"});

  GroupLayout groups =
      read_block_size(weights, "block_structure")
          .value_or(GroupLayout{strategy == "tensor" ? kWholeAxis : 1, read_group_size(weights, kWholeAxis)});
  const bool has_byte_scales = is_float && (bits == 4 || (groups.rows == 1 && groups.columns == 32));
  groups.scale_dtype = has_byte_scales ? at::kByte : at::kBFloat16;
  groups.has_zero_points = !is_symmetric;
  groups.has_column_groups = weights.is_active("actorder") && weights.show("actorder") != R"("weight")" &&
                             weights.show("actorder") != R"("static")";
  if (!is_float) return {bits == 4 ? &codecs::kInt4 : &codecs::kGroupwiseInt8, groups};
  return {bits == 8 ? &codecs::kFp8 : groups.columns == 16 ? &codecs::kNvfp4 : &codecs::kMxfp4, groups};
}

// The packed integers are unsigned already; those that lie one to a byte are signed.
RowReader as_unsigned(RowReader read, int64_t bits) {
  return [read = std::move(read), bits](int64_t first, int64_t count) {
    return read(first, count).view(at::kByte).add(1 << (bits - 1));
  };
}

GroupwiseSource take_packed_integers(const Companions& parts, const std::string& name,
                                     std::span<const Scheme> schemes) {
  const StoredTensor stored_shape = parts.take(name + "_shape");
  if ((stored_shape.dtype != at::kLong && stored_shape.dtype != at::kInt) ||
      stored_shape.shape != std::vector<int64_t>{2})
    throw parts.error("has a weight_shape that is not two integers");
  const Tensor shape = stored_shape.read();
  const auto columns = shape[1].item<int64_t>();
  for (const Scheme& scheme : schemes) {
    if (scheme.codec != &codecs::kInt4 && scheme.codec != &codecs::kGroupwiseInt8) continue;
    const WordPacking packing{bits_of(code_type(*scheme.codec))};
    if (columns > 0 && columns <= kWholeAxis &&
        parts.weight.shape == std::vector{shape[0].item<int64_t>(), packing.words_for(columns)})
      return GroupwiseSource::of(parts, *scheme.codec, parts.weight, columns, parts.take(name + "_scale"),
                                 schemes);
  }
  throw parts.error(
      fmt::format("has shape {}, which is not that of [{}, {}] integers of the config's num_bits",
                  format_shape(parts.weight.shape), shape[0].item<int64_t>(), columns));
}

GroupwiseSource take_compressed_codes(const Companions& parts, const std::string& name,
                                      std::span<const Scheme> schemes) {
  const StoredTensor& codes = parts.weight;
  if (codes.type_name == "I32") return take_packed_integers(parts, name, schemes);
  parts.take_if_stored(name + "_shape");  // The codes' own shape says the same.
  const StoredTensor scales = parts.take(name + "_scale");
  if (codes.type_name == "U8") {
    const Codec& codec = scales.type_name == "F8_E4M3" ? codecs::kNvfp4 : codecs::kMxfp4;
    return GroupwiseSource::of(parts, codec, codes, 2 * codes.shape[1], scales, schemes);
  }
  const bool is_float = codes.type_name == "F8_E4M3";
  GroupwiseSource source = GroupwiseSource::of(parts, is_float ? codecs::kFp8 : codecs::kGroupwiseInt8, codes,
                                               codes.shape[1], scales, schemes);
  if (!is_float) source.codes = as_unsigned(source.codes, 8);
  return source;
}

void take_compressed_zero_points(const Companions& parts, const std::string& name, GroupwiseSource& source) {
  const WordPacking packing{bits_of(code_type(*source.format.codec))};
  const std::vector<int64_t> grid = source.grid_shape();
  if (is_stored_as(parts.stored, name, "I32")) {
    const StoredTensor words = parts.take(name, "I32", {packing.words_for(grid[0]), grid[1]});
    return source.set_zero_points(unpacking_reader(words, packing));
  }
  // One for the whole tensor is a vector.
  const bool is_vector = parts.stored.contains(name) && parts.stored.at(name).shape.size() == 1;
  StoredTensor bytes = parts.take(name, "I8", is_vector && grid[1] == 1 ? std::vector{grid[0]} : grid);
  if (!bytes.strides.empty()) throw parts.error("has zero points that are not contiguous");
  bytes.shape = grid;
  source.set_zero_points(as_unsigned(row_reader(bytes), packing.bits));
}

std::optional<StoredQuantized> take_compressed(StoredTensors& stored, const std::string& name,
                                               std::span<const Scheme> schemes) {
  const bool is_packed = stored.contains(name + "_packed");
  if (!is_packed && !is_stored_as(stored, name, "F8_E4M3") && !is_stored_as(stored, name, "I8"))
    return std::nullopt;
  const Companions parts = Companions::of(stored, is_packed ? name + "_packed" : name);
  if (is_packed) parts.expect_codes({"I32", "U8"}, 2);
  parts.expect_codes({parts.weight.type_name}, 2);
  GroupwiseSource source = take_compressed_codes(parts, name, schemes);
  if (source.has_e4m3_scales) source.scale_divisor = parts.take_factor(name + "_global_scale");
  if (stored.contains(name + "_g_idx")) source.take_column_groups(parts, name + "_g_idx");
  const bool needs_zero_points =
      std::ranges::all_of(schemes, [](const Scheme& scheme) { return scheme.groups.has_zero_points; });
  if (is_integer(code_type(*source.format.codec)) &&
      (needs_zero_points || stored.contains(name + "_zero_point")))
    take_compressed_zero_points(parts, name + "_zero_point", source);
  return source.finish();
}

}  // namespace

Importer importers::compressed_tensors(const JsonFields& settings) {
  refuse_sparsity_and_transforms(settings);
  check_compression(settings);
  Importer importer{.quantizes_kv_cache = settings.is_active("kv_cache_scheme")};
  std::vector<Scheme> schemes;
  const JsonFields groups = settings.required(&JsonFields::object, "config_groups");
  for (const std::string& key : groups.keys()) {
    const JsonFields group = groups.required(&JsonFields::object, key);
    importer.quantizes_activations |= group.has("input_activations") || group.has("output_activations");
    if (!group.has("weights")) continue;
    check_compression(group);
    Scheme scheme = read_weight_scheme(group["weights"]);
    // Four bits that are not packed take a byte each.
    const std::string format = group.text("format").value_or(settings.text("format").value_or(""));
    if (scheme.codec == &codecs::kInt4 && (format == "int-quantized" || format == "naive-quantized"))
      scheme.codec = &codecs::kGroupwiseInt8;
    const std::vector<std::string> targets = group.required(&JsonFields::texts, "targets");
    if (std::ranges::count(targets, "Linear") == 0) scheme.targets = match_modules(targets, group["targets"]);
    schemes.push_back(std::move(scheme));
  }
  // A target by name goes before one by class.
  std::ranges::stable_partition(schemes,
                                [](const Scheme& scheme) { return static_cast<bool>(scheme.targets); });
  read_ignored(settings, {"ignore"}, importer);
  importer.schemes.insert(importer.schemes.end(), schemes.begin(), schemes.end());
  importer.take = [schemes](StoredTensors& stored, const std::string& name) {
    return take_compressed(stored, name, schemes);
  };
  return importer;
}

}  // namespace peftrun
