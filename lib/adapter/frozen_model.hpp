#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "adapter/change.hpp"
#include "model/weights/pretrained_weights.hpp"

namespace peftrun {

// From some float32 rows of a weight, starting at row `first`, to the same rows with changes applied.
using RowTransform = std::function<Tensor(const Tensor& rows, int64_t first)>;

// `source` is needed only for DoRA on the embedding. Empty if there are no changes.
RowTransform make_transform(const Module& module, const LazyTensor& source,
                            const std::vector<LazyChange>& changes);

// A checkpoint with a chain of adapters on it. Whatever an adapter replaces whole is replaced in sources(),
// biases included; the rest of each module's changes wait as its terms(), to be merged or to run beside the
// weight.
class FrozenModel {
 public:
  FrozenModel() = default;
  explicit FrozenModel(PretrainedWeights base) : base_(base), sources_(std::move(base)) {}

  // The changes must have been fitted to this model.
  void add(const LazyChanges& changes);
  // New rows are zeros, until a change gives them values.
  void resize_vocabulary(int64_t size);

  const PretrainedWeights& base() const { return base_; }
  const PretrainedWeights& sources() const { return sources_; }
  const std::vector<LazyChange>& terms(const Module& module) const;
  // Whether an adapter gave this weight or bias new values outright.
  bool is_replaced(const std::string& tensor) const { return replaced_.contains(tensor); }

  // The module's weight with its terms applied.
  LazyTensor weight(const Module& module) const;

  // What training shards: the terms of the embedding, lm_head and the norms are applied, and those of linear
  // layers are not, since quantizing a merged weight would lose more than the update.
  PretrainedWeights frozen_weights() const;

 private:
  void untie();
  void add_change(const Module& module, LazyChange change);
  void set_bias(const Module& module, const LazyChange& change);

  PretrainedWeights base_;
  PretrainedWeights sources_;
  std::map<std::string, std::vector<LazyChange>> terms_;  // By the weight's name in sources_.
  std::set<std::string> replaced_;
};

// Whether the changes treat the embedding and the head alike, in a way that keeps them tied.
bool keeps_embeddings_tied(const LazyChanges& changes);

// The vocabulary that the changes are for: that of a whole embedding or lm_head among them, or else
// `current`, grown to their rows.
int64_t vocabulary_of(const LazyChanges& changes, int64_t current);

}  // namespace peftrun
