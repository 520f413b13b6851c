#include "export/lora_tensors.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/linalg_svd.h>

#include <algorithm>

#include "export/tensor_map.hpp"

namespace peftrun::gguf {
namespace {

// Empty for A and B.
std::string_view beyond_lora(Role role) {
  switch (role) {
    case Role::kA:
    case Role::kB:
      return {};
    case Role::kMagnitude:
      return "DoRA's magnitudes";
    case Role::kScale:
    case Role::kShift:
      return "SSF's scales and shifts";
    case Role::kBias:
    case Role::kBBias:
      return "a trained bias";
    case Role::kRows:
      return "trained or added tokens";
    case Role::kBase:
    case Role::kSaved:
      break;
  }
  return "a whole weight";
}

void check_is_plain_lora(const AdapterSpec& adapter, const std::string& place) {
  for (const auto& [path, change] : adapter.changes) {
    for (const auto& [role, tensor] : change.tensors) {
      if (!beyond_lora(role).empty())
        refuse_as_lora(place, fmt::format("it has {} in {}", beyond_lora(role), path));
    }
  }
}

bool can_take_lora(const Destination& to, const Architecture& architecture) {
  // llama.cpp would load these, and never apply them.
  if (to.name == "per_layer_model_proj" || to.name.find(".ffn_latent_") != std::string::npos) return false;
  if (architecture.name == "deepseek2" && to.modules.front().part == Module::Part::kMixer)
    return to.name.ends_with("attn_output");  // Likewise for the mixer's other layers.
  return !architecture.has(kNoLoraOnOutputs) ||
         !(to.name.ends_with("attn_output") || to.name.ends_with("ffn_down") ||
           to.name.ends_with("ffn_down_shexp"));
}

struct Factors {
  Tensor a;  // [rank, in]
  Tensor b;  // [out, rank]
};

// PiSSA's BA - B0 A0 is a small difference of large terms, whose rounding errors would swamp it. Its SVD
// gives the same product from terms that do not cancel.
Factors without_cancellation(const Factors& factors) {
  constexpr double kHarmless = 4;
  const Tensor a = factors.a.to(at::kDouble);
  const Tensor b = factors.b.to(at::kDouble);
  const Tensor overlaps =
      a.mm(a.t()) * b.t().mm(b);  // They add up to |BA|², and on the diagonal to the terms'.
  if (overlaps.trace().item<double>() <= kHarmless * overlaps.sum().item<double>()) return factors;
  const auto [left, left_rest] = at::linalg_qr(b);
  const auto [right, right_rest] = at::linalg_qr(a.t());
  const auto [u, values, vh] = at::linalg_svd(left_rest.mm(right_rest.t()), /*full_matrices=*/false);
  const Factors balanced{factors.a.new_zeros(a.sizes()), factors.b.new_zeros(b.sizes())};
  balanced.a.narrow(0, 0, values.numel()).copy_(vh.mm(right.t()) * values.sqrt().unsqueeze(1));
  balanced.b.narrow(1, 0, values.numel()).copy_(left.mm(u) * values.sqrt());
  return balanced;
}

// A module's own alpha, and rsLoRA's scale, go into its B.
Factors factors_of(const LazyChange& change, double alpha) {
  const int64_t rank = change.at(Role::kA).rows();
  const double factor = lora_scale(change.alpha, change.rslora, rank) / lora_scale(alpha, false, rank);
  return without_cancellation(
      {change.at(Role::kA).read().to(at::kFloat), change.at(Role::kB).read().to(at::kFloat).mul(factor)});
}

// `changes` are those of the destination's modules.
void add_lora_pair(const Destination& to, const std::vector<LazyChange>& changes, double alpha,
                   std::vector<FileTensor>& tensors) {
  const Module& module = to.modules.front();
  const int64_t rank = changes.front().at(Role::kA).rows();
  // llama.cpp looks up a token's row in the embedding's A.
  const bool is_embedding = module.kind == Module::Kind::kEmbedding;
  const std::vector<int64_t> a_shape =
      is_embedding ? std::vector{module.in, rank} : std::vector{rank, module.in};
  const int64_t outputs = to.rows.defined() ? to.rows.numel() : module.out;
  FileTensor a{{to.name + ".weight.lora_a", to.shape_in_file(a_shape)}, FileTensor::Use::kMatrix};
  FileTensor b{{to.name + ".weight.lora_b", to.shape_in_file({outputs, rank})}, FileTensor::Use::kMatrix};
  for (const LazyChange& change : changes) {
    a.parts.emplace_back([change, alpha, is_embedding, columns = to.columns](MergeProgress&) {
      const Tensor values = factors_of(change, alpha).a;
      return is_embedding ? LazyTensor::from(values.t()) : rearranged(LazyTensor::from(values), {}, columns);
    });
    b.parts.emplace_back([change, alpha, rows = to.rows, factors = to.row_factors](MergeProgress&) {
      return with_row_factors(rearranged(LazyTensor::from(factors_of(change, alpha).b), rows, {}), factors);
    });
  }
  tensors.insert(tensors.end(), {std::move(a), std::move(b)});
}

}  // namespace

void refuse_as_lora(const std::string& place, const std::string& reason) {
  throw InputError(
      "{}: llama.cpp cannot run this adapter as a LoRA, since {}; leave out --adapter-only to export it "
      "merged into "
      "its base",
      place, reason);
}

LoraFile LoraFile::of(const AdapterSpec& adapter, const std::string& place, const ModelSpec& base,
                      const Hyperparameters& model) {
  check_is_plain_lora(adapter, place);
  const double alpha = adapter.alpha > 0 ? adapter.alpha : 1;
  LoraFile file{{{"general.architecture", std::string(model.architecture->name)},
                 {"general.type", std::string("adapter")},
                 {"adapter.type", std::string("lora")},
                 {"adapter.lora.alpha", static_cast<float>(alpha)}}};
  for (const Destination& to : destinations_of(base, model)) {
    std::vector<LazyChange> changes;
    for (const Module& module : to.modules) {
      const auto found = adapter.changes.find(module.path);
      if (found != adapter.changes.end() && found->second.has(Role::kA)) changes.push_back(found->second);
    }
    if (changes.empty()) continue;
    const Module& module = to.modules.front();
    if (module.spans_vocabulary() && base.tied_head)
      refuse_as_lora(place,
                     fmt::format("it changes {}, and the base ties lm_head to the embedding", module.path));
    if (!can_take_lora(to, *model.architecture)) refuse_as_lora(place, "it changes " + module.path);
    const auto has_first_rank = [&](const LazyChange& change) {
      return change.at(Role::kA).rows() == changes.front().at(Role::kA).rows();
    };
    if (changes.size() != to.modules.size() || !std::ranges::all_of(changes, has_first_rank))
      refuse_as_lora(place,
                     fmt::format("it does not give {} and the other experts one LoRA rank", module.path));
    add_lora_pair(to, changes, alpha, file.tensors);
  }
  return file;
}

}  // namespace peftrun::gguf
