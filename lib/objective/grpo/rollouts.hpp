#pragma once

#include "objective/objective.hpp"

namespace peftrun {

// A batch's answers, group after group, and what the rewards made of them.
struct Rollouts {
  std::vector<SampledAnswer> answers;
  Tensor scores;                       // Float64 [answers, rewards], on the host.
  std::vector<SampleAnswer> readable;  // Empty unless they were just sampled.
};

// Keeps a batch's rollouts for the further steps that are taken on it, in tensors that a checkpoint can hold.
class RolloutStore {
 public:
  RolloutStore(int64_t most_answers, int64_t max_tokens, int64_t rewards);

  bool empty() const;
  // log_probs: float32 [answers, max_tokens], under the policy that sampled them.
  void put(const Rollouts& rollouts, const Tensor& log_probs);
  Rollouts rollouts(int64_t answers) const;
  Tensor log_probs(int64_t answers) const { return log_probs_.narrow(0, 0, answers); }

  NamedTensors state() const {
    return {{"answer_ids", ids_}, {"answer_log_probs", log_probs_}, {"answer_facts", facts_}};
  }

 private:
  Tensor ids_;        // Float32 [answers, max_tokens], which holds an id exactly.
  Tensor log_probs_;  // Likewise.
  Tensor facts_;  // Float64 [answers, 3 + rewards]: the length, whether it stopped, its entropy, its scores.
};

}  // namespace peftrun
