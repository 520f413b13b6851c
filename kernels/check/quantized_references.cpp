#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/api/quantized.hpp"
#include "kernels/check/references.hpp"

namespace peftrun::kernels::check {
namespace {

CodeBook book_of(const Case& c) { return c.has("fp4") ? CodeBook::kFp4 : CodeBook::kNf4; }

// Blocks of different magnitudes. With "special", these kinds take turns with an ordinary one: zeros, values
// on and just above the midpoints, one NaN, one infinity.
std::vector<double> weights_to_quantize(const Case& c, Trial& trial) {
  std::vector<double> weights = trial.random(c.rows * c.width);
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t block = i / kCodeBlock;
    const size_t place = i % kCodeBlock;
    weights[i] = std::ldexp(weights[i], -static_cast<int>(block % 9));
    const size_t kind = c.has("special") ? block % 5 : 4;
    if (kind == 0) weights[i] = 0;
    if (kind == 1) {
      const float midpoint = table_of(book_of(c)).midpoints[place % 15];
      weights[i] = place == 0 ? -1 : place < 32 ? midpoint : std::nextafter(midpoint, 1.0F);
    }
    if (kind == 2 && place == block % kCodeBlock) weights[i] = std::numeric_limits<double>::quiet_NaN();
    if (kind == 3 && place == block % kCodeBlock) weights[i] = -std::numeric_limits<double>::infinity();
  }
  return weights;
}

int code_of(double weight, double scale, const CodeTable& table) {
  if (scale == 0) return 0;
  const double normalized = to_float32(weight * to_float32(1 / scale));
  int below = 0;
  while (below < 15 && table.midpoints[below] < normalized) ++below;
  return table.ascending[below];
}

}  // namespace

void quantize_4bit(const Backend& backend, const Case& c, Trial& trial) {
  const int64_t count = c.rows * c.width;
  const Array& weights = trial.array("weights", weights_to_quantize(c, trial));
  Array& codes = trial.output("codes", divide_up(count, 2), Format::kByte);
  Array& scales = trial.output("scales", divide_up(count, kCodeBlock), Format::kFloat32);
  backend.run(
      Quantize4Bit{c.type, weights.data(), count, codes.data<uint8_t>(), scales.data<float>(), book_of(c)});

  for (int64_t first = 0; first < count; first += kCodeBlock) {
    const int64_t end = std::min(first + kCodeBlock, count);
    double scale = 0;
    bool finite = true;
    for (int64_t i = first; i < end; ++i) {
      scale = std::max(scale, std::abs(weights[i]));
      finite = finite && std::isfinite(weights[i]);
    }
    scales.expect(first / kCodeBlock,
                  {scale, 0, finite ? Expected::Rule::kNear : Expected::Rule::kNotFinite});
    for (int64_t i = first; i < end; i += 2) {
      const double byte = 16 * code_of(weights[i], scale, table_of(book_of(c))) +
                          (i + 1 < end ? code_of(weights[i + 1], scale, table_of(book_of(c))) : 0);
      codes.expect(i / 2, {byte, 0, finite ? Expected::Rule::kNear : Expected::Rule::kAnything});
    }
  }
}

}  // namespace peftrun::kernels::check
