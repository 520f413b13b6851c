#pragma once

#include <memory>
#include <vector>

#include "ops/router_balance.hpp"

namespace peftrun {

// What a mixer keeps of one sequence between decoding steps: keys and values, or a recurrent state.
class Cache {
 public:
  virtual ~Cache() = default;
};

struct SequenceCache {
  std::vector<std::unique_ptr<Cache>> blocks;
  int64_t tokens = 0;  // How many of the sequence's have passed through.
};

// What every block needs to know of a micro-batch, besides its hidden states.
struct BatchContext {
  Sequences sequences;
  Tensor positions;
  std::vector<RotaryTable> rotary;         // For each of the model's ropes.
  Tensor token_keys;                       // For dropout; undefined in evaluation.
  std::shared_ptr<RouterBalance> balance;  // Null unless the routers' auxiliary loss is wanted.
  bool recomputing = false;                // If so, a block is run for its graph, and its output is not read.

  // In generation, one for each sequence. A prefill has whole sequences, and a decoding step one token of
  // each.
  std::vector<SequenceCache*> caches;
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
