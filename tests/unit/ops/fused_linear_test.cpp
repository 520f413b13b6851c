// Layers with their adapters in the base's matmuls, alone and as experts, against the formula in float64.
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <catch2/generators/catch_generators.hpp>
#include <deque>

#include "adapter/kinds.hpp"
#include "adapter/parameter_block.hpp"
#include "operands.hpp"
#include "ops/autograd.hpp"
#include "ops/dropout.hpp"
#include "ops/experts.hpp"
#include "ops/linear/dense_weights.hpp"

namespace peftrun {
namespace {

struct LayerShape {
  int64_t out;
  int64_t rank;  // 0 for no adapter.
  bool dora = false;
  bool has_bias = false;
  double scale = 0.7;
  const Codec* codec = &codecs::kNf4Nested;
};

// Projections whose weights lie in one buffer and whose parameters lie in another, as a block's do.
class TestBlock {
 public:
  TestBlock(const Compute& compute, float dropout) : compute_(compute), dropout_(dropout) {}

  // Returns the projection's number.
  size_t add(int64_t in, const std::vector<LayerShape>& shapes) {
    std::deque<Layer>& layers = layers_.emplace_back();
    for (const LayerShape& shape : shapes) {
      Layer& layer = layers.emplace_back();
      layer.weight = store(keyed_values({shape.out, in}, ++key_) / 4, shape.codec);
      if (shape.has_bias) layer.bias = store(keyed_values({shape.out, 1}, ++key_), &codecs::kDense);
      layer.key = key_;
      layer.change.alpha = shape.scale * static_cast<double>(shape.rank);
      const auto request = [&](Role role, const Tensor& values, ParameterGroup group) {
        requests_.push_back({LazyTensor::from(values), group, &layer.change.tensors[role]});
      };
      if (shape.rank == 0) continue;
      request(Role::kA, keyed_values({shape.rank, in}, ++key_) / 4, ParameterGroup::kPlain);
      request(Role::kB, keyed_values({shape.out, shape.rank}, ++key_) / 4, ParameterGroup::kBoosted);
      // One magnitude is zero, and must still get its gradient.
      if (shape.dora)
        request(Role::kMagnitude, (keyed_values({shape.out}, ++key_) + 2) * (at::arange(shape.out) != 1),
                ParameterGroup::kBoosted);
    }
    return layers_.size() - 1;
  }

  void finish() {
    parameters_ = ParameterBlock::allocate(requests_, 1, compute_.device);
    gradients_ = parameters_.flat.new_zeros(parameters_.flat.sizes());
    parameters_.bind_gradients(gradients_);
    exact_ = leaf(in_float64(parameters_.flat));
    Tensor bytes = at::cat(bytes_);
    for (size_t i = 0; i < formats_.size(); bytes = bytes.slice(0, formats_[i++].bytes()))
      weights.by_name.emplace(std::to_string(i),
                              PackedWeight(formats_[i], bytes.slice(0, 0, formats_[i].bytes())));
    for (std::deque<Layer>& layers : layers_) {
      std::vector<LinearLayer> attached;
      for (Layer& layer : layers) {
        if (layer.change.has(Role::kA)) {
          layer.term = kinds_in(layer.change).front()->term(layer.change, dropout_, layer.key);
          layer.term->measure_base(weights.weight(layer.weight).dense(compute_).to(at::kFloat),
                                   /*is_new=*/false);
        }
        attached.push_back({layer.weight, layer.bias, layer.term.get()});
      }
      projections.emplace_back(attached);
    }
  }

  void scale_parameters(double factor) {
    parameters_.flat.mul_(factor);
    gradients_.zero_();
    exact_ = leaf(in_float64(parameters_.flat));
    for (std::deque<Layer>& layers : layers_) {
      for (const Layer& layer : layers) {
        if (layer.term) layer.term->parameters_changed();
      }
    }
  }

  Tensor formula(size_t projection, const Tensor& x, const Tensor& keys) const {
    Tensors outputs;
    for (const Layer& layer : layers_[projection]) {
      const auto frozen = [&](const std::string& name) {
        return in_float64(weights.weight(name).dense(compute_));
      };
      const auto trained = [&](Role role) {
        const Tensor& ours = layer.change.at(role);
        return exact_.narrow(0, ours.storage_offset(), ours.numel()).view(ours.sizes());
      };
      const Tensor weight = frozen(layer.weight);
      Tensor adapted = weight;
      if (layer.term) adapted = adapted + lora_scale(layer.change) * trained(Role::kB).mm(trained(Role::kA));
      if (layer.change.has(Role::kMagnitude))
        adapted =
            adapted * (trained(Role::kMagnitude) / adapted.detach().square().sum(1).sqrt()).unsqueeze(1);
      const Tensor mask = Dropout{keys, layer.key, dropout_}.apply(x.new_ones(x.sizes(), at::kFloat));
      const Tensor y = x.mm(weight.t()) + (x * mask).mm((adapted - weight).t());
      outputs.push_back(layer.bias.empty() ? y : y + frozen(layer.bias).t());
    }
    return at::cat(outputs, 1);
  }

  // The outputs, the input's gradient, and each parameter's.
  void compare(const Tensor& x, const std::function<Tensor(const Tensor&)>& ours,
               const std::function<Tensor(const Tensor&)>& exact) const {
    Graph actual(x.to(compute_.device, compute_.dtype), ours);
    Graph expected(in_float64(x.to(compute_.dtype)), exact);
    const double tolerance = rounding_tolerance(compute_.dtype);
    CHECK(relative_error(actual.output(), expected.output()) < tolerance);
    {
      const at::NoGradGuard no_grad;
      CHECK(relative_error(ours(x.to(compute_.device, compute_.dtype)), expected.output()) < tolerance);
    }
    const Tensor y_grad = keyed_values(expected.output().sizes(), 1000).to(compute_.dtype);
    const Tensor x_grad = std::move(actual).backward(y_grad.to(compute_.device));
    const Tensor exact_x_grad = std::move(expected).backward(in_float64(y_grad));
    CHECK(relative_error(x_grad, exact_x_grad) < tolerance);
    for (const auto& [value, offset] : parameters_.parameters) {
      CAPTURE(offset, value.sizes());
      const Tensor gradient = exact_.grad().narrow(0, offset, value.numel()).view(value.sizes());
      CHECK((gradient.any().item<bool>() ? relative_error(value.grad(), gradient) < tolerance
                                         : !value.grad().any().item<bool>()));
    }
  }

  Weights weights;
  std::vector<Projection> projections;

 private:
  struct Layer {
    std::string weight;
    std::string bias;
    uint64_t key = 0;
    Change change;
    std::unique_ptr<LinearTerm> term;
  };

  std::string store(const Tensor& matrix, const Codec* codec) {
    const auto [weight, bytes] = packed(matrix, codec, compute_);
    formats_.push_back(weight.format());
    bytes_.push_back(bytes);
    return std::to_string(formats_.size() - 1);
  }

  Compute compute_;
  float dropout_;
  uint64_t key_ = 0;
  std::deque<std::deque<Layer>> layers_;
  std::vector<WeightFormat> formats_;
  Tensors bytes_;
  std::vector<ParameterBlock::Request> requests_;
  ParameterBlock parameters_;
  Tensor gradients_;
  Tensor exact_;
};

Tensor keys_of(int64_t tokens) { return at::arange(tokens) * 0x123456789abcdef; }

}  // namespace

TEST_CASE("a fused projection matches the formula, also after its parameters change") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const bool dora = GENERATE(false, true);
  const float dropout = GENERATE(0.0F, 0.3F);
  // On a GPU: few rows; ragged; B joined to W; A joined to W; and W read in place.
  const auto [tokens, in, shapes] = GENERATE_COPY(table<int64_t, int64_t, std::vector<LayerShape>>(
      {{7, 64, {{24, 8, dora}, {16, 4, dora}}},
       {70, 37, {{9, 0, false, true}, {21, 3, dora, true}, {5, 2, false, true, 2}, {6, 0, false, true}}},
       {70, 32, {{64, 8, dora}, {16, 0}, {40, 8, dora}}},
       {70, 96, {{24, 8, dora}}},
       {70, 64, {{64, 8, dora, false, 0.7, &codecs::kDense}}}}));
  CAPTURE(dtype_name(dtype), dora, dropout, tokens, in);
  const Compute compute = on_device(dtype);
  TestBlock block(compute, dropout);
  block.add(in, shapes);
  block.finish();
  const Projection& projection = block.projections.front();
  CHECK((Projection::of_experts(std::array{&projection}, block.weights, compute) != nullptr) ==
        (!dora || dtype != at::kHalf));
  DenseWeights kept(/*lasts=*/true);
  if (compute.device.is_cuda() && GENERATE(false, true))
    projection.keep_weights(block.weights, kept, compute);
  const Tensor keys = keys_of(tokens);
  for (const double factor : {1.0, 0.75}) {
    block.scale_parameters(factor);
    block.compare(
        keyed_values({tokens, in}, 999),
        [&](const Tensor& x) {
          return projection.forward(x, keys.to(compute.device), block.weights, compute);
        },
        [&](const Tensor& x) { return block.formula(0, x, keys); });
  }
}

TEST_CASE("experts match the formula, as one call where they are alike and otherwise each alone") {
  constexpr int64_t kExperts = 5;
  constexpr int64_t kTokens = 41;
  constexpr int64_t kHidden = 32;
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16);
  const auto [dora, has_bias, dropout, are_alike] =
      GENERATE(table<bool, bool, float, bool>({{false, false, 0, true},
                                               {false, true, 0.3F, true},
                                               {true, false, 0, true},
                                               {true, false, 0.3F, true},
                                               {true, true, 0, true},
                                               {false, false, 0, false}}));
  CAPTURE(dtype_name(dtype), dora, has_bias, dropout, are_alike);
  const Compute compute = on_device(dtype);
  TestBlock block(compute, dropout);
  for (int64_t expert = 0; expert < kExperts; ++expert) {
    block.add(kHidden, {{8, 4, dora, has_bias}, {16, 4, dora, has_bias}});
    block.add(24, {{kHidden, are_alike || expert != 3 ? 4 : 2, dora, has_bias}});
  }
  block.finish();
  Experts experts{.activate = [](const Tensor& rows) { return rows; }, .weights = block.weights};
  for (int64_t expert = 0; expert < kExperts; ++expert) {
    experts.in.push_back(&block.projections[2 * expert]);
    experts.out.push_back(&block.projections[2 * expert + 1]);
  }
  CHECK((Projection::of_experts(experts.out, block.weights, compute) != nullptr) ==
        (are_alike && !(dora && has_bias)));

  const Tensor logits = keyed_values({kTokens, kExperts}, 998);
  logits.select(1, 2).fill_(-9);  // This one gets no token.
  const Routing routing = route_top_k(logits, {.top_k = 2});
  const Tensor shares = at::zeros({kTokens, kExperts}).scatter(1, routing.choices, routing.weights);
  const Tensor keys = keys_of(kTokens);
  const at::Device device = compute.device;
  block.compare(
      keyed_values({kTokens, kHidden}, 999),
      [&](const Tensor& x) {
        return mix_experts(x, {routing.choices.to(device), routing.weights.to(device)}, experts,
                           keys.to(device), compute);
      },
      [&](const Tensor& x) {
        Tensor sum = x * 0;
        for (int64_t expert = 0; expert < kExperts; ++expert)
          sum = sum + shares.narrow(1, expert, 1) *
                          block.formula(2 * expert + 1, block.formula(2 * expert, x, keys), keys);
        return sum;
      });
}

}  // namespace peftrun
