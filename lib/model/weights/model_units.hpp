#pragma once

#include <string>
#include <vector>

#include "model/weights/pretrained_weights.hpp"

namespace peftrun {

// Some rows of a checkpoint's tensor.
struct WeightRows {
  std::string name;
  LazyTensor tensor;
  int64_t first = 0;
  int64_t count = 0;
  bool quantizable = false;
  std::optional<StoredQuantized> quantized;  // All of the tensor, if it is stored so.
  bool keep_float32 = false;
};

// Weights that are needed at the same time.
using Unit = std::vector<WeightRows>;

// A unit that holds some tokens' rows of an embedding or the head.
struct VocabularySlice {
  int unit = 0;
  std::string weight;
  int64_t first_token = 0;
  int64_t tokens = 0;
};

// The frozen model, divided into units.
struct ModelUnits {
  ModelSpec spec;
  // Unit i, for i below spec.layers, is block i; the last block's also holds the final norm. The slices
  // follow.
  std::vector<Unit> units;
  std::vector<VocabularySlice> embedding;
  std::vector<VocabularySlice> head;             // The embedding's own slices, if tied.
  std::vector<VocabularySlice> layer_embedding;  // Empty for most models,
  std::vector<VocabularySlice> ngrams;  // as is this. Its tokens are the rows of all NgramTables in turn.

  // With a `partner`, the embedding and lm_head are cut at the same tokens as its lm_head.
  static ModelUnits divide(const PretrainedWeights& weights, const ModelUnits* partner = nullptr);
  int64_t parameters() const;
};

}  // namespace peftrun
