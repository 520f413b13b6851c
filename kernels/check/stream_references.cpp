#include <cmath>
#include <cstdint>

#include "kernels/api/streams.hpp"
#include "kernels/check/references.hpp"

namespace peftrun::kernels::check {
namespace {

constexpr int64_t kStreams = 3;
constexpr double kGateError = 24 * kRoundoff;  // Of a sigmoid or two, and of the products around them.

double stream_gate(double x) { return 1 / (1 + std::exp(-x)); }

// Where a stream has element i of a [rows, width] matrix.
int64_t in_stream(const Case& c, int64_t i, int64_t stream) {
  return (i / c.width * kStreams + stream) * c.width + i % c.width;
}

void add_term(Expected& sum, double term, double error) {
  sum = {sum.value + term, sum.slack + std::abs(term) * error};
}

}  // namespace

void mix_streams(const Backend& backend, const Case& c, Trial& trial) {
  const int64_t count = c.rows * c.width;
  const Array& x = trial.array("x", trial.random(count * kStreams));
  const Array& gates = trial.array("gates", trial.random(count * kStreams, 3));
  Array& y = trial.output("y", count);
  backend.run(MixStreams{c.type, x.data(), gates.data(), c.rows, kStreams, c.width, y.data()});

  for (int64_t i = 0; i < count; ++i) {
    Expected mean;
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      const int64_t at = in_stream(c, i, stream);
      add_term(mean, stream_gate(gates[at]) * x[at] / kStreams, kGateError);
    }
    y.expect(i, mean);
  }
}

void mix_streams_backward(const Backend& backend, const Case& c, Trial& trial) {
  const int64_t count = c.rows * c.width;
  const Array& y_grad = trial.array("y_grad", trial.random(count));
  const Array& x = trial.array("x", trial.random(count * kStreams));
  const Array& gates = trial.array("gates", trial.random(count * kStreams, 3));
  Array& x_grad = trial.output("x_grad", count * kStreams);
  Array& gates_grad = trial.output("gates_grad", count * kStreams);
  backend.run(MixStreamsBackward{c.type, y_grad.data(), x.data(), gates.data(), c.rows, kStreams, c.width,
                                 x_grad.data(), gates_grad.data()});

  for (int64_t i = 0; i < count; ++i) {
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      const int64_t at = in_stream(c, i, stream);
      const double by_x = y_grad[i] * stream_gate(gates[at]) / kStreams;
      const double by_gate = by_x * x[at] * stream_gate(-gates[at]);
      x_grad.expect(at, by_x, std::abs(by_x) * kGateError);
      gates_grad.expect(at, by_gate, std::abs(by_gate) * kGateError);
    }
  }
}

void add_to_streams(const Backend& backend, const Case& c, Trial& trial) {
  const int64_t count = c.rows * c.width;
  const Array& x = trial.array("x", trial.random(count * kStreams));
  const Array& update = trial.array("update", trial.random(count));
  const Array& weights = trial.array("weights", trial.random(c.rows * kStreams), Format::kFloat32);
  Array& y = trial.output("y", count * kStreams);
  backend.run(AddToStreams{c.type, x.data(), update.data(), weights.data<float>(), c.rows, kStreams, c.width,
                           y.data()});

  for (int64_t i = 0; i < count; ++i) {
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      const int64_t at = in_stream(c, i, stream);
      const double added = weights[at / c.width] * update[i];
      y.expect(at, x[at] + added, (std::abs(x[at]) + std::abs(added)) * 2 * kRoundoff);
    }
  }
}

void add_to_streams_backward(const Backend& backend, const Case& c, Trial& trial) {
  const int64_t count = c.rows * c.width;
  const Array& y_grad = trial.array("y_grad", trial.random(count * kStreams));
  const Array& update = trial.array("update", trial.random(count));
  const Array& weights = trial.array("weights", trial.random(c.rows * kStreams), Format::kFloat32);
  Array& update_grad = trial.output("update_grad", count);
  Array& weights_grad = trial.output("weights_grad", c.rows * kStreams, Format::kFloat32);
  backend.run(AddToStreamsBackward{c.type, y_grad.data(), update.data(), weights.data<float>(), c.rows,
                                   kStreams, c.width, update_grad.data(), weights_grad.data<float>()});

  std::vector<Expected> dots(c.rows * kStreams);
  for (int64_t i = 0; i < count; ++i) {
    Expected sum;
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      const int64_t at = in_stream(c, i, stream);
      add_term(sum, y_grad[at] * weights[at / c.width], 4 * kRoundoff);
      add_term(dots[at / c.width], y_grad[at] * update[i], sum_error(c.width));
    }
    update_grad.expect(i, sum);
  }
  for (int64_t i = 0; i < c.rows * kStreams; ++i) weights_grad.expect(i, dots[i]);
}

}  // namespace peftrun::kernels::check
