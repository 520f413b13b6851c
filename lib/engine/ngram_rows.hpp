#pragma once

#include <optional>

#include "data/batching/packing.hpp"
#include "engine/lane.hpp"
#include "model/weights/model_units.hpp"
#include "shard/gather_window.hpp"

namespace peftrun {

// MicroBatch::ngrams.
std::optional<TokenList> hash_ngrams(const PackedBatch& batch, const ModelSpec& spec, at::Device device);

// Fills the micro-batches' BatchContext::ngram_rows from the slices of the tables, which must be next on the
// window's route.
void look_up_ngrams(std::vector<Lane>& lanes, const ModelUnits& model, GatherWindow& window,
                    const Compute& compute);

}  // namespace peftrun
