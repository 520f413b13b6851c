#include "model/weights/expert_units.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace peftrun {

SplitUnits SplitUnits::of(const ModelUnits& model, int64_t count) {
  SplitUnits split{model.units, static_cast<int>(model.units.size())};
  split.by_layer.resize(model.spec.layers);
  for (int64_t layer = 0; count > 0 && layer < model.spec.layers; ++layer) {
    const Block& block = model.spec.block(layer);
    const RoutedFeedForward* const ffn = routed_ffn_of(block);
    if (ffn == nullptr) continue;
    const int64_t experts = ffn->experts().config().count;
    const int64_t parts = std::min(count, experts);
    std::map<std::string, int> unit_of;
    for (int64_t part = 0; part < parts; ++part) {
      const ExpertUnit own{static_cast<int>(split.units.size()),
                           {experts * part / parts, experts * (part + 1) / parts}};
      split.units.emplace_back();
      split.by_layer[layer].push_back(own);
      for (int64_t expert = own.experts.first; expert < own.experts.end; ++expert) {
        for (const Module& module : ffn->experts().modules_of(block.parameters(), expert))
          unit_of[module.weight()] = unit_of[module.bias()] = own.unit;
      }
    }
    for (WeightRows& rows : std::exchange(split.units[layer], {})) {
      const auto found = unit_of.find(rows.name);
      split.units[found == unit_of.end() ? layer : found->second].push_back(std::move(rows));
    }
  }
  return split;
}

const RoutedFeedForward* routed_ffn_of(const Block& block) {
  return dynamic_cast<const RoutedFeedForward*>(block.ffn());
}

// The final norm is part of the last block.
bool backward_reads_experts(const ModelSpec& spec, int64_t layer) {
  const Block& block = spec.block(layer);
  return layer + 1 == spec.layers || block.reads_ffn_output() || routed_ffn_of(block)->reads_experts_output();
}

}  // namespace peftrun
