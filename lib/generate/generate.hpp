#pragma once

#include <functional>
#include <set>
#include <string_view>

#include "data/prompts.hpp"
#include "engine/sharded_model.hpp"
#include "generate/generation_config.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

struct GenerationTask {
  Tokenizer tokenizer;
  std::vector<Prompt> prompts;
  GenerationConfig config;
  int64_t max_tokens = 0;
  uint64_t seed = 0;
  std::set<int32_t> answer_markers;  // Special tokens that a chat's text shows, such as those of channels.
};

struct Continuation {
  std::vector<int32_t> ids;  // With the stop token, if one came.
  std::string text;
  bool stopped = false;  // By a stop token, and not by its length.
};

// The logits were not finite, and all ranks know.
class ModelOverflow : public AgreedFailure {
 public:
  using AgreedFailure::AgreedFailure;
};

// Takes the continuations' texts as they grow, in the prompts' order. `ends` comes with each one's last
// piece.
using TextSink = std::function<void(std::string_view piece, bool ends)>;

// Continues every prompt. All ranks must call it, and all get the result, or ModelOverflow.
// The sink may end it by throwing AgreedFailure on all ranks.
//
// Consecutive prompts form batches, and each rank runs one batch at a time. Neither a batch nor a draw
// depends on the number of ranks, so the text does not.
std::vector<Continuation> generate(const GenerationTask& task, ShardedModel& model, const TextSink& sink,
                                   World& world);

}  // namespace peftrun
