#pragma once

#include <map>
#include <string>

#include "config/values/quantization.hpp"
#include "model/weights/model_units.hpp"
#include "quant/codec.hpp"

namespace peftrun {

// How the frozen weights are to be held.
struct Storage {
  const Codec* linear_codec = &codecs::kDense;  // That of a quantized checkpoint, if it is one.
  at::ScalarType compute_dtype = at::kFloat;

  static Storage from(Quantization quantization, bool double_quant, at::ScalarType compute_dtype);
};

// Where each of a unit's weights lies in the unit's one byte buffer. It is the same for any number of ranks.
struct UnitLayout {
  struct Slot {
    WeightFormat format;
    int64_t offset = 0;
  };

  std::map<std::string, Slot> slots;
  int64_t bytes = 0;

  static UnitLayout of(const Unit& unit, const Storage& storage);

  // The size of each rank's part. The parts are equal, so the last may end in padding.
  int64_t shard_bytes(int ranks) const;
};

}  // namespace peftrun
