#pragma once

#include <memory>
#include <vector>

#include "model/sequence_cache.hpp"
#include "ops/attention/cached_attention.hpp"
#include "ops/router_balance.hpp"

namespace peftrun {

// What every block needs to know of a micro-batch, besides its hidden states.
struct BatchContext {
  Sequences sequences;
  Tensor positions;
  std::vector<RotaryTable> rotary;         // For each of the model's ropes.
  Tensor token_keys;                       // For dropout; undefined in evaluation.
  Tensor noise_bounds;                     // Of NEFTune's noise, for each token; undefined without it.
  std::shared_ptr<RouterBalance> balance;  // Null unless the routers' auxiliary loss is wanted.
  Tensor ngram_rows;         // [tokens, tables, heads * width]: each token's rows of any NgramTables.
  bool recomputing = false;  // If so, a block is run for its graph, and its output is not read.

  // In generation, one for each sequence. A prefill has whole sequences, and a decoding step one token of
  // each.
  std::vector<SequenceCache*> caches;
  std::vector<BlockPages> pages;  // By layer.
  bool is_decoding = false;

  // As a PackedBatch's. Only a mixer sees the places; all else is computed once for a token.
  Tensor token_at_place;
  Tensor place_of_token;

  Tensor to_places(const Tensor& rows) const {
    return token_at_place.defined() ? rows.index_select(0, token_at_place) : rows;
  }
  Tensor to_tokens(const Tensor& rows) const {
    return place_of_token.defined() ? rows.index_select(0, place_of_token) : rows;
  }
};

}  // namespace peftrun
