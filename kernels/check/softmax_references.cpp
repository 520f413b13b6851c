#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/api/divergence.hpp"
#include "kernels/api/sampling.hpp"
#include "kernels/api/softmax.hpp"
#include "kernels/check/references.hpp"

namespace peftrun::kernels::check {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// exp(x) for a float32 difference x, whose own rounding the exponential magnifies, as it does `x_error`.
// Results too small to be normal numbers may be 0.
Expected exponential(double x, double x_error) {
  const double value = std::exp(x);
  return {value, (value == 0 ? 0 : value * ((8 + std::abs(x)) * kRoundoff + x_error)) + 0x1p-125};
}

// Small, so that it bends most values.
struct Cap {
  explicit Cap(const Case& c) : size(c.has("capped") ? 2.5F : 0) {}
  float size;

  double of(double x) const { return size == 0 ? x : size * std::tanh(x / size); }
  double derivative(double x) const { return size == 0 ? 1 : std::pow(std::cosh(x / size), -2); }
  double error() const { return size * 8 * kRoundoff; }  // Of a capped value.
};

// Every label's place in turn: inside the slice, at each end, and just outside each end.
std::vector<double> labels_around(int64_t first_token, const Case& c, Trial& trial) {
  std::vector<double> labels(c.rows);
  const auto width = static_cast<double>(c.width);
  for (int64_t row = 0; row < c.rows; ++row) {
    const double places[] = {std::floor(trial.uniform() * width), width, width - 1, -1, 0};
    labels[row] = static_cast<double>(first_token) + places[row % 5];
  }
  return labels;
}

// With "extreme": far below zero, where a spare lane's 0 would be the maximum; widely spread; some masked;
// and NaN in every fourth row.
std::vector<double> random_logits(const Case& c, Trial& trial) {
  std::vector<double> logits = trial.random(c.rows * c.width, c.has("extreme") ? 40 : 3);
  if (!c.has("extreme")) return logits;
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = i % c.width % 11 == 5 ? -kInfinity : logits[i] - 200;
  for (int64_t row = 2; row < c.rows; row += 4) {
    logits[(row + 1) * c.width - 1 - (row / 8) % c.width] = std::numeric_limits<double>::quiet_NaN();
  }
  return logits;
}

Expected operator+(const Expected& a, const Expected& b) {
  return {a.value + b.value, a.slack + b.slack + 2 * kRoundoff * std::abs(a.value + b.value)};
}

Expected operator*(const Expected& a, const Expected& b) {
  return {a.value * b.value, a.slack * (std::abs(b.value) + b.slack) + b.slack * std::abs(a.value) +
                                 2 * kRoundoff * std::abs(a.value * b.value) + 0x1p-125};
}

// The fields of DivergenceSums.
enum SumField {
  kStudentMax,
  kTeacherMax,
  kStudentTotal,
  kTeacherTotal,
  kStudentLogs,
  kStudentGaps,
  kTeacherGaps,
  kStudentRescale,
  kTeacherRescale,
  kGapShift,
  kSumFields
};

// A mixture's maxima are above every logit.
std::vector<double> earlier_sums(const Case& c, Trial& trial) {
  std::vector<double> sums(c.rows * kSumFields);
  for (size_t i = 0; i < sums.size() && c.has("later"); ++i) {
    const double draw = trial.uniform();
    const size_t field = i % kSumFields;
    sums[i] = field <= kTeacherMax ? (c.has("mixture") ? 3 + draw : 12 * draw - 2)
                                   : (field <= kTeacherTotal ? 1 + 20 * draw : 20 * draw - 15);
  }
  return sums;
}

}  // namespace

void divergence_slice(const Backend& backend, const Case& c, Trial& trial) {
  if (c.width == 0) return;
  constexpr float kInverseTemperature = 1.25F;
  const float beta = c.has("mixture") ? 0.25F : (c.has("reverse") ? 1.0F : 0.0F);
  std::array caps{Cap(c), Cap(c)};
  caps[1].size *= 0.75F;
  const auto logits_of = [&](const char* name, int64_t nan_row) {
    std::vector<double> values = trial.random(c.rows * c.width, c.has("extreme") ? 40 : 3);
    for (double& value : values) value -= c.has("extreme") ? 200 : 0;
    for (int64_t row = nan_row; row < c.rows && c.has("extreme"); row += 8)
      values[row * c.width + row % c.width] = std::numeric_limits<double>::quiet_NaN();
    return &trial.array(name, values);
  };
  const std::array logits{logits_of("student", 2), logits_of("teacher", 5)};
  Array& sums = trial.array("sums", earlier_sums(c, trial), Format::kFloat32);
  backend.run(DivergenceSlice{c.type, logits[0]->data(), logits[1]->data(), c.rows, c.width, beta,
                              kInverseTemperature, caps[0].size, caps[1].size, sums.data<DivergenceSums>()});

  const auto exponent = [&](double value, double max) {
    const double x = (value - max) * kInverseTemperature;
    return Expected{x, 4 * kRoundoff * std::abs(x) + 4 * caps[0].error()};
  };
  const auto exp_of = [](const Expected& x) { return exponential(x.value, x.slack); };
  const Expected minus{-1};
  for (int64_t row = 0; row < c.rows; ++row) {
    const int64_t start = row * c.width;
    const auto earlier = [&](int field) { return Expected{sums[row * kSumFields + field]}; };
    std::array<Expected, kSumFields> all;
    std::array<Expected, 2> drops;
    for (const int model : {0, 1}) {
      double max = c.has("later") ? earlier(model).value : -kInfinity;
      for (int64_t j = 0; j < c.width && !is_mixture(beta); ++j)
        max = std::max(max, caps[model].of((*logits[model])[start + j]));
      all[kStudentMax + model] = {max, caps[model].error()};
      if (c.has("later")) drops[model] = exponent(earlier(model).value, max);
      all[kStudentRescale + model] = exp_of(drops[model]);
    }
    all[kGapShift] = drops[0] + minus * drops[1];
    std::array<double, kSumFields> magnitudes{};
    const auto add = [&](int field, const Expected& term) {
      all[field] = {all[field].value + term.value, all[field].slack + term.slack};
      magnitudes[field] += std::abs(term.value);
    };
    for (const int field : {kStudentTotal, kStudentLogs, kStudentGaps})
      add(field, all[kStudentRescale] * earlier(field));
    for (const int field : {kTeacherTotal, kTeacherGaps}) add(field, all[kTeacherRescale] * earlier(field));
    add(kStudentLogs, all[kStudentRescale] * drops[0] * earlier(kStudentTotal));
    add(kStudentGaps, all[kStudentRescale] * all[kGapShift] * earlier(kStudentTotal));
    add(kTeacherGaps, minus * all[kTeacherRescale] * all[kGapShift] * earlier(kTeacherTotal));

    std::vector<std::array<Expected, 2>> replacements;
    for (int64_t j = start; j < start + c.width; ++j) {
      const Expected s = exponent(caps[0].of((*logits[0])[j]), all[kStudentMax].value);
      const Expected t = exponent(caps[1].of((*logits[1])[j]), all[kTeacherMax].value);
      const Expected m{std::log((1 - beta) * std::exp(s.value) + beta * std::exp(t.value)),
                       s.slack + t.slack + 16 * kRoundoff};
      const Expected weighted_gap = exp_of(s) * (s + minus * (is_mixture(beta) ? m : t));
      const double bend = caps[0].derivative((*logits[0])[j]);
      const Expected derivative{bend, 4 * bend * caps[0].error()};
      replacements.push_back({exp_of(s) * derivative, (beta == 0 ? exp_of(t) : weighted_gap) * derivative});
      add(kStudentTotal, exp_of(s));
      add(kTeacherTotal, exp_of(t));
      add(kStudentLogs, exp_of(s) * s);
      add(kStudentGaps, weighted_gap);
      add(kTeacherGaps, exp_of(t) * (t + minus * (is_mixture(beta) ? m : s)));
    }
    // Of a row with NaN, the contract says only where the NaN shows.
    const bool has_nan = std::isnan(all[kStudentTotal].value + all[kTeacherTotal].value);
    const Expected anything{.rule = Expected::Rule::kAnything};
    for (int64_t j = 0; j < c.width; ++j) {
      for (const int model : {0, 1})
        logits[model]->expect(start + j, has_nan ? anything : replacements[j][model]);
    }
    for (int field = 0; field < kSumFields; ++field) {
      const bool shows_nan =
          (field == kStudentTotal || field == kTeacherTotal) && std::isnan(all[field].value);
      all[field].slack += magnitudes[field] * sum_error(c.width);
      sums.expect(row * kSumFields + field, has_nan && !shows_nan ? anything : all[field]);
    }
  }
}

void softmax_slice(const Backend& backend, const Case& c, Trial& trial) {
  if (c.width == 0) return;
  const Cap cap(c);
  const bool first = c.has("first");
  const int64_t first_token = first ? 0 : 50000;
  std::vector<double> maxima(c.rows, -kInfinity);
  std::vector<double> sums(c.rows, 0);
  for (int64_t row = 0; row < c.rows && !first; ++row) {
    maxima[row] = 16 * trial.uniform() - 2;
    sums[row] = 20 * trial.uniform();
  }
  Array& logits = trial.array("logits", random_logits(c, trial));
  const Array& labels = trial.array("labels", labels_around(first_token, c, trial), Format::kInt64);
  Array& running_max = trial.array("running_max", maxima, Format::kFloat32);
  Array& other_sum = trial.array("other_sum", sums, Format::kFloat32);
  Array& label_logit = trial.array("label_logit", trial.random(c.rows), Format::kFloat32);
  Array& rescale = trial.output("rescale", c.rows, Format::kFloat32);
  backend.run(SoftmaxSlice{c.type, logits.data(), labels.data<int64_t>(), first_token, c.rows, c.width,
                           running_max.data<float>(), other_sum.data<float>(), label_logit.data<float>(),
                           rescale.data<float>(), cap.size});

  for (int64_t row = 0; row < c.rows; ++row) {
    const int64_t start = row * c.width;
    const int64_t label = static_cast<int64_t>(labels[row]) - first_token;
    double max = running_max[row];
    bool has_nan = false;
    for (int64_t i = 0; i < c.width; ++i) {
      max = std::max(max, cap.of(logits[start + i]));
      has_nan = has_nan || std::isnan(logits[start + i]);
    }
    // Of a row with NaN, the contract says only where the NaN shows.
    const auto unless_nan = [&](const Expected& expected) {
      return has_nan ? Expected{.rule = Expected::Rule::kAnything} : expected;
    };

    const Expected factor = exponential(running_max[row] - max, cap.error());
    Expected total{other_sum[row] * factor.value, other_sum[row] * factor.slack};
    for (int64_t i = 0; i < c.width; ++i) {
      const Expected weight =
          i == label ? Expected{} : exponential(cap.of(logits[start + i]) - max, 4 * cap.error());
      if (i == label) label_logit.expect(row, cap.of(logits[start + i]), cap.error());
      const double derivative = cap.derivative(logits[start + i]);
      logits.expect(start + i, unless_nan({weight.value * derivative, weight.slack * derivative}));
      total.value += weight.value;
      total.slack += weight.slack;
    }
    total.slack += total.value * sum_error(c.width);
    other_sum.expect(row, std::isnan(total.value) ? total : unless_nan(total));
    running_max.expect(row, unless_nan({max, cap.error()}));
    rescale.expect(row, unless_nan(factor));
  }
}

void sample_tokens(const Backend& backend, const Case& c, Trial& trial) {
  if (c.width == 0) return;
  constexpr float kInverseTemperature = 1.25F;
  const Cap cap(c);
  std::vector<double> values = trial.random(c.rows * c.width, c.has("extreme") ? 40 : 3);
  for (double& value : values) value -= c.has("extreme") ? 200 : 0;
  for (int64_t row = 2; row < c.rows && c.has("extreme"); row += 4)
    values[row * c.width + row % c.width] =
        row % 8 == 2 ? std::numeric_limits<double>::quiet_NaN() : -kInfinity;
  const Array& logits = trial.array("logits", values);
  std::vector<double> drawn(c.rows);
  std::vector<double> floors(c.rows);
  for (int64_t row = 0; row < c.rows; ++row) {
    drawn[row] = std::floor(trial.uniform() * 0x1p52);
    floors[row] = logits[row * c.width + row % c.width];
  }
  const Array& keys = trial.array("keys", drawn, Format::kInt64);
  const Array& least = trial.array("least", floors, Format::kFloat32);
  Array& tokens = trial.array("tokens", std::vector<double>(c.rows, -1), Format::kInt64);
  Array& entropy = trial.output("entropy", c.rows, Format::kFloat32);
  backend.run(SampleTokens{c.type, logits.data(), keys.data<uint64_t>(),
                           c.has("least") ? least.data<float>() : nullptr, c.rows, c.width,
                           kInverseTemperature, cap.size, tokens.data<int64_t>(), entropy.data<float>()});

  for (int64_t row = 0; row < c.rows; ++row) {
    const int64_t start = row * c.width;
    double max = -kInfinity;
    for (int64_t j = 0; j < c.width; ++j) max = std::max(max, cap.of(logits[start + j]));
    double sum = 0;
    double weighted = 0;
    double best = 0;
    double second = 0;
    int64_t token = 0;
    for (int64_t j = 0; j < c.width; ++j) {
      const double exponent = (cap.of(logits[start + j]) - max) * kInverseTemperature;
      sum += std::exp(exponent);
      weighted += std::exp(exponent) * exponent;
      if (c.has("least") && logits[start + j] < least[row]) continue;
      const double draw = race_draw(static_cast<uint64_t>(keys[row]), static_cast<uint32_t>(j));
      const double score = std::exp(exponent) / -std::log1p(-draw);
      second = std::max(second, std::min(score, best));
      if (score > best) token = j;
      best = std::max(best, score);
    }
    const double error = sum_error(c.width) + 32 * kRoundoff + 4 * cap.error();
    entropy.expect(row, std::log(sum) - weighted / sum, error * (1 + std::log(sum) - 2 * weighted / sum));
    const double middle = static_cast<double>(c.width - 1) / 2;
    const bool is_open = std::isnan(weighted) || second > best * (1 - error);
    tokens.expect(row, is_open ? middle : static_cast<double>(token), is_open ? middle : 0);
  }
}

void attention_weights(const Backend& backend, const Case& c, Trial& trial) {
  if (c.width == 0) return;
  const Cap cap(c);
  const int64_t queries = std::min(c.width, divide_up(c.rows, 2) + 1);
  const int64_t first_query = c.width - queries;
  const int64_t window = c.has("window") ? c.width / 3 + 1 : c.width;
  Array& scores = trial.array("scores", trial.random(c.rows * c.width, 3));
  Array& grads = trial.array("grads", trial.random(c.rows * c.width));
  const Array& sinks = trial.array("sinks", trial.random(divide_up(c.rows, queries), 6), Format::kFloat32);
  backend.run(AttentionWeights{c.type, scores.data(), c.has("grads") ? grads.data() : nullptr, c.rows,
                               c.width, queries, first_query, window, cap.size,
                               c.has("sinks") ? sinks.data<float>() : nullptr});

  std::vector<double> terms(c.width);
  for (int64_t row = 0; row < c.rows; ++row) {
    const int64_t start = row * c.width;
    double sum = c.has("sinks") ? std::exp(sinks[row / queries]) : 0;
    double grad_sum = 0;
    double grad_magnitude = 0;
    for (int64_t j = 0; j < c.width; ++j) {
      const int64_t distance = first_query + row % queries - j;
      terms[j] = distance >= 0 && distance < window ? std::exp(cap.of(scores[start + j])) : 0;
      sum += terms[j];
      grad_sum += terms[j] * grads[start + j];
      grad_magnitude += terms[j] * std::abs(grads[start + j]);
    }
    // Scores differ by up to about 24, and the exponential magnifies that difference's rounding.
    const double error = sum_error(c.width) + 64 * kRoundoff + 4 * cap.error();
    for (int64_t j = 0; j < c.width; ++j) {
      const double weight = terms[j] / sum;
      scores.expect(start + j, weight, weight * error);
      if (!c.has("grads")) continue;
      const double derivative = weight * cap.derivative(scores[start + j]);
      grads.expect(start + j, derivative * (grads[start + j] - grad_sum / sum),
                   derivative * (std::abs(grads[start + j]) + grad_magnitude / sum) * 2 * error);
    }
  }
}

}  // namespace peftrun::kernels::check
