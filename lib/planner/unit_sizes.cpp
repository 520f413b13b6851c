#include "planner/unit_sizes.hpp"

#include <algorithm>
#include <numeric>

#include "model/weights/expert_units.hpp"

namespace peftrun {

UnitSizes UnitSizes::of(const ModelUnits& model, int64_t expert_units, const Storage& storage, int ranks) {
  const SplitUnits split = SplitUnits::of(model, expert_units);
  std::vector<double> shards(split.units.size());
  std::ranges::transform(split.units, shards.begin(), [&](const Unit& unit) {
    return real(UnitLayout::of(unit, storage).shard_bytes(ranks));
  });
  const auto experts = shards.begin() + split.first_expert_unit;
  const double largest_own = *std::max_element(shards.begin(), experts) * ranks;
  const double largest_of_experts =
      experts == shards.end() ? 0 : *std::max_element(experts, shards.end()) * ranks;
  UnitSizes sizes{.gather_buffers = 2 * (largest_own + largest_of_experts),
                  .largest_unit = std::max(largest_own, largest_of_experts),
                  .shards = std::reduce(shards.begin(), shards.end())};
  for (int64_t layer = 0; layer < model.spec.layers; ++layer) {
    sizes.blocks += shards[layer];
    for (const ExpertUnit& part : split.by_layer[layer]) {
      sizes.blocks += shards[part.unit];
      if (backward_reads_experts(model.spec, layer)) sizes.rerun_experts += shards[part.unit];
    }
  }
  for (const auto* slices : {&model.embedding, &model.layer_embedding, &model.ngrams}) {
    for (const VocabularySlice& slice : *slices) sizes.embeddings += shards[slice.unit];
  }
  for (const VocabularySlice& slice : model.head) sizes.head += shards[slice.unit];
  return sizes;
}

}  // namespace peftrun
