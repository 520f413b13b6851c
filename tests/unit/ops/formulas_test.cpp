// Ops against their formulas, in float64 or worked out by hand.
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>

#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <map>

#include "adapter/lora.hpp"
#include "operands.hpp"
#include "ops/activation.hpp"
#include "ops/attention/attention_kernels.hpp"
#include "ops/attention/tiled_attention.hpp"
#include "ops/autograd.hpp"
#include "ops/dropout.hpp"
#include "ops/linear/linear.hpp"
#include "ops/sliced_head.hpp"

namespace peftrun {
namespace {

Tensor input_gradient(Graph& graph, const Tensor& output_grad) {
  return std::move(graph).backward(output_grad);
}

}  // namespace

TEST_CASE("the comparison fails on NaN and on another shape") {
  const Tensor values = keyed_values({3, 4}, 1);
  CHECK(relative_error(values, values) == 0);
  CHECK(relative_error(values * 1.01, values) > 0.009);
  CHECK(std::isinf(relative_error(values.clone().index_fill_(1, at::arange(1), NAN), values)));
  CHECK(std::isinf(relative_error(values.view({4, 3}), values)));
  CHECK(std::isinf(relative_error({}, values)));
}

TEST_CASE("quantization gives the same bytes and weights by kernel and by plain ops, over several slabs") {
  const auto codec = GENERATE(&codecs::kNf4, &codecs::kNf4Nested, &codecs::kFp4Nested, &codecs::kInt8);
  const Tensor matrix = keyed_values({2200, 1001}, 2).pow(3);
  matrix.narrow(0, 5, 1).zero_();
  const auto [weight, bytes] = packed(matrix, codec, on_device());
  const Compute reference{.reference = true};
  const auto [expected, expected_bytes] = packed(matrix, codec, reference);
  CHECK(bytes.cpu().equal(expected_bytes));
  CHECK(weight.dense(on_device()).cpu().equal(expected.dense(reference)));
  // Half the widest gap between levels.
  const std::map<std::string_view, double> gaps{{"nf4", 0.16}, {"fp4", 0.17}, {"int8", 0.0045}};
  CHECK(relative_error(weight.dense(on_device()), matrix) < gaps.at(codec->name));
}

TEST_CASE("a linear with adapters and dropout matches the formula in float64") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const bool reference = GENERATE(false, true);
  const bool dora = GENERATE(false, true);
  const float probability = GENERATE(0.0F, 0.3F);
  CAPTURE(dtype_name(dtype), reference, dora, probability);
  const Compute compute = on_device(dtype, reference);
  const at::Device device = compute.device;
  constexpr double kScale = 0.7;

  Weights weights;
  weights.by_name.emplace("plain", packed(keyed_values({9, 37}, 1), &codecs::kDense, compute).first);
  weights.by_name.emplace("adapted", packed(keyed_values({21, 37}, 2), &codecs::kNf4Nested, compute).first);
  weights.by_name.emplace("bias", packed(keyed_values({21, 1}, 3), &codecs::kDense, compute).first);
  const auto exact = [&](const char* name) { return in_float64(weights.weight(name).dense(compute)); };
  Change ours{{{Role::kA, leaf(keyed_values({3, 37}, 4).to(device))},
               {Role::kB, leaf(keyed_values({21, 3}, 5).to(device))}},
              3 * kScale};
  if (dora) ours.tensors[Role::kMagnitude] = leaf(keyed_values({21}, 6).to(device) + 4);
  const auto lora = kinds_in(ours).front()->term(ours, probability, 99);
  lora->measure_base(exact("adapted").to(device, at::kFloat), /*is_new=*/false);
  const std::vector<LinearLayer> layers{{"plain"}, {"adapted", "bias", lora.get()}};
  const Tensor x = keyed_values({70, 37}, 7).to(dtype);
  const Tensor y_grad = keyed_values({70, 30}, 8).to(dtype);
  const Tensor keys = at::arange(70) * 0x123456789abcdef;
  Graph actual(x.to(device),
               [&](const Tensor& input) { return linear(input, layers, keys.to(device), weights, compute); });

  const Tensor a = leaf(in_float64(ours.at(Role::kA)));
  const Tensor b = leaf(in_float64(ours.at(Role::kB)));
  const Tensor magnitude = dora ? leaf(in_float64(ours.at(Role::kMagnitude))) : Tensor();
  const Tensor mask = Dropout{keys, 99, probability}.apply(x.new_ones(x.sizes(), at::kFloat));
  Graph expected(x.to(at::kDouble), [&](const Tensor& input) {
    Tensor adapted = exact("adapted") + kScale * b.mm(a);
    if (dora) adapted = adapted * (magnitude / adapted.detach().square().sum(1).sqrt()).unsqueeze(1);
    const Tensor y = input.mm(exact("adapted").t()) + (input * mask).mm((adapted - exact("adapted")).t());
    return at::cat({input.mm(exact("plain").t()), y + exact("bias").t()}, 1);
  });

  const double tolerance = rounding_tolerance(dtype);
  CHECK(relative_error(actual.output(), expected.output()) < tolerance);
  CHECK(relative_error(input_gradient(actual, y_grad.to(device)),
                       input_gradient(expected, y_grad.to(at::kDouble))) < tolerance);
  CHECK(relative_error(ours.at(Role::kA).grad(), a.grad()) < tolerance);
  CHECK(relative_error(ours.at(Role::kB).grad(), b.grad()) < tolerance);
  if (dora) CHECK(relative_error(ours.at(Role::kMagnitude).grad(), magnitude.grad()) < tolerance);
}

TEST_CASE("an int8 layer's input gradient is the output's times the dequantized weight, for any rows") {
  const int64_t rows = GENERATE(1, 8, 33);
  Weights weights;
  const Compute compute = on_device();
  weights.by_name.emplace("w", packed(keyed_values({rows, 37}, 1), &codecs::kInt8, compute).first);
  const std::vector<LinearLayer> layers{{"w"}};
  Graph graph(keyed_values({5, 37}, 2).to(compute.device),
              [&](const Tensor& x) { return linear(x, layers, {}, weights, compute); });
  const Tensor y_grad = keyed_values({5, rows}, 3);
  const Tensor exact = in_float64(weights.weight("w").dense(on_device(at::kFloat, /*reference=*/true)));
  CHECK(relative_error(exact, keyed_values({rows, 37}, 1)) < 0.0045);
  CHECK(relative_error(input_gradient(graph, y_grad.to(compute.device)), y_grad.to(at::kDouble).mm(exact)) <
        1e-6);
}

TEST_CASE("each activation is LibTorch's own, and no other") {
  const Tensor x = at::arange(-600, 600).to(at::kFloat).view({12, 100}) / 100;
  const std::map<Activation, std::function<Tensor(const Tensor&)>> functions{
      {Activation::kSilu, [](const Tensor& input) { return input * input.sigmoid(); }},
      {Activation::kGelu, [](const Tensor& input) { return at::gelu(input); }},
      {Activation::kGeluTanh, [](const Tensor& input) { return at::gelu(input, "tanh"); }}};
  const Compute compute = on_device(at::kFloat, /*reference=*/GENERATE(false, true));
  for (const Activation ours : {Activation::kSilu, Activation::kGelu, Activation::kGeluTanh}) {
    for (const auto& [theirs, function] : functions) {
      Graph actual(x.to(compute.device),
                   [&](const Tensor& input) { return activate(input, ours, /*gated=*/false, compute); });
      Graph expected(x.to(at::kDouble), function);
      CHECK((relative_error(actual.output(), expected.output()) < 2e-6) == (ours == theirs));
      const Tensor ones = x.new_ones(x.sizes());
      CHECK((relative_error(input_gradient(actual, ones.to(compute.device)), input_gradient(expected, ones)) <
             2e-6) == (ours == theirs));
    }
  }
}

TEST_CASE("DoRA stays finite where the update cancels a row, or the row is zero") {
  const Tensor weight = at::cat({keyed_values({1, 16}, 1), at::empty({1, 16}).zero_()});
  const Tensor b = upload(std::vector<float>{-1, 0}, at::kCPU).view({2, 1});
  const auto lora = kind_of(AdapterType::kDora)
                        .term({{{Role::kA, leaf(weight.narrow(0, 0, 1))},
                                {Role::kB, leaf(b)},
                                {Role::kMagnitude, leaf(b.flatten())}},
                               1},
                              0, 0);
  lora->measure_base(weight, /*is_new=*/true);
  const Tensor x = keyed_values({4, 16}, 2);
  const Tensor y = x.mm(weight.t());
  const at::NoGradGuard no_grad;
  lora->forward({x, weight}, y);
  CHECK(y.isfinite().all().item<bool>());
}

TEST_CASE("changes give the merged weights that are worked out by hand") {
  const auto matrix = [](int64_t rows, const std::vector<float>& values) {
    return upload(values, at::kCPU).view({rows, -1});
  };
  const auto vector = [](const std::vector<float>& values) { return upload(values, at::kCPU); };
  const auto merged = [](const Change& change, const Tensor& weight) {
    return row_update(change, weight, 0).apply(weight);
  };

  const Change lora{{{Role::kA, matrix(1, {1, 2})}, {Role::kB, matrix(2, {3, 4})}}, /*alpha=*/2};
  CHECK(merged(lora, matrix(2, {1, 0, 0, 1})).equal(matrix(2, {7, 12, 8, 17})));
  const Change dora{
      {{Role::kA, matrix(1, {1, 2})}, {Role::kB, matrix(2, {0, 0})}, {Role::kMagnitude, vector({10, 1})}}, 2};
  CHECK(merged(dora, matrix(2, {3, 4, 0, 2})).equal(matrix(2, {6, 8, 0, 1})));
  const Change ssf{{{Role::kScale, vector({2, 0.5})}, {Role::kShift, vector({0.1F, -1})}}};
  CHECK(merged(ssf, matrix(2, {1, 2, 3, 4})).equal(matrix(2, {2, 4, 1.5, 2})));
  CHECK(changed_bias(ssf, {}).equal(vector({0.1F, -1})));
  CHECK(changed_bias(ssf, vector({1, 4})).equal(vector({2.1F, 1})));
}

TEST_CASE("the sliced head matches a whole softmax, also where the label is nearly certain") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const Compute compute = on_device(dtype, /*reference=*/GENERATE(false, true));
  const std::vector<int64_t> ids{0, 63, 64, 149, 64};
  const TokenList label_list(ids, compute.device);
  const Tensor labels = upload(ids, at::kCPU);
  const Tensor lm_head = keyed_values({150, 48}, 1).to(dtype);
  const bool certain = GENERATE(false, true);
  const Tensor hidden =
      (certain ? lm_head.index_select(0, labels) * 0.9 : keyed_values({5, 48}, 2) * 0.3).to(dtype);
  CAPTURE(dtype_name(dtype), compute.reference, certain);

  const float cap = GENERATE(0.0F, 24.0F);
  SlicedHead head(hidden.to(compute.device), label_list, cap, /*with_gradient=*/true, compute);
  for (int64_t first = 0; first < 150; first += 64) {
    head.add_slice(lm_head.slice(0, first, first + 64).to(compute.device), first);
  }
  Graph expected(hidden.to(at::kDouble), [&](const Tensor& x) {
    const Tensor logits = x.mm(lm_head.to(at::kDouble).t());
    return (cap > 0 ? (logits / cap).tanh() * cap : logits)
        .log_softmax(1)
        .gather(1, labels.unsqueeze(1))
        .flatten();
  });
  const Tensor log_probabilities = expected.output();
  if (certain && cap == 0) REQUIRE(log_probabilities.min().item<double>() > -0.01);
  CHECK(relative_error(head.log_probabilities().exp(), log_probabilities.exp()) < rounding_tolerance(dtype));
  CHECK(relative_error(head.gradient(), input_gradient(expected, log_probabilities.new_ones({5}))) <
        2 * rounding_tolerance(dtype));
}

TEST_CASE("the tiled attention of GPUs matches the CPU's kernel, over several tiles") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16);
  const auto rule =
      GENERATE(AttentionRule{.scale = 0.3, .cap = 2}, AttentionRule{.scale = 0.3, .window = 45});
  const auto results = [&](const auto& attend_with, const Compute& compute) {
    const auto values = [&](int64_t heads, uint64_t key) {
      return keyed_values({603, heads, 10}, key).to(compute.options());
    };
    const Qkv inputs{values(4, 1), values(2, 2), values(2, 3)};
    const Sequences sequences = Sequences::from_boundaries({0, 3, 603}, compute.device);
    const Attended attended = attend_with(inputs, sequences, rule);
    const Qkv grads{inputs.q * NAN, inputs.k * NAN, inputs.v * NAN};
    attended.backward(values(4, 4), grads);
    return Tensors{attended.output, grads.q, grads.k, grads.v};
  };
  const Tensors tiled = results(attend_in_tiles, on_device(dtype));
  const Tensors expected = results(attend, {.dtype = dtype});
  for (size_t i = 0; i < tiled.size(); ++i)
    CHECK(relative_error(tiled[i], expected[i]) < rounding_tolerance(dtype));
}

}  // namespace peftrun
