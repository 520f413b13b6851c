#include "objective/grpo/rollouts.hpp"

#include <ATen/ops/zeros.h>

#include <array>

namespace peftrun {
namespace {

constexpr int64_t kOwnFacts = 3;

}  // namespace

RolloutStore::RolloutStore(int64_t most_answers, int64_t max_tokens, int64_t rewards)
    : ids_(at::zeros({most_answers, max_tokens}, at::kFloat)),
      log_probs_(at::zeros({most_answers, max_tokens}, at::kFloat)),
      facts_(at::zeros({most_answers, kOwnFacts + rewards}, at::kDouble)) {}

bool RolloutStore::empty() const { return *facts_.data_ptr<double>() == 0; }

void RolloutStore::put(const Rollouts& rollouts, const Tensor& log_probs) {
  for (const Tensor& tensor : {ids_, log_probs_, facts_}) tensor.zero_();
  const int64_t count = std::ssize(rollouts.answers);
  for (int64_t i = 0; i < count; ++i) {
    const auto& [ids, stopped, entropy] = rollouts.answers[i];
    std::ranges::transform(ids, ids_[i].data_ptr<float>(), [](int32_t id) { return static_cast<float>(id); });
    std::ranges::copy(std::array{static_cast<double>(ids.size()), stopped ? 1.0 : 0.0, entropy},
                      facts_[i].data_ptr<double>());
  }
  facts_.narrow(0, 0, count).slice(1, kOwnFacts).copy_(rollouts.scores);
  log_probs_.narrow(0, 0, count).copy_(log_probs);
}

Rollouts RolloutStore::rollouts(int64_t answers) const {
  Rollouts kept{.scores = facts_.narrow(0, 0, answers).slice(1, kOwnFacts).contiguous()};
  for (int64_t i = 0; i < answers; ++i) {
    const double* facts = facts_[i].data_ptr<double>();
    const Tensor ids = ids_[i].narrow(0, 0, static_cast<int64_t>(facts[0])).to(at::kInt);
    kept.answers.push_back(
        {{ids.data_ptr<int32_t>(), ids.data_ptr<int32_t>() + ids.numel()}, facts[1] > 0, facts[2]});
  }
  return kept;
}

}  // namespace peftrun
