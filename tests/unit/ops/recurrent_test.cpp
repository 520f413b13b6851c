// The recurrent ops on the device, against their token-by-token forms in float32 on the CPU.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <catch2/generators/catch_generators.hpp>

#include "operands.hpp"
#include "ops/autograd.hpp"
#include "ops/recurrent/convolution.hpp"
#include "ops/recurrent/delta_rule.hpp"
#include "ops/recurrent/gated_convolution.hpp"

namespace peftrun {
namespace {

// Sequences of one token, of one less and one more than a chunk, of a whole chunk, and of three chunks.
const std::vector<int32_t> kAcrossChunks{0, 1, 64, 129, 193, 330};

// Values that every compute type holds exactly.
Tensor coarse_values(at::IntArrayRef shape, uint64_t key, const Compute& compute) {
  return keyed_values(shape, key).mul(64).round().div(64).to(compute.options());
}

// Log-decays are between -strength and 0. Where heads are not grouped, each channel has its own.
Tensors delta_operands(int64_t tokens, const DeltaShape& shape, double strength, const Compute& compute) {
  const auto fractions = [&](at::IntArrayRef sizes, uint64_t key) {
    return keyed_values(sizes, key).mul(4).sigmoid().to(compute.device);
  };
  const Tensor decays = shape.group() == 1
                            ? fractions({tokens, shape.key_width()}, 2).unflatten(1, {shape.key_heads, -1})
                            : fractions({tokens, shape.value_heads}, 2);
  return {coarse_values({tokens, shape.qkv_width()}, 1, compute), decays.pow(4) * -strength,
          fractions({tokens, shape.value_heads}, 3)};
}

// `run` gives the output and the inputs' gradients.
void check_results(at::ScalarType dtype, const std::function<Tensors(const Compute&)>& run) {
  const Tensors actual = run(on_device(dtype));
  const Tensors expected = run({.reference = true});
  for (size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(dtype_name(dtype), i);
    CHECK(relative_error(actual[i], expected[i]) < rounding_tolerance(actual[i].scalar_type()));
  }
}

Tensors output_and_grads(Graph graph, const Compute& compute) {
  const Tensor output = graph.output();
  Tensors results = std::move(graph).backward(Tensors{coarse_values(output.sizes(), 9, compute)});
  results.insert(results.begin(), output);
  return results;
}

}  // namespace

TEST_CASE(
    "the causal convolution matches its reference on packed examples, also with a short filter, a bias and "
    "no SiLU") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const int64_t channels = GENERATE(37, 64);
  const int64_t taps = GENERATE(2, 4);
  CAPTURE(channels, taps);
  check_results(dtype, [&](const Compute& compute) {
    const ConvolutionFilter filter{keyed_values({channels, taps}, 2).to(compute.device),
                                   channels == 64 ? keyed_values({channels}, 3).to(compute.device) : Tensor(),
                                   taps == 4};
    const Sequences sequences = Sequences::from_boundaries({0, 1, 3, 70, 150}, compute.device);
    const auto op = [&](const Tensor& x) { return causal_convolution(x, filter, sequences, compute); };
    return output_and_grads(Graph(coarse_values({150, channels}, 1, compute), op), compute);
  });
}

TEST_CASE("the gated convolution matches its reference on packed examples") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  check_results(dtype, [&](const Compute& compute) {
    const ConvolutionFilter filter{keyed_values({37, 7}, 2).to(compute.device),
                                   keyed_values({37}, 3).to(compute.device), /*activates=*/false};
    const Sequences sequences = Sequences::from_boundaries({0, 1, 6, 40}, compute.device);
    const auto op = [&](const Tensor& x) { return gated_convolution(x, filter, sequences, compute); };
    return output_and_grads(Graph(coarse_values({40, 111}, 1, compute), op), compute);
  });
}

TEST_CASE("the gated delta rule matches its reference across chunks, under weak and strong decay") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const DeltaShape shape =
      GENERATE(DeltaShape{2, 6, 7, 10}, DeltaShape{1, 2, 128, 128}, DeltaShape{2, 2, 70, 10});
  const double strength = GENERATE(0.05, 150.0);
  CAPTURE(shape.key_size, strength);
  check_results(dtype, [&](const Compute& compute) {
    const Sequences sequences = Sequences::from_boundaries(kAcrossChunks, compute.device);
    const auto op = [&](const Tensors& x) {
      return Tensors{gated_delta_rule({x[0], x[1], x[2]}, shape, sequences, compute)};
    };
    return output_and_grads(Graph(delta_operands(kAcrossChunks.back(), shape, strength, compute), op),
                            compute);
  });
}

TEST_CASE("the gated delta rule gives the same in parts that hand on their state") {
  const Compute compute = on_device(at::kFloat, /*reference=*/GENERATE(false, true));
  const DeltaShape shape{GENERATE(1, 2), 2, 9, 5};
  const Tensors all = delta_operands(140, shape, 0.05, compute);
  const auto run = [&](int32_t begin, int32_t end, const Tensor& states) {
    return gated_delta_rule(
        {all[0].slice(0, begin, end), all[1].slice(0, begin, end), all[2].slice(0, begin, end)}, shape,
        Sequences::from_boundaries({0, end - begin}, compute.device), compute, states);
  };
  const Tensor states = all[1].new_zeros({1, 2, 9, 5});
  const Tensor in_parts = at::cat({run(0, 70, states), run(70, 71, states), run(71, 140, states)});
  CHECK(relative_error(in_parts, run(0, 140, {})) < rounding_tolerance(at::kFloat));
}

}  // namespace peftrun
