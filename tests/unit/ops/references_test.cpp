// Each fused op on the device, forward and backward, against its unfused form in float32 on the CPU.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <catch2/generators/catch_generators.hpp>

#include "operands.hpp"
#include "ops/activation.hpp"
#include "ops/autograd.hpp"
#include "ops/experts.hpp"
#include "ops/matmul.hpp"
#include "ops/norm.hpp"
#include "ops/token_list.hpp"

namespace peftrun {
namespace {

using Op = std::function<Tensor(const Tensor& x, const Compute& compute)>;

// Values that every compute type holds exactly, so that both sides start from the same.
Tensor exact_values(at::IntArrayRef shape, uint64_t key, const Compute& compute) {
  return keyed_values(shape, key).mul(64).round().div(64).to(compute.options());
}

void check_against_reference(at::IntArrayRef shape, at::ScalarType dtype, const Op& op) {
  const auto run = [&](const Compute& compute) {
    Graph graph(exact_values(shape, 1, compute), [&](const Tensor& x) { return op(x, compute); });
    const Tensor output = graph.output();
    return Tensors{output, std::move(graph).backward(exact_values(output.sizes(), 2, compute))};
  };
  CAPTURE(dtype_name(dtype));
  const Tensors actual = run(on_device(dtype));
  const Tensors expected = run({.reference = true});
  CHECK(actual[0].device() == test_device());
  CHECK(relative_error(actual[0], expected[0]) < rounding_tolerance(dtype));
  CHECK(relative_error(actual[1], expected[1]) < rounding_tolerance(dtype));
}

}  // namespace

TEST_CASE("a norm matches its unfused reference, with a residual, a bias and a trained weight") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const int64_t width = GENERATE(37, 256);
  const bool has_bias = GENERATE(false, true);
  const bool is_trained = GENERATE(false, true);
  CAPTURE(width, has_bias, is_trained);
  NormLayer layer{.weight = "weight",
                  .bias = has_bias ? "bias" : "",
                  .subtracts_mean = has_bias,
                  .epsilon = 1e-5F,
                  .weight_offset = 1};
  if (is_trained) layer.weight_adapter = [](const Tensor& frozen) { return frozen * 0.5; };
  std::map<bool, Weights> weights;  // The backward pass reads them again.
  check_against_reference({33, 2 * width}, dtype, [&](const Tensor& x, const Compute& compute) {
    Weights& own = weights[compute.reference];
    for (const auto& [name, key] : {std::pair{"weight", 3}, {"bias", 4}})
      own.by_name.emplace(name, packed(exact_values({width, 1}, key, {}), &codecs::kDense, compute).first);
    const Normalized result = norm(x.narrow(1, 0, width), x.narrow(1, width, width), layer, own, compute);
    return at::cat({result.sum, result.normed}, 1);
  });
}

TEST_CASE("a gated activation matches its unfused reference") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const auto activation = GENERATE(Activation::kSilu, Activation::kGelu, Activation::kGeluTanh);
  check_against_reference({19, GENERATE(74, 256)}, dtype, [&](const Tensor& x, const Compute& compute) {
    return activate(x * 4, activation, /*gated=*/true, compute);
  });
}

TEST_CASE("xIELU matches its unfused reference") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  check_against_reference({19, 75}, dtype, [&](const Tensor& x, const Compute& compute) {
    return xielu(x, upload(std::vector{0.8F, 1.3F, 0.5F, -1e-6F}, x.device()), compute);
  });
}

TEST_CASE("clamped SwiGLU matches its unfused reference") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  check_against_reference({19, GENERATE(74, 600)}, dtype, [&](const Tensor& x, const Compute& compute) {
    return clamped_swiglu(x * 4, {.alpha = 1.702F, .limit = 1.3F}, compute);
  });
}

TEST_CASE("attention with sinks, and with heads of 512, matches its unfused reference") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16);
  const auto [head_size, window] = GENERATE(table<int64_t, int64_t>({{20, 0}, {64, 0}, {64, 17}, {512, 0}}));
  check_against_reference(
      {150, 8 * head_size}, dtype,
      [&, size = head_size, seen = window](const Tensor& x, const Compute& compute) {
        const AttentionRule rule{
            .scale = 0.1, .window = seen, .sinks = keyed_values({4}, 5).mul_(5).to(compute.device)};
        return attention(x.clone(), {4, 2, size}, rule,
                         Sequences::from_boundaries({0, 1, 130, 150}, compute.device), {}, compute);
      });
}

TEST_CASE("attention matches its unfused reference on packed examples, with partial rotary positions") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const AttentionShape shape{4, 2, GENERATE(20, 64)};
  const auto rule = GENERATE(AttentionRule{.scale = 0.3}, AttentionRule{.scale = 0.3, .window = 17},
                             AttentionRule{.scale = 0.3, .cap = 2});
  CAPTURE(shape.head_size, rule.window, rule.cap);
  check_against_reference({150, 8 * shape.head_size}, dtype, [&](const Tensor& x, const Compute& compute) {
    const RotaryTable rotary = RotaryTable::at_positions(at::arange(150, compute.options(at::kLong)),
                                                         keyed_values({8}, 3).to(compute.device), 1);
    return attention(x.clone(), shape, rule, Sequences::from_boundaries({0, 1, 130, 150}, compute.device),
                     rotary, compute);
  });
}

TEST_CASE("normalized routing weights give no gradient to an expert that is not chosen") {
  Tensor choices;
  Graph graph(keyed_values({40, 7}, 1) * 3, [&](const Tensor& logits) {
    const Routing routing = route_top_k(logits, {.top_k = 2});
    choices = routing.choices;
    return routing.weights;
  });
  const Tensor gradient = std::move(graph).backward(keyed_values({40, 2}, 2));
  CHECK(gradient.gather(1, choices).all().item<bool>());
  CHECK_FALSE(gradient.scatter(1, choices, 0).any().item<bool>());
}

TEST_CASE(
    "experts with GEMMs of their own match the reference, with the routers' loss and an expert that gets no "
    "token") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  constexpr int64_t kExperts = 5;
  const bool normalizes = GENERATE(false, true);
  const bool are_wide = GENERATE(false, true);
  std::map<bool, std::vector<Projection>> projections;
  std::map<bool, Weights> weights;
  std::map<bool, RouterBalance> balances;  // The backward pass reads them.
  std::map<bool, Tensor> losses;
  check_against_reference({41, 24}, dtype, [&](const Tensor& x, const Compute& compute) {
    // The offsets break ties, which devices may settle differently.
    const Tensor offsets = upload(std::vector{0.001F, 0.002F, -9.0F, 0.003F, 0.004F}, compute.device);
    const Tensor logits = x.narrow(1, 0, kExperts).to(at::kFloat) + offsets;
    Compute unfused = compute;
    unfused.fused = false;
    Experts experts{.activate = [](const Tensor& rows) { return rows; },
                    .are_wide = are_wide || compute.reference,
                    .weights = weights[compute.reference]};
    std::vector<Projection>& own = projections[compute.reference] = std::vector<Projection>(2 * kExperts);
    for (int64_t i = 0; i < 2 * kExperts; ++i) {
      const std::string name = std::to_string(i);
      (i < kExperts ? experts.in : experts.out).push_back(&(own[i] = Projection({{name}})));
      if (i % kExperts == 2) continue;  // So reading its weight would throw.
      const Tensor matrix = exact_values({i < kExperts ? 19 : 24, i < kExperts ? 24 : 19}, 3 + i, {});
      weights[compute.reference].by_name.emplace(name, packed(matrix, &codecs::kDense, compute).first);
    }
    const Sequences sequences = Sequences::from_boundaries({0, 9, 41}, compute.device);
    RouterBalance& balance = balances.try_emplace(compute.reference, sequences, kExperts).first->second;
    const Tensor y = mix_experts(x, route_top_k(logits, {.top_k = 2, .normalizes = normalizes}, {}, &balance),
                                 experts, {}, unfused);
    losses[compute.reference] = balance.finish(3);
    return y;
  });
  CHECK(relative_error(losses[false], losses[true]) < rounding_tolerance(at::kFloat));
}

TEST_CASE("a matmul of transposed and strided factors matches float64, also when added to float32") {
  const Compute compute = on_device(GENERATE(at::kFloat, at::kBFloat16, at::kHalf));
  CAPTURE(dtype_name(compute.dtype));
  const Tensor left = exact_values({67, 45}, 1, compute).narrow(1, 3, 33).t();
  const Tensor right = exact_values({67, 21}, 2, compute);
  const Tensor expected = in_float64(left).mm(in_float64(right));
  CHECK(relative_error(gemm(left, right), expected) < rounding_tolerance(compute.dtype));
  for (const at::ScalarType dtype : {compute.dtype, at::kFloat}) {
    const Tensor total = left.new_ones({33, 21}, compute.options(dtype));
    add_gemm(total, left, right, 0.5);
    CHECK(relative_error(total, 1 + 0.5 * expected) < rounding_tolerance(compute.dtype));
  }
}

TEST_CASE("a matmul of parts of wider matrices takes nothing from the columns beside them") {
  const Compute compute = on_device(GENERATE(at::kFloat, at::kBFloat16, at::kHalf));
  const int64_t depth = GENERATE(17, 64, 176);
  CAPTURE(dtype_name(compute.dtype), depth);
  const auto among_nans = [&](int64_t rows, int64_t columns, uint64_t key) {
    const Tensor values = exact_values({rows, columns}, key, compute);
    return values.new_full({rows, columns + 48}, NAN).narrow(1, 8, columns).copy_(values);
  };
  const Tensor left = among_nans(141, depth, 1);
  const Tensor right = among_nans(depth, 48, 2);
  const Tensor expected = in_float64(left).mm(in_float64(right));
  CHECK(relative_error(gemm(left, right), expected) < rounding_tolerance(compute.dtype));
  const Tensor total = left.new_ones({141, 48});
  add_gemm(total, left, right);
  CHECK(relative_error(total, 1 + expected) < rounding_tolerance(compute.dtype));
}

TEST_CASE("an embedding's rows are gathered slice by slice") {
  const Tensor embedding = exact_values({150, 12}, 1, on_device());
  const TokenList tokens({149, 0, 64, 63, 64}, test_device());
  const Tensor rows = embedding.new_zeros({5, 12});
  for (int64_t first = 0; first < 150; first += 64)
    tokens.copy_rows(embedding.slice(0, first, first + 64), first, rows);
  CHECK(rows.cpu().equal(embedding.cpu().index_select(0, tokens.ids().cpu())));
}

}  // namespace peftrun
