#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/batching/packing.hpp"

namespace peftrun {

using Metrics = std::vector<std::pair<std::string, double>>;

// A generated answer that is shown and logged.
struct SampleAnswer {
  std::string prompt;
  std::string completion;
  std::string answer;  // The right one.
  Metrics scores;      // By scorer.
};

// What a step or an evaluation measures.
struct Scores {
  double loss = 0;
  Metrics metrics;                    // The objective's own, under their names in metrics.jsonl.
  std::optional<TokenCounts> counts;  // Set where they are not the examples' own.
  std::vector<SampleAnswer> samples;  // Some of the answers that it sampled.

  // NaN for one that it lacks.
  double operator[](std::string_view name) const {
    const auto found = std::ranges::find(metrics, name, &Metrics::value_type::first);
    return found == metrics.end() ? std::numeric_limits<double>::quiet_NaN() : found->second;
  }
};

// A number for people to read.
struct Figure {
  std::string_view name;
  double value = 0;
  int decimals = 0;
};

}  // namespace peftrun
