#include "merge/merged_tensor.hpp"

#include <ATen/ops/empty.h>

#include "adapter/kinds.hpp"
#include "quant/packed_weight.hpp"

namespace peftrun {
namespace {

// After `codec` and back, if it is one of the weights that are quantized.
LazyTensor source_through(const Codec* codec, const FrozenModel& model, const std::string& name,
                          MergeProgress& progress) {
  LazyTensor source = reporting_reads(model.sources().tensors.at(name), progress);
  if (codec == &codecs::kDense || !model.sources().quantizable.contains(name)) return source;
  const WeightFormat format{.codec = codec, .rows = source.rows(), .columns = source.columns()};
  const Tensor bytes = at::empty({format.bytes()}, at::kByte);
  if (!codec->quantize(format, source.read_rows, bytes, {}))
    throw InputError("{} holds NaN or infinity; download the model again", source.origin);
  return LazyTensor::from(PackedWeight(format, bytes).dense({}));
}

}  // namespace

LazyTensor reporting_reads(LazyTensor tensor, MergeProgress& progress) {
  tensor.read_rows = [read_rows = std::move(tensor.read_rows), &progress](int64_t first, int64_t count) {
    Tensor rows = read_rows(first, count);
    progress.advance(0);
    return rows;
  };
  return tensor;
}

MergedTensor MergedTensor::open(const FrozenModel& model, const MergeTarget& target, const Module& module,
                                const std::string& name, MergeProgress& progress) {
  const LazyTensor source = source_through(target.weights, model, name, progress);
  if (name != module.weight()) return {source};
  const std::vector<LazyChange>& terms = model.terms(module);
  if (target.dora_norms == target.weights || !model.sources().quantizable.contains(name) || terms.empty() ||
      !terms.front().has(Role::kMagnitude))
    return {source, make_transform(module, source, terms)};
  // DoRA's magnitudes were learned against the quantized rows' norms. Over the original rows' they would
  // rescale each row by its quantization error, even where nothing was learned.
  ensure(terms.size() == 1, "a merge is of one adapter");
  return {
      source,
      [change = load(terms.front()), trained = source_through(target.dora_norms, model, name, progress)](
          const Tensor& rows, int64_t first) {
        return row_update(change, trained.read_rows(first, rows.size(0)).to(at::kFloat), first).apply(rows);
      }};
}

}  // namespace peftrun
