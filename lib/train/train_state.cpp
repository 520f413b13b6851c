#include "train/train_state.hpp"

#include "adapter/peft/tensor_keys.hpp"
#include "model/model_spec.hpp"

namespace peftrun {
namespace {

// Names the parts of any buffer that is laid out like one of an adapter's blocks.
class StateNames {
 public:
  StateNames(const Adapter& adapter, const ModelSpec& spec) {
    for (const Module& module : all_modules(spec)) {
      const LazyChange described = lazy(adapter.change(module));
      for (const auto& [role, tensor] : adapter.change(module).tensors)
        names_.try_emplace(
            tensor.data_ptr(),
            tensor_key(module.path, role, described));  // Tied embeddings have their first name.
    }
  }

  NamedTensors views(const std::string& kind, const ParameterBlock& block, const Tensor& flat) const {
    NamedTensors named;
    for (const auto& [value, offset] : block.parameters)
      named[kind + "/" + names_.at(value.data_ptr())] =
          flat.narrow(0, offset, value.numel()).view(value.sizes());
    ensure(named.size() == block.parameters.size(), "each parameter has a name of its own");
    return named;
  }

 private:
  std::map<const void*, std::string> names_;
};

void read_into(const NamedTensors& views, const StoredTensors& stored) {
  for (const auto& [name, view] : views) {
    const auto found = stored.find(name);
    if (found == stored.end())
      throw InputError(
          "the checkpoint has no tensor '{}', so it is another adapter's; choose another output.dir", name);
    found->second.expect_floats(view.sizes(), "the run's adapter has that shape");
    view.copy_(found->second.read());
  }
}

}  // namespace

NamedTensors gather_state(ShardedModel& model, const ShardedAdamW& optimizer, const Objective& objective) {
  Collectives& everyone = model.everyone();
  NamedTensors state;
  const auto keep = [&](const StateNames& layout, const char* kind, const ParameterBlock& block,
                        const Tensor& flat) {
    if (everyone.rank() == 0) state.merge(layout.views(kind, block, flat.cpu()));
  };
  const StateNames layout(model.policy().adapter, model.spec());
  const std::vector<ParameterBlock>& blocks = model.policy().adapter.blocks();
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const ParameterBlock& block = blocks[layer];
    if (block.flat.numel() == 0) continue;
    keep(layout, "parameter", block, block.flat);
    for (const auto& [kind, part] :
         {std::pair("mean", optimizer.own_means(layer)), std::pair("square", optimizer.own_squares(layer))}) {
      const Tensor whole = block.flat.new_empty(block.flat.sizes());
      everyone.all_gather(whole, part).wait();
      keep(layout, kind, block, whole);
    }
  }
  if (const PeftModel* reference = model.reference()) {
    const StateNames frozen(reference->adapter, model.spec());
    for (const ParameterBlock& block : reference->adapter.blocks())
      keep(frozen, "reference", block, block.flat);
  }
  if (everyone.rank() == 0) state.merge(objective.state());
  return state;
}

void restore_state(const StoredTensors& stored, ShardedModel& model, ShardedAdamW& optimizer) {
  Collectives& everyone = model.everyone();
  const auto scatter = [&](const StateNames& layout, const char* kind, const ParameterBlock& block,
                           const Tensor& part) {
    if (block.flat.numel() == 0) return;
    const Tensor whole = block.flat.new_zeros(block.flat.sizes());
    if (everyone.rank() == 0) read_into(layout.views(kind, block, whole), stored);
    everyone.scatter(part, whole, 0).wait();
  };
  const auto restore = [&](Adapter& adapter, const char* kind) {
    const StateNames layout(adapter, model.spec());
    for (const ParameterBlock& block : adapter.blocks()) {
      if (block.flat.numel() == 0) continue;
      const Tensor part = block.flat.new_empty({block.flat.numel() / everyone.size()});
      scatter(layout, kind, block, part);
      everyone.all_gather(block.flat, part).wait();
    }
    adapter.parameters_changed();
  };
  restore(model.policy().adapter, "parameter");
  if (model.reference() != nullptr) restore(model.reference()->adapter, "reference");
  const StateNames layout(model.policy().adapter, model.spec());
  const std::vector<ParameterBlock>& blocks = model.policy().adapter.blocks();
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    scatter(layout, "mean", blocks[layer], optimizer.own_means(layer));
    scatter(layout, "square", blocks[layer], optimizer.own_squares(layer));
  }
}

void restore_objective(const StoredTensors& stored, ShardedModel& model, Objective& objective) {
  Collectives& everyone = model.everyone();
  for (const auto& [name, tensor] : objective.state()) {
    if (everyone.rank() != 0) {
      tensor.zero_();
    } else if (stored.contains(name)) {
      read_into({{name, tensor}}, stored);
    }
    const Tensor roots = tensor.to(model.placement().compute.device);
    everyone.all_reduce(roots).wait();
    tensor.copy_(roots);
  }
}

}  // namespace peftrun
