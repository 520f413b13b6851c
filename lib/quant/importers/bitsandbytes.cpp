#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <fmt/format.h>
#include <array>
#include <cmath>
#include <limits>

#include "core/units.hpp"
#include "quant/codecs/four_bit.hpp"
#include "quant/codecs/int8.hpp"
#include "quant/importers/companions.hpp"
#include "quant/importers/importers.hpp"
#include "quant/importers/settings.hpp"
#include "quant/stored_formats.hpp"

namespace peftrun {
namespace {

using kernels::kCodeBlock;
using kernels::kScaleBlock;

// Scales are small, and every weight's finiteness follows from theirs.
StoredTensor take_scales(const Companions& parts, const std::string& name, int64_t count) {
  StoredTensor scales = parts.take(name, "F32", {count});
  if (!scales.read().isfinite().all().item<bool>())
    throw parts.error(fmt::format("has NaN or infinity in '{}'", name));
  return scales;
}

StoredQuantized take_int8(const Companions& parts, const std::string& module) {
  const StoredTensor& codes = parts.weight;
  if (codes.dtype != at::kChar || codes.shape.size() != 2 || codes.bytes == 0)
    throw parts.error("is not an int8 matrix");
  const auto layout = parts.stored.extract(module + "weight_format");
  if (!layout.empty() && (!layout.mapped().dtype || layout.mapped().read().any().item<bool>()))
    throw parts.error("is not stored by rows, which is the only weight_format that is supported");
  const StoredTensor scales = take_scales(parts, module + "SCB", codes.shape[0]);
  const WeightFormat format{.codec = &codecs::kInt8, .rows = codes.shape[0], .columns = codes.shape[1]};

  LazyTensor values = LazyTensor::from(codes);
  values.dtype = at::kFloat;
  values.read_rows = [=](int64_t first, int64_t count) {
    return Int8Views{codes.read_rows(first, count), scales.read_rows(first, count)}.dequantize();
  };
  const auto read_into = [=](const Tensor& bytes) {
    const Int8Views views = Int8Views::of(format, bytes);
    views.codes.copy_(codes.read());
    views.scales.copy_(scales.read());
  };
  return {format, read_into, values};
}

struct StoredFourBit {
  kernels::CodeBook book;
  StoredTensor codes;  // As bytes.
  StoredTensor scales;
  std::optional<StoredTensor> scale_codes;
  Tensor scale_levels;
  Tensor scale_offset;

  // Blocks [first, end), where `first` starts a block of scales.
  FourBitViews read(int64_t first, int64_t end) const {
    const int64_t first_byte = first * kCodeBlock / 2;
    FourBitViews views{book,
                       codes.read_rows(first_byte, std::min(codes.bytes, end * kCodeBlock / 2) - first_byte)};
    if (!scale_codes) {
      views.scales = scales.read_rows(first, end - first);
      return views;
    }
    return {book,
            views.codes,
            scales.read_rows(first / kScaleBlock, ceil_div(end - first, kScaleBlock)),
            scale_codes->read_rows(first, end - first),
            scale_levels,
            scale_offset};
  }
};

WeightFormat read_format(const JsonFields& state, const std::string& type) {
  const bool nested = state.has("nested_blocksize");
  for (const auto& [key, size] : {std::pair{"blocksize", kCodeBlock}, {"nested_blocksize", kScaleBlock}}) {
    if (state.count(key).value_or(size) != size)
      throw state.error(key, fmt::format("is {}, and only {} is supported; use the model's original weights",
                                         state.show(key), size));
  }
  const std::vector<double> shape = state.required(&JsonFields::numbers, "shape");
  const auto is_size = [](double size) { return size >= 1 && size < 0x1p31 && size == std::floor(size); };
  if (shape.size() != 2 || !is_size(shape[0]) || !is_size(shape[1]))
    throw state.error("shape", "is not a matrix's; download the model again");
  return {.codec = find_codec(type, nested),
          .rows = static_cast<int64_t>(shape[0]),
          .columns = static_cast<int64_t>(shape[1])};
}

StoredQuantized take_four_bit(const Companions& parts, const StoredTensor& state_tensor,
                              const std::string& type) {
  constexpr int64_t kLargestState = 4096;
  if (state_tensor.bytes > kLargestState) throw parts.error("has a quant_state that is too long");
  const JsonFields state = JsonFields::parse(
      state_tensor.file->read(state_tensor.offset, state_tensor.bytes),
      fmt::format("{}: tensor '{}'", state_tensor.file->path().string(), state_tensor.name));
  const WeightFormat format = read_format(state, type);
  const FourBitSections sections = FourBitSections::of(format);
  const std::string& name = parts.weight.name;

  // Under FSDP the same bytes are typed as floats.
  StoredFourBit stored{code_book(*format.codec), parts.weight};
  if (stored.codes.bytes != ceil_div(format.count(), 2) || !stored.codes.strides.empty())
    throw parts.error(
        fmt::format("has {} bytes for a shape of [{}, {}]", stored.codes.bytes, format.rows, format.columns));
  stored.codes.dtype = at::kByte;
  stored.codes.shape = {stored.codes.bytes};

  const Tensor levels = upload(std::to_array(kernels::table_of(stored.book).levels), at::kCPU);
  if (!parts.take(name + ".quant_map", "F32", {levels.numel()}).read().allclose(levels, 0, 1e-4))
    throw parts.error(fmt::format("has a quant_map that is not {}'s", type));
  if (*format.codec->double_quant) {
    stored.scale_codes = parts.take(name + ".absmax", "U8", {sections.blocks});
    stored.scale_levels = take_scales(parts, name + ".nested_quant_map", kScaleLevelCount).read();
    const double offset = state.required(&JsonFields::number, "nested_offset");
    if (std::abs(offset) > std::numeric_limits<float>::max())
      throw parts.error("has a nested_offset beyond float32");
    stored.scale_offset = at::empty({1}).fill_(offset);
  }
  stored.scales =
      take_scales(parts, name + (stored.scale_codes ? ".nested_absmax" : ".absmax"), sections.scale_count);

  LazyTensor values = LazyTensor::from(stored.codes);
  values.shape = {format.rows, format.columns};
  values.dtype = at::kFloat;
  values.read_rows = [=](int64_t first, int64_t count) {
    const int64_t first_block = first * format.columns / (kCodeBlock * kScaleBlock) * kScaleBlock;
    const int64_t end = (first + count) * format.columns;
    const Tensor weights =
        stored.read(first_block, ceil_div(end, kCodeBlock)).dequantize(end - first_block * kCodeBlock);
    return weights.slice(0, -count * format.columns).view({count, format.columns});
  };
  const auto read_into = [=](const Tensor& bytes) {
    const FourBitViews from = stored.read(0, sections.blocks);
    const FourBitViews to = FourBitViews::of(format, bytes);
    for (const auto part : {&FourBitViews::codes, &FourBitViews::scales, &FourBitViews::scale_codes,
                            &FourBitViews::scale_levels, &FourBitViews::scale_offset}) {
      if ((to.*part).defined()) (to.*part).copy_(from.*part);
    }
  };
  return {format, read_into, values};
}

const Codec* read_quantization_config(const JsonFields& settings) {
  if (settings.flag("load_in_8bit").value_or(false)) return &codecs::kInt8;
  if (!settings.flag("load_in_4bit").value_or(false))
    throw settings.error(
        "load_in_4bit",
        "is not set, nor is load_in_8bit; use the original model, or one that bitsandbytes quantized");
  const std::string type = settings.text("bnb_4bit_quant_type").value_or("fp4");
  if (type != "nf4" && type != "fp4")
    throw settings.error("bnb_4bit_quant_type", fmt::format("is '{}'; only nf4 and fp4 are supported", type));
  return find_codec(type, settings.flag("bnb_4bit_use_double_quant").value_or(false));
}

std::optional<StoredQuantized> take_quantized(StoredTensors& stored, const std::string& name) {
  if (!name.ends_with(".weight") || !stored.contains(name)) return std::nullopt;
  const std::string module = module_prefix(name);
  if (stored.contains(module + "SCB")) return take_int8(Companions::of(stored, name), module);
  for (const char* type : {"nf4", "fp4"}) {
    const auto state = stored.extract(fmt::format("{}.quant_state.bitsandbytes__{}", name, type));
    if (!state.empty()) return take_four_bit(Companions::of(stored, name), state.mapped(), type);
  }
  return std::nullopt;
}

}  // namespace

Importer importers::bitsandbytes(const JsonFields& settings) {
  Importer importer{.take = take_quantized, .reaches_fused_experts = false};
  read_ignored(settings, {"llm_int8_skip_modules"}, importer);
  importer.schemes.push_back({read_quantization_config(settings)});
  return importer;
}

}  // namespace peftrun
