#include "engine/init/pissa.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "core/console/meter.hpp"
#include "engine/init/shared_work.hpp"
#include "engine/init/truncated_svd.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

// Layers that share an A, as fused experts' gate and up do, count as one matrix.
std::vector<Modules> targets_by_a(const AdapterSpec& spec, const Block& block) {
  std::vector<Modules> matrices;
  for (const Modules& group : targets_by_input(spec, block)) {
    for (const Module& module : group) {
      if (spec.changes.at(module.path).a_owner.empty()) matrices.emplace_back();
      matrices.back().push_back(module);
    }
  }
  return matrices;
}

Tensor running_weight(const Modules& modules, const Adapter& adapter, const WeightSource& weights,
                      at::Device device) {
  Tensors parts;
  for (const Module& module : modules)
    parts.push_back(
        adapter.frozen_update(module).apply(weights.weight(module.weight()).dense({.device = device})));
  return parts.size() == 1 ? parts.front() : at::cat(parts);
}

// Where W has fewer than `rank` singular vectors, as a router may, the others keep the default values.
void set_factors(const Modules& modules, const Tensor& weight, const Adapter& adapter, int64_t rank) {
  const TruncatedSvd svd =
      truncated_svd(weight, rank, fmt::format("the weights of {}", modules.front().path));
  const double scale = lora_scale(adapter.change(modules.front()));
  const Tensor& a = adapter.change(modules.front()).at(Role::kA);
  if (svd.count() > 0) {
    a.slice(0, 0, svd.count()).copy_(svd.vectors * (svd.values / scale).sqrt().unsqueeze(1));
    Tensor rows = gemm(weight, svd.vectors.t()).div_((svd.values * scale).sqrt());  // W V is U S.
    for (const Module& module : modules) {
      const Tensor& b = adapter.change(module).at(Role::kB);
      b.slice(1, 0, svd.count()).copy_(rows.slice(0, 0, module.out));
      b.slice(1, rank).copy_(-b.slice(1, 0, rank));
      rows = rows.slice(0, module.out);
    }
  }
  a.slice(0, rank).copy_(a.slice(0, 0, rank));
}

}  // namespace

void initialize_pissa(const Adapter& adapter, const AdapterSpec& spec, const PassContext& base,
                      Collectives& everyone) {
  const ModelSpec& model = base.model.spec;
  Meter meter;
  base.window.visit_blocks([&](int layer, const WeightSource& weights) {
    meter.update([&] { return Reading{"PiSSA", real(layer) / real(model.layers)}; });
    std::vector<Modules> matrices = targets_by_a(spec, model.block(layer));
    std::erase_if(matrices, [&](const Modules& modules) { return !weights.holds(modules.front().weight()); });
    const std::vector<bool> is_mine = assign_svds(matrices, everyone);
    Tensors factors;
    for (size_t i = 0; i < matrices.size(); ++i) {
      const Modules& modules = matrices[i];
      const Tensor& a = factors.emplace_back(adapter.change(modules.front()).at(Role::kA));
      if (is_mine[i]) {
        set_factors(modules, running_weight(modules, adapter, weights, base.compute.device), adapter,
                    spec.init_rank);
      } else {
        a.zero_();  // B is already.
      }
      for (const Module& module : modules) factors.push_back(adapter.change(module).at(Role::kB));
    }
    all_reduce_together(factors, everyone);
  });
}

}  // namespace peftrun
