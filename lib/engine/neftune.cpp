#include "engine/neftune.hpp"

#include <algorithm>
#include <cmath>

namespace peftrun {

Tensor neftune_bounds(const PackedBatch& batch, double alpha, int64_t width, at::Device device) {
  if (alpha == 0) return {};
  const std::vector<int32_t>& boundaries = batch.boundaries;
  const size_t sides = (boundaries.size() - 1) / batch.slots.size();
  std::vector<float> by_place;
  for (size_t first = 0; first + 1 < boundaries.size(); first += sides) {
    int64_t length = 0;
    for (size_t side = first; side < first + sides; ++side)
      length = std::max<int64_t>(length, boundaries[side + 1] - boundaries[side]);
    by_place.resize(boundaries[first + sides],
                    static_cast<float>(alpha / std::sqrt(static_cast<double>(length * width))));
  }
  if (batch.place_of_token.empty()) return upload(by_place, device);
  std::vector<float> by_token(batch.place_of_token.size());
  std::ranges::transform(batch.place_of_token, by_token.begin(),
                         [&](int64_t place) { return by_place[place]; });
  return upload(by_token, device);
}

}  // namespace peftrun
