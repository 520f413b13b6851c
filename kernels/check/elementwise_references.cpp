#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/api/activation.hpp"
#include "kernels/api/dropout.hpp"
#include "kernels/api/rotary.hpp"
#include "kernels/api/scale_columns.hpp"
#include "kernels/check/references.hpp"
#include "kernels/dropout_mask.hpp"

namespace peftrun::kernels::check {
namespace {

// With "extreme": gates whose exponential overflows, and NaN, which loss scaling relies on seeing.
std::vector<double> gates_and_ups(const Case& c, Trial& trial) {
  const int64_t parts = c.has("gated") ? 2 : 1;
  std::vector<double> values = trial.random(c.rows * parts * c.width, 2);
  for (size_t i = 0; i < values.size() && c.has("extreme"); ++i) {
    if (i / c.width % parts == 0 && i % 2 == 0) values[i] *= 30;
    if (i % 97 == 5) values[i] = std::numeric_limits<double>::quiet_NaN();
  }
  return values;
}

Activation activation_of(const Case& c) {
  if (c.has("relu")) return Activation::kReluSquared;
  return c.has("erf") ? Activation::kGelu : c.has("tanh") ? Activation::kGeluTanh : Activation::kSilu;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// The value and the derivative. A sigmoid too small to be a normal number may be 0, hence kTiny.
std::pair<Expected, Expected> activated(double x, Activation activation) {
  constexpr double kTiny = 1e-33;
  if (activation == Activation::kReluSquared) {
    const double p = std::max(x, 0.0);
    return {{p * p, 2 * p * p * kRoundoff}, {2 * p, 4 * p * kRoundoff}};
  }
  if (activation == Activation::kGelu) {
    const double p = std::erfc(-x / std::numbers::sqrt2) / 2;
    return {{x * p, std::abs(x) * 1e-6},
            {p + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi), 1e-6}};
  }
  // (1 + tanh(u)) / 2 is sigmoid(2 u).
  const bool is_silu = activation == Activation::kSilu;
  const double linear = std::sqrt(8 / std::numbers::pi);
  const double inner = is_silu ? x : linear * (x + 0.044715 * x * x * x);
  const double bend = x * sigmoid(-inner) * (is_silu ? 1 : linear * (1 + 3 * 0.044715 * x * x));
  const double p = sigmoid(inner);
  const double error = p * (32 + (is_silu ? 0 : 6 * std::min(std::abs(inner), 100.0))) * kRoundoff;
  return {{x * p, std::abs(x) * error + kTiny}, {p * (1 + bend), (1 + std::abs(bend)) * error + kTiny}};
}

Expected times(const Expected& expected, double factor) {
  return {expected.value * factor, expected.slack * std::abs(factor)};
}

// A limit that 16-bit values often meet exactly.
constexpr SwigluClamp kClamp{.alpha = 1.702F, .limit = 2};

// The value and the derivative of the gate's factor, which is SiLU of alpha g, over alpha.
std::pair<Expected, Expected> clamped_gate(double gate) {
  const double inner = kClamp.alpha * std::min<double>(gate, kClamp.limit);
  auto [value, derivative] = activated(inner, Activation::kSilu);
  const double inner_error = 2 * std::abs(inner) * kRoundoff;
  value.slack += std::abs(value.value) * inner_error;
  derivative.slack += (std::abs(value.value) + std::abs(derivative.value)) * inner_error;
  return {times(value, 1.0 / kClamp.alpha), gate > kClamp.limit ? Expected{} : derivative};
}

double clamped_up(double up) { return std::clamp<double>(up, -kClamp.limit, kClamp.limit) + 1; }

// With an epsilon that many values lie above.
constexpr XieluCoefficients kXielu{.positive = 0.75F, .negative = 1.25F, .beta = 0.5F, .epsilon = -0.25F};

const XieluCoefficients* xielu_coefficients(Trial& trial) {
  return trial
      .array("coefficients", {kXielu.positive, kXielu.negative, kXielu.beta, kXielu.epsilon},
             Format::kFloat32)
      .data<XieluCoefficients>();
}

// The value and the derivative.
std::pair<Expected, Expected> xielu_at(double x) {
  const double slack = 16 * kRoundoff * (1 + std::abs(x));
  if (x > 0)
    return {{(kXielu.positive * x + kXielu.beta) * x, slack * x},
            {2 * kXielu.positive * x + kXielu.beta, slack}};
  const double decay = std::exp(std::min<double>(x, kXielu.epsilon));
  return {{kXielu.negative * (decay - 1 - x) + kXielu.beta * x, slack},
          {kXielu.negative * ((x < kXielu.epsilon ? decay : 0) - 1) + kXielu.beta, slack}};
}

// Spread over all of a 16-bit format's bit patterns: subnormals, the largest numbers, infinities and NaN.
std::vector<double> bit_patterns(int64_t count, Type type) {
  const Format format = type == Type::kFloat16 ? Format::kFloat16 : Format::kBFloat16;
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = static_cast<uint16_t>(i * 0x0481 + 0x7C00);
    values[i] = i % 101 == 1 ? -std::numeric_limits<double>::infinity()
                             : decode(format, reinterpret_cast<const std::byte*>(&bits));
  }
  return values;
}

}  // namespace

// The case's width is the number of pairs.
void rotary(const Backend& backend, const Case& c, Trial& trial) {
  const bool backward = c.has("backward");
  const int64_t heads = c.rows * c.width > 4096 ? 1 : 3;
  const int64_t head_size = 2 * c.width + (c.has("partial") ? 8 : 0);
  const int64_t stride = c.stride(heads * head_size);
  std::vector<double> cosines = trial.random(c.rows * c.width, 3);
  std::vector<double> sines = cosines;
  for (double& angle : cosines) angle = std::cos(angle);
  for (double& angle : sines) angle = std::sin(angle);
  Array& x = trial.array("x", trial.random(c.rows * stride));
  const Array& cos = trial.array("cos", cosines, Format::kFloat32);
  const Array& sin = trial.array("sin", sines, Format::kFloat32);
  backend.run(Rotary{c.type, x.data(), stride, cos.data<float>(), sin.data<float>(), c.rows, heads, head_size,
                     c.width, backward});

  for (int64_t row = 0; row < c.rows; ++row) {
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t i = 0; i < c.width; ++i) {
        const int64_t a = row * stride + head * head_size + i;
        const int64_t b = a + c.width;
        const double along = cos[row * c.width + i];
        const double across = backward ? -sin[row * c.width + i] : sin[row * c.width + i];
        const double slack = (std::abs(x[a]) + std::abs(x[b])) * 2 * kRoundoff;
        x.expect(a, x[a] * along - x[b] * across, slack);
        x.expect(b, x[b] * along + x[a] * across, slack);
      }
    }
  }
}

void activate(const Backend& backend, const Case& c, Trial& trial) {
  const bool gated = c.has("gated");
  const Array& x = trial.array("x", gates_and_ups(c, trial));
  Array& y = trial.output("y", c.rows * c.width);
  backend.run(Activate{c.type, activation_of(c), gated, x.data(), c.rows, c.width, y.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) {
    const int64_t at = gated ? i + i / c.width * c.width : i;
    y.expect(i, times(activated(x[at], activation_of(c)).first, gated ? x[at + c.width] : 1));
  }
}

void activate_backward(const Backend& backend, const Case& c, Trial& trial) {
  const bool gated = c.has("gated");
  const Array& y_grad = trial.array("y_grad", trial.random(c.rows * c.width));
  const Array& x = trial.array("x", gates_and_ups(c, trial));
  Array& x_grad = trial.output("x_grad", c.rows * (gated ? 2 : 1) * c.width);
  backend.run(ActivateBackward{c.type, activation_of(c), gated, y_grad.data(), x.data(), c.rows, c.width,
                               x_grad.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) {
    const int64_t at = gated ? i + i / c.width * c.width : i;
    const auto [value, derivative] = activated(x[at], activation_of(c));
    x_grad.expect(at, times(derivative, y_grad[i] * (gated ? x[at + c.width] : 1)));
    if (gated) x_grad.expect(at + c.width, times(value, y_grad[i]));
  }
}

void xielu(const Backend& backend, const Case& c, Trial& trial) {
  const Array& x = trial.array("x", gates_and_ups(c, trial));
  Array& y = trial.output("y", c.rows * c.width);
  backend.run(Xielu{c.type, xielu_coefficients(trial), x.data(), c.rows, c.width, y.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) y.expect(i, xielu_at(x[i]).first);
}

void xielu_backward(const Backend& backend, const Case& c, Trial& trial) {
  const Array& y_grad = trial.array("y_grad", trial.random(c.rows * c.width));
  const Array& x = trial.array("x", gates_and_ups(c, trial));
  Array& x_grad = trial.output("x_grad", c.rows * c.width);
  backend.run(XieluBackward{c.type, xielu_coefficients(trial), y_grad.data(), x.data(), c.rows, c.width,
                            x_grad.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) x_grad.expect(i, times(xielu_at(x[i]).second, y_grad[i]));
}

void clamped_swiglu(const Backend& backend, const Case& c, Trial& trial) {
  const Array& x = trial.array("x", gates_and_ups(c, trial));
  Array& y = trial.output("y", c.rows * c.width);
  backend.run(ClampedSwiglu{c.type, kClamp, x.data(), c.rows, c.width, y.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i)
    y.expect(i, times(clamped_gate(x[2 * i]).first, clamped_up(x[2 * i + 1])));
}

void clamped_swiglu_backward(const Backend& backend, const Case& c, Trial& trial) {
  const Array& y_grad = trial.array("y_grad", trial.random(c.rows * c.width));
  const Array& x = trial.array("x", gates_and_ups(c, trial));
  Array& x_grad = trial.output("x_grad", c.rows * 2 * c.width);
  backend.run(ClampedSwigluBackward{c.type, kClamp, y_grad.data(), x.data(), c.rows, c.width, x_grad.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) {
    const auto [value, derivative] = clamped_gate(x[2 * i]);
    x_grad.expect(2 * i, times(derivative, y_grad[i] * clamped_up(x[2 * i + 1])));
    x_grad.expect(2 * i + 1, times(value, std::abs(x[2 * i + 1]) > kClamp.limit ? 0 : y_grad[i]));
  }
}

void dropout(const Backend& backend, const Case& c, Trial& trial) {
  constexpr uint64_t kModuleKey = 0xD1B54A32D192ED03U;
  const bool accumulate = c.has("accumulate");
  const float probability = c.has("keep all") ? 0.0F : accumulate ? 0.7F : 0.1F;
  std::vector<double> keys(c.rows);
  for (double& key : keys) key = trial.uniform() * 0x1p53;
  Array& x = trial.array("x", trial.random(c.rows * c.width));
  const Array& row_keys = trial.array("row_keys", keys, Format::kInt64);
  Array& y = c.has("in place") ? x
             : accumulate      ? trial.array("y", trial.random(c.rows * c.width))
                               : trial.output("y", c.rows * c.width);
  backend.run(Dropout{c.type, x.data(), row_keys.data<uint64_t>(), kModuleKey, probability, accumulate,
                      c.rows, c.width, y.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) {
    const uint64_t key = static_cast<uint64_t>(row_keys[i / c.width]) ^ kModuleKey;
    const bool kept = dropout_draw(key, static_cast<uint32_t>(i % c.width)) >= dropout_threshold(probability);
    const double value = kept ? x[i] / (1 - double{probability}) : 0;
    const double before = accumulate ? y[i] : 0;
    const bool exact = !kept || probability == 0;
    y.expect(i, before + value, exact ? 0 : (std::abs(before) + std::abs(value)) * 5 * kRoundoff);
  }
}

void scale_columns(const Backend& backend, const Case& c, Trial& trial) {
  // A factor of 1.5 puts many products exactly between two numbers, which tests the conversions' rounding.
  const bool patterns = c.has("bit patterns");
  const bool copies = c.has("copy");
  const int64_t stride = c.stride(c.width);
  Array& y =
      trial.array("y", patterns ? bit_patterns(c.rows * stride, c.type) : trial.random(c.rows * stride));
  const Array& scale = trial.array(
      "scale", patterns ? std::vector<double>(c.width, 1.5) : trial.random(c.width), Format::kFloat32);
  Array& unscaled = trial.output("unscaled", c.rows * c.width);
  backend.run(ScaleColumns{c.type, y.data(), stride, scale.data<float>(), c.rows, c.width,
                           copies ? unscaled.data() : nullptr});

  for (int64_t row = 0; row < c.rows; ++row) {
    for (int64_t column = 0; column < c.width; ++column) {
      const int64_t at = row * stride + column;
      y.expect(at, to_float32(y[at] * scale[column]));
      if (copies) unscaled.expect(row * c.width + column, y[at]);
    }
  }
}

}  // namespace peftrun::kernels::check
