#pragma once

#include <map>
#include <set>
#include <string>

#include "formats/lazy_tensor.hpp"
#include "model/model_spec.hpp"

namespace peftrun {

// A pretrained model's tensors, checked against its config. None is read until it is asked for.
struct PretrainedWeights {
  ModelSpec spec;
  // By the modules' paths, and [out, in]. A tied lm_head is not among them.
  std::map<std::string, LazyTensor> tensors;
  std::set<std::string> quantizable;  // The projections' weights, unless the checkpoint is already quantized.
  std::map<std::string, StoredQuantized> quantized;  // Those of `tensors` that are stored so.
  std::map<std::string, LazyTensor> other_parts;     // What a merge only copies, by its stored name.
  std::string fingerprint;

  static PretrainedWeights open(const fs::path& folder, const ModelSpec& spec);

  // A tied head's is the embedding's.
  std::string weight_name(const Module& module) const;
  const LazyTensor& weight(const Module& module) const { return tensors.at(weight_name(module)); }
  // Float32; undefined if the module has none.
  Tensor read_bias(const Module& module) const;
};

}  // namespace peftrun
