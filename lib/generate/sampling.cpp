#include "generate/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <utility>
#include <vector>

namespace peftrun {
namespace {

struct Candidate {
  double weight;  // Proportional to its probability.
  int32_t id;
};

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// The first candidate at which the weights so far pass `weight`, or else the last.
auto reach(const std::vector<Candidate>& candidates, double weight) {
  return std::find_if(candidates.begin(), candidates.end() - 1,
                      [&](const Candidate& candidate) { return (weight -= candidate.weight) < 0; });
}

// Keeps the fewest likeliest candidates that hold this share of the weight.
void keep_nucleus(std::vector<Candidate>& candidates, double share) {
  const double total = total_weight(candidates);
  // Those below this hold less than the rest together, so most of the vocabulary need not be sorted.
  const double least = std::min(1.0, (1 - share) * total / static_cast<double>(candidates.size()));
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::weight);
  candidates.erase(reach(candidates, share * total) + 1, candidates.end());
}

// std::max_element loads the highest anew for each comparison, which takes several times as long.
std::pair<int32_t, float> first_highest(std::span<const float> logits) {
  std::pair<int32_t, float> best{0, logits.front()};
  for (int32_t id = 1; id < std::ssize(logits); ++id) {
    if (logits[id] > best.second) [[unlikely]]
      best = {id, logits[id]};
  }
  return best;
}

// The least logit that is among the `count` highest. Its ties stay in.
float least_of_top(std::span<const float> logits, int64_t count) {
  if (count == 0 || count >= std::ssize(logits)) return -INFINITY;
  std::vector<float> highest(count);
  std::ranges::partial_sort_copy(logits, highest, std::greater());
  return highest.back();
}

}  // namespace

int32_t Sampling::choose(std::span<float> logits, std::span<const int32_t> earlier, double draw) const {
  if (const auto penalty = static_cast<float>(repetition_penalty); penalty != 1) {
    for (const int32_t id : std::set(earlier.begin(), earlier.end()))
      logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
  const auto [likeliest, highest] = first_highest(logits);
  if (temperature == 0) return likeliest;

  const float least = least_of_top(logits, top_k);
  std::vector<Candidate> candidates;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] >= least) candidates.push_back({std::exp((logits[id] - highest) / temperature), id});
  }
  if (top_p < 1) keep_nucleus(candidates, top_p);
  return reach(candidates, draw * total_weight(candidates))->id;
}

}  // namespace peftrun
