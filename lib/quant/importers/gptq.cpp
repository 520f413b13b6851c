// GPTQ and AWQ, which store a weight transposed: `scales` is [groups, out], and `qzeros` packs as many zero
// points along the outputs. GPTQ packs `qweight` along the inputs, and AWQ along the outputs.

#include <fmt/format.h>

#include "quant/importers/groupwise_source.hpp"
#include "quant/importers/importers.hpp"
#include "quant/importers/packed_words.hpp"
#include "quant/importers/settings.hpp"

namespace peftrun {
namespace {

StoredTensor take_transposed_scales(const Companions& parts, const std::string& module) {
  const StoredTensor scales = parts.take(module + "scales");
  if (scales.shape.size() != 2 || scales.bytes == 0 || !scales.dtype || !at::isFloatingType(*scales.dtype))
    throw parts.error("has scales that are not a matrix of floats");
  return scales.transposed();
}

StoredQuantized finish_transposed(GroupwiseSource source, const Companions& parts, const std::string& module,
                                  const WordPacking& packing) {
  const std::vector<int64_t> grid = source.grid_shape();
  if (grid[0] != source.format.rows) throw parts.error("has not as many scales as outputs");
  const StoredTensor zero_points =
      parts.take(module + "qzeros", "I32", {grid[1], packing.words_for(grid[0])});
  source.set_zero_points(unpacking_reader(zero_points.transposed(), packing));
  for (RowReader* read : {&source.codes, &source.scales, &source.zero_points})
    *read = reading_ahead(*read, source.format.rows, rows_per_read(source.format));
  return source.finish();
}

std::optional<StoredQuantized> take_gptq(StoredTensors& stored, const std::string& name,
                                         std::span<const Scheme> schemes, bool is_v1) {
  const std::string module = module_prefix(name);
  if (!stored.contains(module + "qweight")) return std::nullopt;
  const Companions parts = Companions::of(stored, module + "qweight");
  parts.expect_codes({"I32"}, 2);
  const StoredTensor words = parts.weight.transposed();
  // Layers may differ in their bits, which the width of the zero points tells.
  const auto zero_points = stored.find(module + "qzeros");
  const bool is_wide = zero_points != stored.end() && zero_points->second.shape.size() == 2 &&
                       zero_points->second.shape[1] > WordPacking{4}.words_for(words.shape[0]);
  WordPacking packing{is_wide ? 8 : 4};
  // The first format subtracts one from each zero point, on whole words, so a zero borrows from its
  // neighbour.
  if (is_v1) packing.addend = is_wide ? 0x01010101U : 0x11111111U;

  const auto order = stored.find(module + "g_idx");
  const bool has_order = order != stored.end();
  const int64_t columns =
      has_order ? c10::multiply_integers(order->second.shape) : words.shape[1] * packing.per_word();
  if (packing.words_for(columns) != words.shape[1]) {
    throw parts.error(fmt::format("has shape {}, which is not that of {} inputs in {} bits",
                                  format_shape(parts.weight.shape), columns, packing.bits));
  }
  GroupwiseSource source = GroupwiseSource::of(parts, is_wide ? codecs::kGroupwiseInt8 : codecs::kInt4, words,
                                               columns, take_transposed_scales(parts, module), schemes);
  if (has_order || schemes.back().groups.has_column_groups)
    source.take_column_groups(parts, module + "g_idx");
  return finish_transposed(std::move(source), parts, module, packing);
}

std::optional<StoredQuantized> take_awq(StoredTensors& stored, const std::string& name,
                                        std::span<const Scheme> schemes) {
  const std::string module = module_prefix(name);
  if (!stored.contains(module + "qweight")) return std::nullopt;
  const Companions parts = Companions::of(stored, module + "qweight");
  parts.expect_codes({"I32"}, 2);
  const WordPacking packing{.bits = 4, .is_interleaved = true};
  const StoredTensor scales = take_transposed_scales(parts, module);
  const WeightFormat format{
      .codec = &codecs::kInt4, .rows = scales.shape[0], .columns = parts.weight.shape[0]};
  if (parts.weight.shape[1] != packing.words_for(format.rows)) {
    throw parts.error(fmt::format("has shape {}, which is not that of {} outputs in AWQ's gemm layout",
                                  format_shape(parts.weight.shape), format.rows));
  }
  GroupwiseSource source = GroupwiseSource::of(parts, format, scales, schemes);
  source.codes = [read = unpacking_reader(parts.weight.transposed(), packing)](int64_t first, int64_t count) {
    return pack_nibbles(read(first, count));
  };
  return finish_transposed(std::move(source), parts, module, packing);
}

// What `settings` does not say stays as in `scheme`.
Scheme read_integer_scheme(const JsonFields& settings, Scheme scheme) {
  if (const std::optional<int64_t> bits = settings.count("bits")) {
    if (bits != 4 && bits != 8) throw unsupported_setting(settings, "bits", "4 or 8 bits");
    scheme.codec = bits == 4 ? &codecs::kInt4 : &codecs::kGroupwiseInt8;
  }
  scheme.groups.columns = read_group_size(settings, scheme.groups.columns);
  scheme.groups.has_column_groups = settings.flag("desc_act").value_or(scheme.groups.has_column_groups);
  return scheme;
}

// GPTQModel writes both methods, with settings for some layers in `dynamic`. The last scheme is the general
// one.
Importer read_integer_settings(const JsonFields& settings) {
  read_choice(settings, "pack_dtype", {"int32", "torch.int32"});
  if (settings.is_active("rotation")) throw unsupported_setting(settings, "rotation", "no rotation");
  if (settings.is_active("adapter")) throw unsupported_setting(settings, "adapter", "no adapter of its own");
  Scheme general =
      read_integer_scheme(settings, {&codecs::kInt4, {1, 128, at::kHalf, /*has_zero_points=*/true}});
  Importer importer;
  read_ignored(settings, {"modules_to_not_convert"}, importer);
  if (const auto dynamic = settings.object("dynamic")) {
    for (const std::string& key : dynamic->keys()) {
      const bool is_skipped = key.starts_with("-:");
      Scheme scheme = is_skipped ? Scheme() : read_integer_scheme((*dynamic)[key], general);
      scheme.targets =
          match_modules({"re:" + key.substr(is_skipped || key.starts_with("+:") ? 2 : 0)}, *dynamic);
      importer.schemes.push_back(std::move(scheme));
    }
  }
  if (settings.has("modules_in_block_to_quantize")) {
    const JsonFields lists = settings["modules_in_block_to_quantize"];
    std::vector<std::string> names;
    for (const JsonFields& list : lists.items()) {
      for (const JsonFields& name : list.items()) names.push_back(name.as_text());
    }
    general.targets = match_modules(names, lists);
  }
  importer.schemes.push_back(std::move(general));
  return importer;
}

}  // namespace

Importer importers::gptq(const JsonFields& settings) {
  if (settings.is_active("is_marlin_format"))
    throw unsupported_setting(settings, "is_marlin_format", "the format gptq or gptq_v2");
  const bool is_v1 = read_choice(settings, settings.has("checkpoint_format") ? "checkpoint_format" : "format",
                                 {"gptq", "gptq_v2"}) == "gptq";
  Importer importer = read_integer_settings(settings);
  importer.adds_zero_biases = true;  // AutoGPTQ does.
  importer.take = [schemes = importer.schemes, is_v1](StoredTensors& stored, const std::string& name) {
    return take_gptq(stored, name, schemes, is_v1);
  };
  return importer;
}

Importer importers::awq(const JsonFields& settings) {
  for (const char* key : {"version", "format", "checkpoint_format"}) read_choice(settings, key, {"gemm"});
  if (settings.text("backend") == "llm-awq")
    throw unsupported_setting(settings, "backend", "AutoAWQ's gemm layout");
  if (settings.count("bits").value_or(4) != 4) throw unsupported_setting(settings, "bits", "4 bits");
  Importer importer = read_integer_settings(settings);
  for (Scheme& scheme : importer.schemes) scheme.groups.has_column_groups = false;
  importer.take = [schemes = importer.schemes](StoredTensors& stored, const std::string& name) {
    return take_awq(stored, name, schemes);
  };
  return importer;
}

}  // namespace peftrun
