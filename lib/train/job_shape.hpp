#pragma once

#include <vector>

#include "adapter/adapter_spec.hpp"
#include "data/load.hpp"
#include "model/base_model.hpp"

namespace peftrun {

// The lengths of a job's examples, in tokens. A pair counts as one example.
struct DataShape {
  std::vector<std::vector<int64_t>> steps;  // The first epoch's largest step, and some others.
  int64_t longest = 0;
  double target_share = 1;
  double computed_share = 1;  // A pair's prompt is computed once.
  int64_t eval_tokens = 0;
  int64_t eval_longest = 0;
  double eval_target_share = 1;

  static DataShape of(const Datasets& data, const Config& config);
  // Without the data: every sequence has `length` tokens, and all are targets.
  static DataShape of_full_rows(const Config& config, int64_t length);
  DataShape cut_to(int64_t tokens) const;
};

// The sizes that a job's memory follows from. It takes no weights to know them.
struct JobShape {
  BaseModel model;  // Its tensors are zeros of the right shape and type.
  AdapterSpec adapter;
  int64_t frozen_parameters = 0;  // Of model.base_adapters, and of DPO's reference.
  bool trains = true;
  DataShape data;
};

// The checkpoint that config.json describes, with zeros for its values. `folder` holds that file.
Checkpoint outline_checkpoint(const fs::path& folder, const ModelSpec& spec);

// Gives the adapter zeros where add_token_rows() gives it rows for new tokens.
void outline_token_rows(AdapterSpec& adapter, int64_t tokens, const ModelSpec& spec);

// The values that an adapter holds for one module, and in all.
int64_t count_parameters(const AdapterSpec& adapter, const std::string& path);
int64_t count_parameters(const AdapterSpec& adapter);

}  // namespace peftrun
