#pragma once

#include <string>

#include "quant/packed_weight.hpp"

namespace peftrun {

// Where frozen weights come from. An op keeps the source and a name for its backward pass, never the weight,
// whose buffer is reused.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Valid while the unit that holds it is leased; asking at any other time throws.
  virtual PackedWeight weight(const std::string& name) const = 0;
  // Whether it may be asked for now.
  virtual bool holds(const std::string& name) const = 0;
};

}  // namespace peftrun
