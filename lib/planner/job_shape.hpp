#pragma once

#include <memory>
#include <string>

#include "adapter/adapter_spec.hpp"
#include "adapter/frozen_model.hpp"
#include "config/objectives.hpp"
#include "model/weights/model_units.hpp"
#include "planner/data_shape.hpp"

namespace peftrun {

struct TeacherShape;

// The sizes that a job's memory follows from. It takes none of the base's weights to know them.
struct JobShape {
  FrozenModel frozen;  // As in ModelSetup, but the base's tensors are zeros of the right shape and type.
  ModelUnits model;
  AdapterSpec adapter;
  int64_t new_tokens = 0;
  // Of the tokenizer's files, which are kept for saving.
  int64_t tokenizer_bytes = 0;
  bool trains = true;
  Needs needs;
  DataShape data;
  std::shared_ptr<const TeacherShape> teacher;

  // What the adapter does to a module, which may be nothing.
  const LazyChange& change(const Module& module) const;
  // Beyond a few tokens' rows.
  bool trains_head() const;
};

// As TeacherSetup. Needs::teacher has its quantization.
struct TeacherShape : JobShape {
  bool shares_base = false;
  bool runs_first = false;  // It is sure not to, and so goes through its blocks before the student starts.
};

// The weights that config.json describes, with zeros for their values. `folder` holds that file.
PretrainedWeights outline_weights(const fs::path& folder, const ModelSpec& spec);

// Gives the adapter zeros where add_token_rows() gives it rows for new tokens.
void outline_token_rows(AdapterSpec& adapter, int64_t tokens, const ModelSpec& spec);

// The values that an adapter holds for one module, and in all.
int64_t count_parameters(const AdapterSpec& adapter, const std::string& path);
int64_t count_parameters(const AdapterSpec& adapter);

// The adapters on one module, frozen and trained, as far as sizes go.
struct ModuleTerms {
  double frozen_rank = 0;  // Of all the frozen ones together.
  int frozen_count = 0;
  bool frozen_dora = false;
  bool frozen_scale = false;  // DoRA's or SSF's.
  double rank = 0;            // The rest is the trained one's.
  bool dora = false;
  bool ssf = false;
  bool saved = false;

  bool operator==(const ModuleTerms&) const = default;
  static ModuleTerms of(const JobShape& job, const Module& module);
};

}  // namespace peftrun
