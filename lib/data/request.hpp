#pragma once

#include "config/fwd.hpp"
#include "config/origins.hpp"
#include "config/values/rows.hpp"

namespace peftrun {

// The data section of a config, and the little else that loading needs of it. The config must outlive it.
struct DataRequest {
  const DataConfig& data;
  const Origins& origins;
  ExampleKind examples;
  uint64_t seed;
  bool chose_template;                    // Whether tokenizer.chat_template names one.
  bool has_scorers = false;               // If so, the held-out rows are also read as questions,
  std::optional<int64_t> most_questions;  // up to so many.
  bool has_rewards = false;               // If so, all rows are.

  static DataRequest of(const Config& config);
};

}  // namespace peftrun
