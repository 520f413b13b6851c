#pragma once

#include <vector>

#include "config/objectives.hpp"
#include "data/batching/packing.hpp"
#include "data/load.hpp"

namespace peftrun {

// All that an example's memory follows from. A pair counts as one example.
struct ExampleShape {
  SequenceLengths lengths;
  int64_t shared = 0;  // Of a pair's prompt: the tokens that can be computed once for both sides.
  int64_t labels = 0;
};

// The lists of examples that are assigned to the ranks: training's steps, or evaluation's one list.
struct Workload {
  std::vector<std::vector<ExampleShape>> steps;
  // If not, there were too many to keep. Training's `steps` are then the largest by each kind of token, and
  // alone the example with the greatest share of each. Evaluation has none.
  bool is_whole = true;
  int64_t longest = 0;  // These four are over the whole data set.
  int64_t tokens = 0;
  int64_t examples = 0;
  int64_t shortest = 0;  // Without its labels.
  // Where the model writes the answers, the most of a step. The lengths above are then bounds.
  int64_t sampled_answers = 0;
};

// What an evaluation generates answers to.
struct QuestionShape {
  int64_t count = 0;
  int64_t longest_prompt = 0;
  int64_t answer_tokens = 0;
};

struct DataShape {
  Workload train;
  Workload eval;
  QuestionShape questions;
  double held_bytes = 0;  // The token cache's pages, and the examples' index.

  // It takes time in proportion to the data, however many steps the run has.
  static DataShape of(const Datasets& data, const TrainConfig& config, bool shuffle);
  // Without the data: a step has `examples` of these lengths, all tokens are labels, and no prompt is shared.
  static DataShape of_full_examples(SequenceLengths lengths, int64_t examples, bool has_eval);
  // Turns each example into its answers, at their longest, behind it.
  void add_answers(const Needs& needs);
  // Adds the steps' mismatched sequences as steps of their own. The arguments are those of of().
  void add_mismatches(const Datasets& data, const TrainConfig& config, bool shuffle);
  // For Needs::scores_prompts.
  void label_prompts();
  // With no sequence longer than `length`. An example has `sides` sequences.
  DataShape cut_to(int64_t length, int64_t sides) const;
};

}  // namespace peftrun
