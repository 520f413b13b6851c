#pragma once

#include <vector>

#include "device/compute.hpp"

namespace peftrun {

// Neighbouring columns, and a constant for them.
struct ScaledSection {
  int64_t width = 0;
  double factor = 1;
};

// Multiplies the columns of x, [tokens, width], which the sections take in turn. It saves nothing, and with
// all factors at 1 it returns x.
Tensor scale_sections(const Tensor& x, const std::vector<ScaledSection>& sections);

}  // namespace peftrun
