#include "train/loss_sum.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include "train/dpo_loss.hpp"

namespace peftrun {
namespace {

// From a value for each target, and int64 [sequences] counts of them, to float64 [pairs, 2]. Unlike a
// scatter, a running sum needs no atomic additions.
Tensor sum_by_side(const Tensor& values, const Tensor& counts) {
  const Tensor ends = values.cumsum(0, at::kDouble).index_select(0, counts.cumsum(0) - 1);
  return at::constant_pad_nd(ends, {1, 0}).diff().view({-1, 2});
}

}  // namespace

void store_pair_scores(const PackedBatch& batch, const Tensor& log_probabilities, const Tensor& table) {
  table.index_copy_(0, upload(batch.slots, table.device()),
                    sum_by_side(log_probabilities, upload(batch.label_counts, table.device())));
}

LossSum::LossSum(const Dataset& dataset, std::span<const int64_t> examples, const DpoConfig& dpo,
                 ReferenceScores& kept, at::Device device)
    : examples_(examples),
      dpo_(dpo),
      kept_(kept),
      count_(dataset[0].is_pair() ? std::ssize(examples) : count_tokens(dataset, examples).labels),
      sums_(at::zeros({dataset[0].is_pair() ? kDpoSums : 1}, at::TensorOptions(device).dtype(at::kDouble))) {
  if (!dataset[0].is_pair()) return;
  const Tensor known = kept.find(examples);
  needs_reference_ = !known.defined();
  reference_ = needs_reference_ ? sums_.new_zeros({count_, 2}) : known.to(device);
}

Tensors LossSum::add(const std::vector<PackedBatch>& batches, const Tensors& log_probabilities) {
  Tensors slopes;
  for (size_t i = 0; i < batches.size(); ++i) {
    const Tensor& policy = log_probabilities[i];
    if (!reference_.defined()) {
      sums_.sub_(policy.sum(at::kDouble));
      slopes.push_back(policy.new_full(policy.sizes(), -1));
      continue;
    }
    if (needs_reference_) store_pair_scores(batches[i], log_probabilities[batches.size() + i], reference_);
    const Tensor counts = upload(batches[i].label_counts, policy.device());
    const DpoTerms terms = dpo_terms(dpo_, sum_by_side(policy, counts),
                                     reference_.index_select(0, upload(batches[i].slots, policy.device())),
                                     counts.view({-1, 2}).to(at::kDouble));
    sums_.add_(terms.sums);
    slopes.push_back(terms.slopes.view(-1).to(at::kFloat).repeat_interleave(counts, 0, policy.numel()));
  }
  return slopes;
}

Scores LossSum::finish(Collectives& everyone) {
  if (needs_reference_) {
    everyone.all_reduce(reference_).wait();
    kept_.keep(examples_, reference_);
  }
  everyone.all_reduce(sums_).wait();
  if (reference_.defined()) return dpo_scores(sums_, count_);
  return {.loss = sums_.item<double>() / static_cast<double>(count_)};
}

}  // namespace peftrun
