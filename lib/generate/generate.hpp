#pragma once

#include <functional>
#include <string_view>

#include "generate/generation_job.hpp"
#include "train/sweep.hpp"

namespace peftrun {

struct Continuation {
  std::vector<int32_t> ids;  // With the stop token, if one came.
  std::string text;
  bool stopped = false;  // By a stop token, and not by its length.
};

// Takes the continuations' texts as they grow, in the prompts' order. `ends` comes with each one's last
// piece.
using TextSink = std::function<void(std::string_view piece, bool ends)>;

// Continues every prompt. All ranks must call it, and all get the result.
//
// Consecutive prompts form batches, and each rank runs one batch at a time. Neither a batch nor a draw
// depends on the number of ranks, so the text does not.
std::vector<Continuation> generate(const GenerationJob& job, const SweepContext& context,
                                   const TextSink& sink, World& world);

}  // namespace peftrun
