#include "ops/scale_sections.hpp"

#include <algorithm>

#include "ops/autograd.hpp"

namespace peftrun {

Tensor scale_sections(const Tensor& x, const std::vector<ScaledSection>& sections) {
  if (std::ranges::all_of(sections, [](const ScaledSection& section) { return section.factor == 1; }))
    return x;
  // It is its own backward pass.
  const Backward scale = [sections](const Tensors& inputs) {
    const Tensor scaled = inputs[0].clone();
    int64_t first = 0;
    for (const auto& [width, factor] : sections) {
      if (factor != 1) scaled.narrow(1, first, width).mul_(factor);
      first += width;
    }
    return Tensors{scaled};
  };
  return record({x}, [&](const Tensors& inputs) { return Differentiable{scale(inputs), scale}; })[0];
}

}  // namespace peftrun
