#pragma once

#include <vector>

#include "adapter/frozen_model.hpp"
#include "export/gguf_file.hpp"
#include "export/hyperparameters.hpp"
#include "merge/merge_target.hpp"

namespace peftrun::gguf {

// Those of the model with its adapter merged in, without their types. `weights` must outlive them.
std::vector<FileTensor> model_tensors(const FrozenModel& weights, const MergeTarget& target,
                                      const Hyperparameters& model);

}  // namespace peftrun::gguf
