#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/gradient_shards.hpp"
#include "engine/peft_model.hpp"
#include "ops/token_list.hpp"

namespace peftrun {

// Sequences end to end, on the device.
struct MicroBatch {
  TokenList tokens;
  BatchContext context;
  Tensor head_positions;            // The tokens whose outputs go through lm_head.
  std::optional<TokenList> ngrams;  // What append_ngram_rows() gives for the tokens, if the model has tables.
};

// What a lane makes of lm_head, which it sees a slice of the vocabulary at a time.
class HeadConsumer {
 public:
  virtual ~HeadConsumer() = default;

  // For each micro-batch in order, before any slice. hidden: [head positions, width].
  virtual void add_input(Tensor hidden) = 0;
  // weight: [tokens of the slice, width], in the compute type. It must not be kept.
  virtual void add_slice(const Tensor& weight, int64_t first_token) = 0;
  // Offers a slice that no adapter changes, as it is stored. If this returns false, add_slice() follows.
  virtual bool add_stored_slice(const PackedWeight& /*weight*/, int64_t /*first_token*/) { return false; }

  // How often it is shown the slices. All ranks must agree.
  virtual int visits() const { return 1; }
  virtual void end_visit() {}

  // If so, each slice that it is shown, also on the way back, comes between two calls of set_teacher_slice():
  // with the teacher's slice that starts at the same token, if there is one, and with an undefined tensor.
  virtual bool needs_teacher() const { return false; }
  virtual void set_teacher_slice(const Tensor& /*weight*/) {}
};

// The way back through a HeadConsumer.
class HeadGradients {
 public:
  virtual ~HeadGradients() = default;

  // For a slice that is trained: float32, summed over the micro-batches.
  virtual Tensor slice_gradient(const Tensor& weight, int64_t first_token) const = 0;
  // In the compute type. It is asked for once, after the slices'.
  virtual Tensor take_input_gradient(size_t micro_batch) = 0;
};

// An adapter, its micro-batches, and what consumes the head. The policy, DPO's reference model and a decoding
// step are each a lane. What it refers to must outlive its pass.
struct Lane {
  struct Training {
    HeadGradients* head;
    GradientShards* gradients;
  };

  PeftModel* model = nullptr;
  std::vector<MicroBatch> batches;
  HeadConsumer* head = nullptr;
  std::optional<Training> training;  // Unset for a lane that only goes forward.
  std::function<void()>
      after_block;  // If set, called once all micro-batches have gone forward through a block.
};

}  // namespace peftrun
