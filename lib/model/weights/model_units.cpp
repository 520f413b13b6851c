#include "model/weights/model_units.hpp"

#include <algorithm>

#include "core/units.hpp"

namespace peftrun {
namespace {

// A slice in 16 bits is about as large as the largest block in 4, so neither makes the gather buffers larger.
int64_t slice_rows(const ModelSpec& spec, int64_t width) {
  constexpr int64_t kMostSlices = 64;
  constexpr int64_t kRowMultiple = 64;  // Keeps a GEMM's leading dimension aligned.
  constexpr int64_t kMostRows = 16384;  // A slice's logits are held whole.
  int64_t flops = 0;
  for (const auto& block : spec.blocks) flops = std::max(flops, block->flops().per_token);
  const int64_t active_weights = flops / Flops::kPerFrozenWeight;
  const int64_t like_a_block = std::min(kMostRows, active_weights / 4 / width);
  return round_up(std::max(like_a_block, ceil_div(spec.vocabulary, kMostSlices)), kRowMultiple);
}

std::vector<VocabularySlice> add_slices(ModelUnits& model, const std::string& name, const LazyTensor& matrix,
                                        const ModelUnits* partner = nullptr) {
  std::vector<VocabularySlice> slices;
  const int64_t rows =
      partner != nullptr ? partner->head.front().tokens : slice_rows(model.spec, matrix.columns());
  for (int64_t first = 0; first < matrix.rows(); first += rows) {
    const int64_t count = std::min(rows, matrix.rows() - first);
    slices.push_back({static_cast<int>(model.units.size()), name, first, count});
    model.units.push_back({{name, matrix, first, count}});
  }
  return slices;
}

void add_ngram_slices(ModelUnits& model, const std::string& name, const LazyTensor& shard) {
  constexpr int64_t kMostBytes = 256'000'000;
  const int64_t row_bytes = shard.columns() * static_cast<int64_t>(c10::elementSize(shard.dtype));
  const int64_t rows = ceil_div(shard.rows(), ceil_div(shard.rows() * row_bytes, kMostBytes));
  for (int64_t first = 0; first < shard.rows(); first += rows) {
    const int64_t count = std::min(rows, shard.rows() - first);
    const int64_t start =
        model.ngrams.empty() ? 0 : model.ngrams.back().first_token + model.ngrams.back().tokens;
    model.ngrams.push_back({static_cast<int>(model.units.size()), name, start, count});
    model.units.push_back({{name, shard, first, count}});
  }
}

}  // namespace

ModelUnits ModelUnits::divide(const PretrainedWeights& weights, const ModelUnits* partner) {
  ModelUnits model{.spec = weights.spec, .units = std::vector<Unit>(weights.spec.layers)};
  for (const Module& module : all_modules(model.spec)) {
    for (const std::string& name : {module.weight(), module.bias()}) {
      const auto found = weights.tensors.find(name);
      if (found == weights.tensors.end()) continue;
      const LazyTensor& tensor = found->second;
      if (module.spans_vocabulary() && name == module.bias()) {
        for (const VocabularySlice& slice : model.head)
          model.units[slice.unit].push_back({name, tensor, slice.first_token, slice.tokens});
      } else if (module.spans_vocabulary()) {
        (module.kind == Module::Kind::kHead ? model.head : model.embedding) =
            add_slices(model, name, tensor, partner);
      } else if (module.kind == Module::Kind::kLayerEmbedding) {
        model.layer_embedding = add_slices(model, name, tensor);
      } else if (module.kind == Module::Kind::kNgramShard) {
        add_ngram_slices(model, name, tensor);
      } else {
        const auto quantized = weights.quantized.find(name);
        model.units[module.layer].push_back(
            {name, tensor, 0, tensor.rows(), weights.quantizable.contains(name),
             quantized == weights.quantized.end() ? std::nullopt : std::optional(quantized->second),
             module.keep_float32});
      }
    }
  }
  if (model.spec.tied_head) model.head = model.embedding;
  return model;
}

int64_t ModelUnits::parameters() const {
  int64_t count = 0;
  for (const Unit& unit : units) {
    for (const WeightRows& rows : unit) count += rows.count * rows.tensor.columns();
  }
  return count;
}

}  // namespace peftrun
