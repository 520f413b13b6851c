#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/api/channel_delta_rule.hpp"
#include "kernels/api/convolution.hpp"
#include "kernels/api/delta_rule.hpp"
#include "kernels/api/gated_convolution.hpp"
#include "kernels/check/recurrences.hpp"
#include "kernels/check/references.hpp"

namespace peftrun::kernels::check {
namespace {

struct Convolution {
  const Case& c;
  Packing packing;
  const Array& x;
  const Array& weight;
  const Array& bias;
  bool activates = !c.has("linear");

  Convolution(const Case& of, Trial& trial)
      : c(of),
        packing(c),
        x(trial.array("x", trial.random(c.rows * c.width))),
        weight(trial.array("weight", trial.random(kConvolutionTaps * c.width), Format::kFloat32)),
        bias(trial.array("bias", trial.random(c.width), Format::kFloat32)) {}

  const float* bias_data() const { return c.has("bias") ? bias.data<float>() : nullptr; }

  // Calls tap(the index of an input, its weight) for each term of an output.
  template <class Tap>
  void for_each_tap(int64_t at, const Tap& tap) const {
    const int64_t row = at / c.width;
    for (int64_t back = 0; back < std::min(kConvolutionTaps, row - packing.start_of(row) + 1); ++back)
      tap(at - back * c.width, weight[(kConvolutionTaps - 1 - back) * c.width + at % c.width]);
  }

  // Before SiLU. The slack is also SiLU's and its derivative's, which change about as fast as the sum or
  // slower.
  Expected sum_at(int64_t at) const {
    const double start = c.has("bias") ? bias[at % c.width] : 0;
    Expected sum{start, std::abs(start) * 12 * kRoundoff};
    for_each_tap(at, [&](int64_t from, double factor) {
      sum = {sum.value + x[from] * factor, sum.slack + std::abs(x[from] * factor) * 12 * kRoundoff};
    });
    return sum;
  }
};

struct GatedConvolution {
  const Case& c;
  Packing packing;
  int64_t taps;
  const Array& x;
  const Array& weight;
  const Array& bias;
  GatedConvolutionInputs inputs;

  GatedConvolution(const Case& of, Trial& trial)
      : c(of),
        packing(c),
        taps(c.has("long") ? 7 : 3),
        x(trial.array("x", trial.random(c.rows * 3 * c.width))),
        weight(trial.array("weight", trial.random(taps * c.width), Format::kFloat32)),
        bias(trial.array("bias", trial.random(c.width), Format::kFloat32)),
        inputs{x.data(),
               weight.data<float>(),
               c.has("bias") ? bias.data<float>() : nullptr,
               packing.upload(trial),
               packing.sequences(),
               taps} {}

  // The index of B, C or u, for that of an output.
  int64_t input_at(int64_t at, int64_t part) const {
    return (at / c.width * 3 + part) * c.width + at % c.width;
  }
  static void add(Expected& sum, double term) {
    sum = {sum.value + term, sum.slack + std::abs(term) * 12 * kRoundoff};
  }

  // Calls tap(the index of B, that of u, their weight) for each term of an output.
  template <class Tap>
  void for_each_tap(int64_t at, const Tap& tap) const {
    const int64_t row = at / c.width;
    for (int64_t back = 0; back < std::min(taps, row - packing.start_of(row) + 1); ++back) {
      const int64_t from = at - back * c.width;
      tap(input_at(from, 0), input_at(from, 2), weight[back * c.width + at % c.width]);
    }
  }

  // What C multiplies, times `factor`.
  Expected sum_at(int64_t at, double factor) const {
    Expected sum{};
    if (c.has("bias")) add(sum, factor * bias[at % c.width]);
    for_each_tap(at, [&](int64_t b, int64_t u, double tap) { add(sum, factor * tap * x[b] * x[u]); });
    return sum;
  }
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double dot(const Values& a, const Values& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

// A state, or its gradient.
struct State {
  int64_t columns;
  Values values;

  void scale_rows(const Values& factors) {
    for (int64_t i = 0; i < std::ssize(factors); ++i) {
      for (int64_t j = 0; j < columns; ++j) values[i * columns + j] *= factors[i];
    }
  }
  // x S
  Values from_left(const Values& x) const {
    Values result(columns);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      for (int64_t j = 0; j < columns; ++j) result[j] += x[i] * values[i * columns + j];
    }
    return result;
  }
  // Adds factor * S yᵀ to `sums`.
  void add_from_right(const Values& y, double factor, double* sums) const {
    for (int64_t i = 0; i < std::ssize(values) / columns; ++i) {
      double sum = 0;
      for (int64_t j = 0; j < columns; ++j) sum += values[i * columns + j] * y[j];
      sums[i] += factor * sum;
    }
  }
  // Adds factor * xᵀ y.
  void add_outer(const Values& x, const Values& y, double factor) {
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const double scaled = factor * x[i];
      for (int64_t j = 0; j < columns; ++j) values[i * columns + j] += scaled * y[j];
    }
  }
};

// The gated delta rule, token by token. A case's rows are tokens, and its width is the size of a key.
struct Recurrence {
  bool is_by_channel;
  DeltaShape shape;
  int64_t decays;  // For each head and token.
  Packing packing;
  const Array& qkv;
  const Array& log_decay;
  const Array& beta;
  DeltaInputs inputs;

  Recurrence(const Case& c, Trial& trial)
      : is_by_channel(c.has("by channel")),
        shape(shape_of(c)),
        decays(is_by_channel ? shape.key_size : 1),
        packing(c),
        qkv(trial.array("qkv", draw_qkv(c, trial))),
        log_decay(trial.array("log_decay", draw_log_decays(c, trial), Format::kFloat32)),
        beta(trial.array("beta", draw_betas(c, trial), Format::kFloat32)),
        inputs{c.type,
               qkv.data(),
               log_decay.data<float>(),
               beta.data<float>(),
               packing.upload(trial),
               packing.sequences(),
               c.rows,
               shape} {}

  int64_t q_at(int64_t token, int64_t head) const {
    return token * shape.qkv_width() + head / shape.group() * shape.key_size;
  }
  int64_t k_at(int64_t token, int64_t head) const { return q_at(token, head) + shape.key_width(); }
  int64_t v_at(int64_t token, int64_t head) const {
    return token * shape.qkv_width() + 2 * shape.key_width() + head * shape.value_size;
  }
  int64_t gate(int64_t token, int64_t head) const { return token * shape.value_heads + head; }
  double q_factor() const { return 1 / std::sqrt(static_cast<double>(shape.key_size)); }

  static Values part(const Array& array, int64_t start, int64_t count, double factor = 1) {
    Values values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = array[start + i] * factor;
    return values;
  }
  double inverse_length(int64_t at) const {
    const Values x = part(qkv, at, shape.key_size);
    return 1 / std::sqrt(dot(x, x) + kUnitLengthEpsilon);
  }
  Values unit(int64_t at, double factor = 1) const {
    return part(qkv, at, shape.key_size, factor * inverse_length(at));
  }
  int64_t decay_at(int64_t token, int64_t head, int64_t row) const {
    return gate(token, head) * decays + row % decays;
  }
  Values row_decays(int64_t token, int64_t head) const {
    Values values(shape.key_size);
    for (int64_t row = 0; row < shape.key_size; ++row)
      values[row] = std::exp(log_decay[decay_at(token, head, row)]);
    return values;
  }
  float* scratch(int64_t per_token, Trial& trial) const {
    return scratch_of(inputs.tokens * (per_token + (is_by_channel ? channel_scratch(shape) : 0)), trial);
  }
  State zero_state() const { return {shape.value_size, Values(shape.state_size())}; }

  // Returns the token's delta.
  Values step(State& state, int64_t token, int64_t head) const {
    const Values k = unit(k_at(token, head));
    state.scale_rows(row_decays(token, head));
    Values delta = state.from_left(k);
    for (int64_t j = 0; j < shape.value_size; ++j) delta[j] = qkv[v_at(token, head) + j] - delta[j];
    state.add_outer(k, delta, beta[gate(token, head)]);
    return delta;
  }

  // Unused places are NaN, as an output starts.
  Values no_chunk_states() const {
    Values states(inputs.tokens / kDeltaChunk * shape.value_heads * shape.state_size(),
                  std::numeric_limits<double>::quiet_NaN());
    return states;
  }
  void keep_after_chunk(const State& state, int64_t sequence, int64_t token, int64_t head,
                        Values& states) const {
    const int64_t next = token + 1;
    if ((next - packing.boundaries[sequence]) % kDeltaChunk == 0 && next < packing.boundaries[sequence + 1])
      std::ranges::copy(state.values, states.begin() + inputs.state_after(next - kDeltaChunk, head));
  }

 private:
  // Large heads come alone, which keeps the check quick on the emulator.
  static DeltaShape shape_of(const Case& c) {
    if (!c.has("grouped")) return {1, 1, c.width, c.width};
    const int64_t value_heads = c.has("by channel") ? 2 : 4;
    return c.width < kDeltaChunk ? DeltaShape{2, value_heads, c.width, c.width + 3}
                                 : DeltaShape{1, 1, c.width - 61, 5};
  }
  // Keys lean one way, as after SiLU, so that tokens interact. Some rows are short enough for epsilon to
  // matter.
  Values draw_qkv(const Case& c, Trial& trial) const {
    Values values = trial.random(c.rows * shape.qkv_width());
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = (values[i] + 0.5) * (i / shape.qkv_width() % 5 == 4 ? 0.002 : 1);
    return values;
  }
  // A strong decay is now and then beyond float32's range.
  Values draw_log_decays(const Case& c, Trial& trial) const {
    Values values(c.rows * shape.value_heads * decays);
    for (double& value : values)
      value = c.has("strong decay") ? -200 * std::pow(trial.uniform(), 16) : -0.03 * trial.uniform();
    return values;
  }
  Values draw_betas(const Case& c, Trial& trial) const {
    Values values(c.rows * shape.value_heads);
    for (double& value : values) value = std::clamp(1.1 * trial.uniform() - 0.05, 0.0, 1.0);
    return values;
  }
};

struct RecurrenceGrads {
  Values qkv;  // Of the scaled q and k.
  Values log_decay;
  Values beta;
  Values chunk_states;
};

// Of one head of one sequence.
void add_grads(const Recurrence& r, const Array& output_grad, int64_t sequence, int64_t head,
               RecurrenceGrads& grads) {
  const int64_t begin = r.packing.boundaries[sequence];
  const int64_t end = r.packing.boundaries[sequence + 1];
  std::vector<State> states{r.zero_state()};
  std::vector<Values> deltas;
  for (int64_t token = begin; token < end; ++token) {
    states.push_back(states.back());
    deltas.push_back(r.step(states.back(), token, head));
    r.keep_after_chunk(states.back(), sequence, token, head, grads.chunk_states);
  }
  State grad = r.zero_state();
  for (int64_t token = end - 1; token >= begin; --token) {
    const int64_t gate = r.gate(token, head);
    const Values decays = r.row_decays(token, head);
    const Values k = r.unit(r.k_at(token, head));
    const Values& delta = deltas[token - begin];
    State decayed = states[token - begin];
    decayed.scale_rows(decays);
    const Values y_grad = Recurrence::part(output_grad, gate * r.shape.value_size, r.shape.value_size);
    states[token - begin + 1].add_from_right(y_grad, 1, &grads.qkv[r.q_at(token, head)]);
    grad.add_outer(r.unit(r.q_at(token, head), r.q_factor()), y_grad, 1);

    const Values written_grad = grad.from_left(k);  // Of beta * delta.
    grads.beta[gate] = dot(written_grad, delta);
    for (int64_t j = 0; j < r.shape.value_size; ++j)
      grads.qkv[r.v_at(token, head) + j] = r.beta[gate] * written_grad[j];
    grad.add_from_right(delta, r.beta[gate], &grads.qkv[r.k_at(token, head)]);
    decayed.add_from_right(written_grad, -r.beta[gate], &grads.qkv[r.k_at(token, head)]);
    grad.add_outer(k, written_grad, -r.beta[gate]);
    for (int64_t row = 0, i = 0; row < r.shape.key_size; ++row) {
      double& sum = grads.log_decay[r.decay_at(token, head, row)];
      for (int64_t j = 0; j < r.shape.value_size; ++j, ++i) sum += grad.values[i] * decayed.values[i];
    }
    grad.scale_rows(decays);
  }
}

}  // namespace

void convolve(const Backend& backend, const Case& c, Trial& trial) {
  const Convolution convolution(c, trial);
  Array& y = trial.output("y", c.rows * c.width);
  backend.run(Convolve{c.type, convolution.x.data(), convolution.weight.data<float>(),
                       convolution.packing.upload(trial), convolution.packing.sequences(), c.rows, c.width,
                       y.data(), convolution.bias_data(), convolution.activates});

  for (int64_t at = 0; at < c.rows * c.width; ++at) {
    const Expected sum = convolution.sum_at(at);
    y.expect(at, sum.value * (convolution.activates ? logistic(sum.value) : 1), sum.slack);
  }
}

void convolve_backward(const Backend& backend, const Case& c, Trial& trial) {
  const Convolution convolution(c, trial);
  const Array& y_grad = trial.array("y_grad", trial.random(c.rows * c.width));
  Array& x_grad = trial.output("x_grad", c.rows * c.width);
  backend.run(ConvolveBackward{c.type, y_grad.data(), convolution.x.data(), convolution.weight.data<float>(),
                               convolution.packing.upload(trial), convolution.packing.sequences(), c.rows,
                               c.width, x_grad.data(), convolution.bias_data(), convolution.activates});

  std::vector<Expected> grads(c.rows * c.width);
  for (int64_t at = 0; at < c.rows * c.width; ++at) {
    const Expected sum = convolution.sum_at(at);
    const double p = convolution.activates ? logistic(sum.value) : 1;
    convolution.for_each_tap(at, [&](int64_t from, double factor) {
      grads[from].value += y_grad[at] * factor * p * (1 + sum.value * (1 - p));
      grads[from].slack += std::abs(y_grad[at] * factor) * (sum.slack + 12 * kRoundoff);
    });
  }
  for (int64_t at = 0; at < c.rows * c.width; ++at) x_grad.expect(at, grads[at]);
}

void gated_convolve(const Backend& backend, const Case& c, Trial& trial) {
  const GatedConvolution g(c, trial);
  Array& y = trial.output("y", c.rows * c.width);
  backend.run(GatedConvolve{c.type, g.inputs, c.rows, c.width, y.data()});

  for (int64_t at = 0; at < c.rows * c.width; ++at) y.expect(at, g.sum_at(at, g.x[g.input_at(at, 1)]));
}

void gated_convolve_backward(const Backend& backend, const Case& c, Trial& trial) {
  const GatedConvolution g(c, trial);
  const Array& y_grad = trial.array("y_grad", trial.random(c.rows * c.width));
  Array& x_grad = trial.output("x_grad", c.rows * 3 * c.width);
  backend.run(GatedConvolveBackward{c.type, g.inputs, c.rows, c.width, y_grad.data(), x_grad.data()});

  std::vector<Expected> grads(c.rows * 3 * c.width);
  for (int64_t at = 0; at < c.rows * c.width; ++at) {
    grads[g.input_at(at, 1)] = g.sum_at(at, y_grad[at]);
    const double sum_grad = y_grad[at] * g.x[g.input_at(at, 1)];
    g.for_each_tap(at, [&](int64_t b, int64_t u, double tap) {
      GatedConvolution::add(grads[b], sum_grad * tap * g.x[u]);
      GatedConvolution::add(grads[u], sum_grad * tap * g.x[b]);
    });
  }
  for (int64_t at = 0; at < std::ssize(grads); ++at) x_grad.expect(at, grads[at]);
}

void delta_rule(const Backend& backend, const Case& c, Trial& trial) {
  const Recurrence r(c, trial);
  const DeltaShape& shape = r.shape;
  const bool resumes = c.has("states");
  Values outputs(c.rows * shape.value_width());
  Values between = r.no_chunk_states();
  Values last(r.packing.sequences() * shape.value_heads * shape.state_size());
  Array& output = trial.output("output", std::ssize(outputs));
  Array& chunk_states = trial.output("chunk_states", std::ssize(between), Format::kFloat32);
  Array& states = trial.array("states", trial.random(std::ssize(last)), Format::kFloat32);
  const DeltaRule call{r.inputs, output.data(), chunk_states.data<float>(),
                       resumes ? states.data<float>() : nullptr, r.scratch(shape.scratch(), trial)};
  r.is_by_channel ? backend.run(ChannelDeltaRule{call}) : backend.run(call);

  for (int64_t item = 0; item < r.packing.sequences() * shape.value_heads; ++item) {
    const int64_t sequence = item / shape.value_heads;
    const int64_t head = item % shape.value_heads;
    State state = r.zero_state();
    if (resumes) state.values = Recurrence::part(states, item * shape.state_size(), shape.state_size());
    for (int64_t token = r.packing.boundaries[sequence]; token < r.packing.boundaries[sequence + 1];
         ++token) {
      r.step(state, token, head);
      std::ranges::copy(state.from_left(r.unit(r.q_at(token, head), r.q_factor())),
                        outputs.begin() + r.gate(token, head) * shape.value_size);
      r.keep_after_chunk(state, sequence, token, head, between);
    }
    std::ranges::copy(state.values, last.begin() + item * shape.state_size());
  }
  expect_all(output, outputs);
  expect_all(chunk_states, between);
  if (resumes) expect_all(states, last);
}

void delta_rule_backward(const Backend& backend, const Case& c, Trial& trial) {
  const Recurrence r(c, trial);
  const DeltaShape& shape = r.shape;
  const int64_t gates = c.rows * shape.value_heads;
  const Array& output_grad = trial.array("output_grad", trial.random(c.rows * shape.value_width()));
  RecurrenceGrads grads{Values(c.rows * shape.qkv_width()), Values(gates * r.decays), Values(gates),
                        r.no_chunk_states()};
  for (int64_t item = 0; item < r.packing.sequences() * shape.value_heads; ++item)
    add_grads(r, output_grad, item / shape.value_heads, item % shape.value_heads, grads);

  const Array& chunk_states = trial.array("chunk_states", grads.chunk_states, Format::kFloat32);
  Array& qkv_grad = trial.output("qkv_grad", c.rows * shape.qkv_width());
  Array& log_decay_grad = trial.output("log_decay_grad", gates * r.decays, Format::kFloat32);
  Array& beta_grad = trial.output("beta_grad", gates, Format::kFloat32);
  const DeltaRuleBackward call{r.inputs,
                               output_grad.data(),
                               chunk_states.data<float>(),
                               qkv_grad.data(),
                               log_decay_grad.data<float>(),
                               beta_grad.data<float>(),
                               r.scratch(shape.backward_scratch(), trial)};
  r.is_by_channel ? backend.run(ChannelDeltaRuleBackward{call}) : backend.run(call);

  expect_all(log_decay_grad, grads.log_decay);
  expect_all(beta_grad, grads.beta);
  expect_all(qkv_grad, grads.qkv);
  // For q and k, through y = factor * x / |x|.
  const double slack = slack_among(grads.qkv);
  for (int64_t item = 0; item < c.rows * 2 * shape.key_heads; ++item) {
    const int64_t head = item % (2 * shape.key_heads);
    const int64_t at = item / (2 * shape.key_heads) * shape.qkv_width() + head * shape.key_size;
    const double scale = r.inverse_length(at) * (head < shape.key_heads ? r.q_factor() : 1);
    const Values unit = r.unit(at);
    const Values y_grad(grads.qkv.begin() + at, grads.qkv.begin() + at + shape.key_size);
    const double along = dot(unit, y_grad);
    for (int64_t i = 0; i < shape.key_size; ++i)
      qkv_grad.expect(at + i, (y_grad[i] - along * unit[i]) * scale, slack * scale);
  }
}

}  // namespace peftrun::kernels::check
