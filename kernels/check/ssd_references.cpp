#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/api/ssd.hpp"
#include "kernels/check/recurrences.hpp"

namespace peftrun::kernels::check {
namespace {

// Mamba-2's scan, token by token. A case's rows are tokens, and its width is the size of a state.
struct Scan {
  SsdShape shape;
  Packing packing;
  const Array& xbc;
  const Array& step;
  const Array& rate;
  const Array& skip;
  SsdInputs inputs;
  Values chunk_states;  // Unused places are NaN, as an output starts.

  Scan(const Case& c, Trial& trial)
      : shape(shape_of(c)),
        packing(c),
        xbc(trial.array("xbc", trial.random(c.rows * shape.xbc_width()))),
        step(trial.array("step", draw_steps(c, trial), Format::kFloat32)),
        rate(trial.array("rate", draw_rates(c, trial), Format::kFloat32)),
        skip(trial.array("skip", trial.random(shape.heads), Format::kFloat32)),
        inputs{c.type,
               xbc.data(),
               step.data<float>(),
               rate.data<float>(),
               skip.data<float>(),
               packing.upload(trial),
               packing.sequences(),
               c.rows,
               shape},
        chunk_states(c.rows / kSsdChunk * shape.heads * shape.head_state(),
                     std::numeric_limits<double>::quiet_NaN()) {}

  // Where a head's token has its parts.
  struct Token {
    int64_t step, output, x, b, c;
  };
  Token at(int64_t token, int64_t head) const {
    const int64_t index = token * shape.heads + head;
    const int64_t row = token * shape.xbc_width();
    const int64_t b = row + shape.x_width() + head / (shape.heads / shape.groups) * shape.state_size;
    return {index, index * shape.head_size, row + head * shape.head_size, b, b + shape.b_width()};
  }

  // Calls body(the element's index, its row, its column) for a state's elements.
  template <class Body>
  void for_each_element(const Body& body) const {
    for (int64_t row = 0; row < shape.state_size; ++row) {
      for (int64_t column = 0; column < shape.head_size; ++column)
        body(row * shape.head_size + column, row, column);
    }
  }

  // The first state, and then that after each token. Notes those between chunks.
  std::vector<Values> states_of(int64_t sequence, int64_t head, const Values& first) {
    const int64_t begin = packing.boundaries[sequence];
    std::vector<Values> states{first};
    for (int64_t token = begin; token < packing.boundaries[sequence + 1]; ++token) {
      Values state = states.back();
      if (token > begin && (token - begin) % kSsdChunk == 0)
        std::ranges::copy(state, chunk_states.begin() + inputs.state_after(token - kSsdChunk, head));
      const Token t = at(token, head);
      const double decay = std::exp(step[t.step] * rate[head]);
      for_each_element([&](int64_t i, int64_t row, int64_t column) {
        state[i] = decay * state[i] + step[t.step] * xbc[t.b + row] * xbc[t.x + column];
      });
      states.push_back(state);
    }
    return states;
  }

 private:
  // A group of five heads is two batches. Large heads come alone, which keeps the check quick on the
  // emulator.
  static SsdShape shape_of(const Case& c) {
    if (c.width >= kSsdChunk) return c.has("grouped") ? SsdShape{1, 1, 67, 5} : SsdShape{1, 1, 9, c.width};
    if (!c.has("grouped")) return {1, 1, c.width, c.width};
    return c.rows < kSsdChunk ? SsdShape{10, 2, 3, c.width} : SsdShape{2, 1, c.width + 3, c.width};
  }

  // Some are zero.
  Values draw_steps(const Case& c, Trial& trial) const {
    Values values(c.rows * shape.heads);
    for (double& value : values)
      value = c.has("strong decay") ? std::pow(trial.uniform(), 16) : std::max(trial.uniform() - 0.05, 0.0);
    return values;
  }

  // A strong decay is now and then beyond float32's range.
  Values draw_rates(const Case& c, Trial& trial) const {
    Values values(shape.heads);
    for (int64_t head = 0; head < shape.heads; ++head)
      values[head] = (c.has("strong decay") && head % 2 == 0 ? -200 : -0.03) * (0.5 + trial.uniform());
    return values;
  }
};

// Of one head of one sequence.
void add_scan_grads(Scan& scan, const Array& output_grad, int64_t sequence, int64_t head, Values& xbc_grads,
                    Values& step_grads) {
  const int64_t begin = scan.packing.boundaries[sequence];
  Values grad(scan.shape.head_state());
  const std::vector<Values> states = scan.states_of(sequence, head, grad);
  for (int64_t token = scan.packing.boundaries[sequence + 1] - 1; token >= begin; --token) {
    const Scan::Token t = scan.at(token, head);
    const double step = scan.step[t.step];
    const double decay = std::exp(step * scan.rate[head]);
    for (int64_t column = 0; column < scan.shape.head_size; ++column)
      xbc_grads[t.x + column] = scan.skip[head] * output_grad[t.output + column];
    scan.for_each_element([&](int64_t i, int64_t row, int64_t column) {
      xbc_grads[t.c + row] += states[token - begin + 1][i] * output_grad[t.output + column];
      grad[i] += scan.xbc[t.c + row] * output_grad[t.output + column];
      xbc_grads[t.b + row] += grad[i] * step * scan.xbc[t.x + column];
      xbc_grads[t.x + column] += grad[i] * step * scan.xbc[t.b + row];
      step_grads[t.step] += grad[i] * (scan.xbc[t.b + row] * scan.xbc[t.x + column] +
                                       scan.rate[head] * decay * states[token - begin][i]);
      grad[i] *= decay;
    });
  }
}

}  // namespace

void ssd_scan(const Backend& backend, const Case& c, Trial& trial) {
  Scan scan(c, trial);
  const SsdShape& shape = scan.shape;
  const bool resumes = c.has("states");
  Values outputs(c.rows * shape.x_width());
  Values last(scan.packing.sequences() * shape.heads * shape.head_state());
  Array& output = trial.output("output", std::ssize(outputs));
  Array& chunk_states = trial.output("chunk_states", std::ssize(scan.chunk_states), Format::kFloat32);
  Array& kept = trial.array("states", trial.random(std::ssize(last)), Format::kFloat32);
  backend.run(SsdScan{scan.inputs, output.data(), chunk_states.data<float>(),
                      resumes ? kept.data<float>() : nullptr});

  for (int64_t item = 0; item < scan.packing.sequences() * shape.heads; ++item) {
    const int64_t sequence = item / shape.heads;
    const int64_t head = item % shape.heads;
    Values first(shape.head_state());
    for (int64_t i = 0; i < shape.head_state() && resumes; ++i)
      first[i] = kept[item * shape.head_state() + i];
    const std::vector<Values> states = scan.states_of(sequence, head, first);
    for (int64_t index = 1; index < std::ssize(states); ++index) {
      const Scan::Token t = scan.at(scan.packing.boundaries[sequence] + index - 1, head);
      for (int64_t column = 0; column < shape.head_size; ++column)
        outputs[t.output + column] = scan.skip[head] * scan.xbc[t.x + column];
      scan.for_each_element([&](int64_t i, int64_t row, int64_t column) {
        outputs[t.output + column] += scan.xbc[t.c + row] * states[index][i];
      });
    }
    std::ranges::copy(states.back(), last.begin() + item * shape.head_state());
  }
  expect_all(output, outputs);
  expect_all(chunk_states, scan.chunk_states);
  if (resumes) expect_all(kept, last);
}

void ssd_scan_backward(const Backend& backend, const Case& c, Trial& trial) {
  Scan scan(c, trial);
  const SsdShape& shape = scan.shape;
  const Array& output_grad = trial.array("output_grad", trial.random(c.rows * shape.x_width()));
  Values xbc_grads(c.rows * shape.xbc_width());
  Values step_grads(c.rows * shape.heads);
  for (int64_t item = 0; item < scan.packing.sequences() * shape.heads; ++item)
    add_scan_grads(scan, output_grad, item / shape.heads, item % shape.heads, xbc_grads, step_grads);

  const Array& chunk_states = trial.array("chunk_states", scan.chunk_states, Format::kFloat32);
  Array& xbc_grad = trial.output("xbc_grad", std::ssize(xbc_grads));
  Array& step_grad = trial.output("step_grad", std::ssize(step_grads), Format::kFloat32);
  backend.run(SsdScanBackward{scan.inputs, output_grad.data(), chunk_states.data<float>(), xbc_grad.data(),
                              step_grad.data<float>(),
                              scratch_of(c.rows * shape.backward_scratch(/*on_cpu=*/false), trial)});
  expect_all(xbc_grad, xbc_grads);
  expect_all(step_grad, step_grads);
}

}  // namespace peftrun::kernels::check
