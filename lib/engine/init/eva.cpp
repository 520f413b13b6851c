#include "engine/init/eva.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "core/console/meter.hpp"
#include "engine/init/input_recorder.hpp"
#include "engine/init/shared_work.hpp"
#include "engine/init/truncated_svd.hpp"
#include "engine/ngram_rows.hpp"

namespace peftrun {
namespace {

class UnusedHead final : public HeadConsumer {
 public:
  void add_input(Tensor /*hidden*/) override {}
  void add_slice(const Tensor& /*weight*/, int64_t /*first_token*/) override {}
  bool add_stored_slice(const PackedWeight& /*weight*/, int64_t /*first_token*/) override { return true; }
};

class Eva {
 public:
  Eva(PeftModel& model, const AdapterSpec& spec, const PassContext& base, Collectives& everyone)
      : model_(model), spec_(spec), base_(base), everyone_(everyone) {
    for (const auto& block : base.model.spec.blocks) {
      const std::vector<Modules> groups = targets_by_input(spec, *block);
      const std::vector<bool> is_mine = assign_svds(groups, everyone);
      std::vector<Input>& inputs = inputs_.emplace_back();
      for (size_t i = 0; i < groups.size(); ++i) {
        inputs.push_back({groups[i], is_mine[i], at::zeros({spec.rank}, base.compute.options(at::kFloat))});
        for (const Module& module : groups[i]) {
          recorders_.try_emplace(module.path, *model.adapter.attachment(module).linear,
                                 is_mine[i] && &module == &groups[i].front());
        }
      }
    }
  }

  void observe(const EvaSample& sample) {
    Decoder decoder(base_.model.spec, base_.compute, [&](const Module& module) {
      Attachment attached = model_.adapter.attachment(module);
      if (const auto found = recorders_.find(module.path); found != recorders_.end())
        attached.linear = &found->second;
      return attached;
    });
    UnusedHead head;
    Meter meter;
    int64_t layer = 0;
    std::vector<Lane> lanes{{.model = &model_, .head = &head, .after_block = [&] {
                               find_components(inputs_[layer++]);
                               meter.update(
                                   [&] { return Reading{"EVA", real(layer) / real(std::ssize(inputs_))}; });
                             }}};
    const at::Device device = base_.compute.device;
    for (const PackedBatch& batch : sample.batches) {
      BatchContext context = decoder.context(batch.boundaries, batch.positions);
      context.token_keys = upload(batch.token_keys.data(), std::ssize(batch.token_keys), at::kLong, device);
      lanes[0].batches.push_back({TokenList(batch.input_ids, device), std::move(context),
                                  at::zeros({1}, base_.compute.options(at::kLong)),
                                  hash_ngrams(batch, decoder.spec(), device)});
    }
    std::swap(model_.decoder, decoder);
    Pass(base_, std::move(lanes)).forward();
    std::swap(model_.decoder, decoder);
  }

  // A routed expert sees few tokens, which inflates its shares, so it keeps the config's rank.
  void distribute_ranks() const {
    std::vector<const Module*> rivals;
    std::vector<float> shares;  // [rivals, spec_.rank]
    for (const std::vector<Input>& inputs : inputs_) {
      for (const Input& input : inputs) {
        for (const Module& module : input.modules) {
          if (module.part == Module::Part::kExpert) {
            a_of(module).slice(0, spec_.init_rank).zero_();
            continue;
          }
          const Tensor own = input.shares.cpu();
          rivals.push_back(&module);
          shares.insert(shares.end(), own.data_ptr<float>(), own.data_ptr<float>() + own.numel());
        }
      }
    }
    // A tie, as between layers with one input, goes to the earlier layer.
    const Tensor order = upload(shares, at::kCPU).argsort(/*stable=*/true, 0, /*descending=*/true);
    std::vector<int64_t> ranks(rivals.size());
    for (const int64_t component : std::span(order.data_ptr<int64_t>(), rivals.size() * spec_.init_rank))
      ++ranks[component / spec_.rank];
    for (size_t i = 0; i < rivals.size(); ++i) a_of(*rivals[i]).slice(0, ranks[i]).zero_();
  }

 private:
  // One that some adapted layers share.
  struct Input {
    Modules modules;
    bool is_mine = false;
    Tensor shares;  // Of its variance, for each row of A.
  };

  const Tensor& a_of(const Module& module) const { return model_.adapter.change(module).at(Role::kA); }

  // Where the inputs span fewer directions than A has rows, the others keep the default values.
  void find_own_components(const Input& input) {
    const std::string& path = input.modules.front().path;
    const Tensor rows = recorders_.at(path).take_rows();
    if (!rows.defined() || rows.size(0) == 1) return;
    rows.sub_(rows.mean(0));
    const TruncatedSvd svd = truncated_svd(rows, spec_.rank, fmt::format("the inputs of {}", path));
    const Tensor total = at::linalg_vector_norm(rows, 2, 1).square().sum();
    input.shares.slice(0, 0, svd.count()).copy_(svd.values.square() / total);
    for (const Module& module : input.modules) a_of(module).slice(0, 0, svd.count()).copy_(svd.vectors);
  }

  void find_components(const std::vector<Input>& inputs) {
    Tensors found;
    for (const Input& input : inputs) {
      if (input.is_mine) find_own_components(input);
      found.push_back(input.shares);
      for (const Module& module : input.modules)
        found.push_back(input.is_mine ? a_of(module) : a_of(module).zero_());
    }
    all_reduce_together(found, everyone_);
  }

  PeftModel& model_;
  const AdapterSpec& spec_;
  const PassContext& base_;
  Collectives& everyone_;
  std::vector<std::vector<Input>> inputs_;  // By block.
  std::map<std::string, InputRecorder> recorders_;
};

}  // namespace

void initialize_eva(PeftModel& model, const AdapterSpec& spec, const EvaSample& sample,
                    const PassContext& base, Collectives& everyone) {
  Eva eva(model, spec, base, everyone);
  eva.observe(sample);
  eva.distribute_ranks();
}

}  // namespace peftrun
