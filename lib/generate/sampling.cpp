#include "generate/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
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

// In max_element each comparison waits for the one before. Most runs hold nothing higher, which vectors show.
int32_t first_highest(std::span<const float> logits) {
  constexpr int32_t kRun = 64;
  const float* const data = logits.data();
  const float* run = data + logits.size() % kRun;
  const float* best = std::max_element(data, run);  // Or the first, if there is none.
  for (; run != data + logits.size(); run += kRun) {
    int higher = 0;
    for (int32_t i = 0; i < kRun; ++i) higher |= run[i] > *best ? 1 : 0;
    if (higher != 0) best = std::max_element(run, run + kRun);
  }
  return static_cast<int32_t>(best - data);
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
  const int32_t likeliest = first_highest(logits);
  if (temperature == 0) return likeliest;

  const float least = least_of_top(logits, top_k);
  std::vector<Candidate> candidates;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] >= least)
      candidates.push_back({std::exp((logits[id] - logits[likeliest]) / temperature), id});
  }
  if (top_p < 1) keep_nucleus(candidates, top_p);
  return reach(candidates, draw * total_weight(candidates))->id;
}

}  // namespace peftrun
