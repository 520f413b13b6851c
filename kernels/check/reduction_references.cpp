#include <algorithm>
#include <cmath>

#include "kernels/api/dora_scales.hpp"
#include "kernels/api/mix_rows.hpp"
#include "kernels/api/norm.hpp"
#include "kernels/api/scale_columns.hpp"
#include "kernels/check/references.hpp"

namespace peftrun::kernels::check {
namespace {

// Rows of different magnitudes, some small enough for epsilon to matter.
std::vector<double> activations(const Case& c, Trial& trial) {
  constexpr double kMagnitudes[] = {1, 0.002, 300};
  std::vector<double> values = trial.random(c.rows * c.width);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= kMagnitudes[i / c.width % 3];
  return values;
}

struct RowStatistics {
  double mean = 0;  // 0 for RMSNorm, as is its error.
  double mean_error = 0;
  double inverse_rms = 0;
};

constexpr float kEpsilon = 1e-5F;

RowStatistics statistics_of(const std::vector<double>& row, const Case& c) {
  const auto width = static_cast<double>(c.width);
  RowStatistics statistics;
  if (c.has("centred")) {
    for (const double value : row) {
      statistics.mean += value;
      statistics.mean_error += std::abs(value) / width * sum_error(c.width);
    }
    statistics.mean /= width;
  }
  double squares = 0;
  for (const double value : row) squares += (value - statistics.mean) * (value - statistics.mean);
  statistics.inverse_rms = 1 / std::sqrt(squares / width + kEpsilon);
  return statistics;
}

constexpr int64_t kTopK = 3;

// Of x, in MixRows.
int64_t count_mixed_rows(const Case& c) { return c.has("skipping") ? c.rows : c.rows * kTopK; }

// A random order of those rows, among the places that are skipped.
std::vector<double> random_places(const Case& c, Trial& trial) {
  const int64_t count = c.rows * kTopK;
  std::vector<double> places(count);
  for (int64_t i = 0; i < count; ++i) {
    places[i] = i < count_mixed_rows(c) ? static_cast<double>(i) : -1;
    std::swap(places[i], places[static_cast<size_t>(trial.uniform() * static_cast<double>(i + 1))]);
  }
  return places;
}

}  // namespace

void norm(const Backend& backend, const Case& c, Trial& trial) {
  const bool adds = c.has("residual");
  const bool centred = c.has("centred");
  const int64_t groups = c.has("grouped") ? 2 : 1;
  const float offset = c.has("offset") ? 1 : 0;
  const Array& x = trial.array("x", activations(c, trial));
  const Array& residual = trial.array("residual", activations(c, trial));
  const Array& weight = trial.array("weight", trial.random(groups * c.width));
  const Array& bias = trial.array("bias", trial.random(c.width));
  Array& sum = trial.output("sum", c.rows * c.width);
  Array& y = trial.output("y", c.rows * c.width);
  Array& inverse_rms = trial.output("inverse_rms", c.rows, Format::kFloat32);
  Array& mean = trial.output("mean", c.rows, Format::kFloat32);
  backend.run(Norm{c.type, x.data(), adds ? residual.data() : nullptr, weight.data(),
                   centred ? bias.data() : nullptr, offset, kEpsilon, c.rows, c.width, sum.data(), y.data(),
                   inverse_rms.data<float>(), centred ? mean.data<float>() : nullptr, groups});

  std::vector<double> s(c.width);
  for (int64_t row = 0; row < c.rows; ++row) {
    const int64_t start = row * c.width;
    for (int64_t i = 0; i < c.width; ++i) {
      s[i] =
          adds ? round_to(format_of(c.type), to_float32(x[start + i] + residual[start + i])) : x[start + i];
      if (adds) sum.expect(start + i, s[i]);
    }
    const auto [m, m_error, inverse] = statistics_of(s, c);
    inverse_rms.expect(row, inverse, inverse * sum_error(c.width));
    if (centred) mean.expect(row, m, m_error);
    for (int64_t i = 0; i < c.width; ++i) {
      const double factor = inverse * (weight[row % groups * c.width + i] + offset);
      const double added = centred ? bias[i] : 0;
      y.expect(start + i, (s[i] - m) * factor + added,
               (std::abs(s[i] - m) * sum_error(c.width) + m_error) * std::abs(factor) +
                   std::abs(added) * 2 * kRoundoff);
    }
  }
}

void norm_backward(const Backend& backend, const Case& c, Trial& trial) {
  const bool adds = c.has("sum_grad");
  const bool centred = c.has("centred");
  const int64_t groups = c.has("grouped") ? 2 : 1;
  const float offset = c.has("offset") ? 1 : 0;
  const auto width = static_cast<double>(c.width);
  const std::vector<double> sums = activations(c, trial);
  const Array& y_grad = trial.array("y_grad", trial.random(c.rows * c.width));
  const Array& sum_grad = trial.array("sum_grad", trial.random(c.rows * c.width));
  const Array& s = trial.array("sum", sums);
  const Array& weight = trial.array("weight", trial.random(groups * c.width));
  std::vector<double> inverses;
  std::vector<double> means;
  for (int64_t row = 0; row < c.rows; ++row) {
    const RowStatistics statistics =
        statistics_of({sums.begin() + row * c.width, sums.begin() + (row + 1) * c.width}, c);
    inverses.push_back(statistics.inverse_rms);
    means.push_back(statistics.mean);
  }
  const Array& inverse_rms = trial.array("inverse_rms", inverses, Format::kFloat32);
  const Array& mean = trial.array("mean", means, Format::kFloat32);
  Array& x_grad = trial.output("x_grad", c.rows * c.width);
  backend.run(NormBackward{c.type, y_grad.data(), adds ? sum_grad.data() : nullptr, s.data(), weight.data(),
                           offset, inverse_rms.data<float>(), centred ? mean.data<float>() : nullptr, c.rows,
                           c.width, x_grad.data(), groups});

  // With d = s - m: y_j = d_j r weight_j, dr / ds_i = -r^3 d_i / width, and dm / ds_i = 1 / width.
  for (int64_t row = 0; row < c.rows; ++row) {
    const int64_t start = row * c.width;
    const double r = inverse_rms[row];
    double r_grad = 0;
    double r_grad_magnitude = 0;
    double m_grad = 0;
    double m_grad_magnitude = 0;
    for (int64_t j = 0; j < c.width; ++j) {
      const double g = y_grad[start + j] * (weight[row % groups * c.width + j] + offset);
      r_grad += g * (s[start + j] - mean[row]);
      r_grad_magnitude += std::abs(g * (s[start + j] - mean[row]));
      m_grad -= centred ? g * r : 0;
      m_grad_magnitude += centred ? std::abs(g * r) : 0;
    }
    for (int64_t i = 0; i < c.width; ++i) {
      const double direct = y_grad[start + i] * r * (weight[row % groups * c.width + i] + offset);
      const double derivative = -r * r * r * (s[start + i] - mean[row]) / width;
      const double added = adds ? sum_grad[start + i] : 0;
      const double slack =
          (std::abs(direct) + std::abs(added)) * 8 * kRoundoff +
          (std::abs(derivative) * r_grad_magnitude + m_grad_magnitude / width) * sum_error(c.width);
      x_grad.expect(start + i, direct + r_grad * derivative + m_grad / width + added, slack);
    }
  }
}

// The case's rows are the experts. The first row of each weight is zero, and the second has no magnitude.
void dora_scales(const Backend& backend, const Case& c, Trial& trial) {
  constexpr int64_t kRank = 3;
  const int64_t count = c.rows * c.width;
  const int64_t b_stride = c.stride(c.width * kRank);
  const int64_t magnitude_stride = c.stride(c.width);
  std::vector<double> pairs = trial.random(count * kRank);
  std::vector<double> squares(count);
  std::vector<double> lengths = trial.random(c.rows * magnitude_stride);
  for (int64_t i = 0; i < count; ++i) squares[i] = i % c.width == 0 ? 0 : 50 + 10 * trial.uniform();
  for (int64_t i = 0; i < count * kRank; i += c.width) pairs[i] = 0;
  for (int64_t expert = 0; expert < c.rows && c.width > 1; ++expert)
    lengths[expert * magnitude_stride + 1] = 0;
  const Array& paired = trial.array("paired", pairs);
  const Array& b = trial.array("b", trial.random(c.rows * b_stride), Format::kFloat32);
  const Array& magnitudes = trial.array("magnitudes", lengths, Format::kFloat32);
  const Array& base_squares = trial.array("base_squares", squares, Format::kFloat32);
  Array& norms = trial.output("norms", count, Format::kFloat32);
  Array& scales = trial.output("scales", count, Format::kFloat32);
  Array& scaled_norms = trial.output("scaled_norms", count, Format::kFloat32);
  backend.run(DoraScales{c.type, paired.data(), b.data<float>(), b_stride, magnitudes.data<float>(),
                         magnitude_stride, base_squares.data<float>(), c.rows, kRank, c.width,
                         norms.data<float>(), scales.data<float>(), scaled_norms.data<float>()});

  for (int64_t i = 0; i < count; ++i) {
    const int64_t expert = i / c.width;
    const int64_t row = i % c.width;
    double square = base_squares[i];
    for (int64_t r = 0; r < kRank; ++r)
      square += paired[(expert * kRank + r) * c.width + row] * b[expert * b_stride + row * kRank + r];
    const double norm = std::sqrt(std::max<double>(square, kSmallestDoraSquare));
    const double scale = magnitudes[expert * magnitude_stride + row] / norm + kLeastDoraScale;
    norms.expect(i, norm, norm * 4 * kRoundoff);
    scales.expect(i, scale, std::abs(scale) * 6 * kRoundoff);
    scaled_norms.expect(i, scale * norm, std::abs(scale) * norm * 6 * kRoundoff);
  }
}

void scale_columns_backward(const Backend& backend, const Case& c, Trial& trial) {
  const int64_t stride = c.stride(c.width);
  const int64_t parts = divide_up(c.rows, kScaleGradRows);
  const Array& y_grad = trial.array("y_grad", trial.random(c.rows * stride));
  const Array& unscaled = trial.array("unscaled", trial.random(c.rows * c.width));
  const Array& scale = trial.array("scale", trial.random(c.width), Format::kFloat32);
  Array& unscaled_grad = trial.array("unscaled_grad", trial.random(c.rows * stride));
  Array& scale_grad_parts = trial.output("scale_grad_parts", parts * c.width, Format::kFloat32);
  backend.run(ScaleColumnsBackward{c.type, y_grad.data(), stride, unscaled.data(), scale.data<float>(),
                                   c.rows, c.width, unscaled_grad.data(), scale_grad_parts.data<float>()});

  for (int64_t part = 0; part < parts; ++part) {
    for (int64_t column = 0; column < c.width; ++column) {
      double sum = 0;
      double magnitude = 0;
      for (int64_t row = part * kScaleGradRows; row < std::min((part + 1) * kScaleGradRows, c.rows); ++row) {
        const double grad = y_grad[row * stride + column];
        unscaled_grad.expect(row * stride + column, to_float32(grad * scale[column]));
        sum += grad * unscaled[row * c.width + column];
        magnitude += std::abs(grad * unscaled[row * c.width + column]);
      }
      scale_grad_parts.expect(part * c.width + column, sum, magnitude * sum_error(kScaleGradRows));
    }
  }
}

void mix_rows(const Backend& backend, const Case& c, Trial& trial) {
  const bool weighted = c.has("weighted");
  const Array& x = trial.array("x", trial.random(count_mixed_rows(c) * c.width));
  const Array& places = trial.array("places", random_places(c, trial), Format::kInt64);
  const Array& weights = trial.array("weights", trial.random(c.rows * kTopK), Format::kFloat32);
  Array& y = trial.output("y", c.rows * c.width);
  backend.run(MixRows{c.type, x.data(), places.data<int64_t>(), weighted ? weights.data<float>() : nullptr,
                      c.rows, kTopK, c.width, y.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) {
    Expected sum;
    for (int64_t choice = i / c.width * kTopK; choice < (i / c.width + 1) * kTopK; ++choice) {
      if (places[choice] < 0) continue;
      const double term =
          x[static_cast<int64_t>(places[choice]) * c.width + i % c.width] * (weighted ? weights[choice] : 1);
      sum = {sum.value + term, sum.slack + std::abs(term) * 4 * kRoundoff};
    }
    y.expect(i, sum);
  }
}

void mix_rows_backward(const Backend& backend, const Case& c, Trial& trial) {
  const int64_t choices = c.rows * kTopK;
  const Array& y_grad = trial.array("y_grad", trial.random(c.rows * c.width));
  const Array& x = trial.array("x", trial.random(count_mixed_rows(c) * c.width));
  const Array& places = trial.array("places", random_places(c, trial), Format::kInt64);
  const Array& weights = trial.array("weights", trial.random(choices), Format::kFloat32);
  Array& x_grad = trial.output("x_grad", count_mixed_rows(c) * c.width);
  Array& weights_grad = trial.output("weights_grad", choices, Format::kFloat32);
  backend.run(MixRowsBackward{c.type, y_grad.data(), x.data(), places.data<int64_t>(), weights.data<float>(),
                              c.rows, kTopK, c.width, x_grad.data(), weights_grad.data<float>()});

  for (int64_t choice = 0; choice < choices; ++choice) {
    Expected sum;
    for (int64_t column = 0; places[choice] >= 0 && column < c.width; ++column) {
      const int64_t at = static_cast<int64_t>(places[choice]) * c.width + column;
      const double grad = y_grad[choice / kTopK * c.width + column];
      x_grad.expect(at, to_float32(grad * weights[choice]));
      sum = {sum.value + grad * x[at], sum.slack + std::abs(grad * x[at]) * sum_error(c.width)};
    }
    weights_grad.expect(choice, sum);
  }
}

}  // namespace peftrun::kernels::check
