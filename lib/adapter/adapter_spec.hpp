#pragma once

#include <string>

#include "adapter/change.hpp"
#include "config/values/adapters.hpp"

namespace peftrun {

// One adapter: its settings, and its tensors by module.
struct AdapterSpec {
  AdapterType type = AdapterType::kLora;
  int64_t rank = 0;  // A module's own rank and alpha may differ from these.
  double alpha = 0;
  bool rslora = false;
  double dropout = 0;
  bool tied_embeddings = false;  // The head's saved weight or trained rows are the embedding's own.
  bool is_new = false;           // Its values that start from the quantized weights are not set yet.
  bool fuses_experts = false;    // Its experts and routers are written as PEFT's target_parameters.
  AdapterInit init = AdapterInit::kDefault;
  int64_t init_rank = 0;  // The config's, where `init` makes `rank` larger.
  LazyChanges changes;

  // The paths of the modules with a low-rank update or a scale, and of those that are trained in full.
  std::vector<std::string> targets() const;
  std::vector<std::string> saved_modules() const;
  // "DoRA of rank 16 on 210 layers".
  std::string describe() const;
};

// From the form in a file to that in memory, or back.
AdapterSpec transpose_whole_weights(AdapterSpec adapter, const ModelSpec& model);

}  // namespace peftrun
