// probe_logits MODEL ADAPTER IDS.json OUT.safetensors
// For each list of ids, the logits after every token, in float32 on the CPU: "packed/I" from one micro-batch
// of all its prefixes, and "decoded/I" from the caches, a token at a time.
#include <ATen/ops/cat.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "adapter/setup/fit.hpp"
#include "engine/decoding/next_logits.hpp"
#include "engine/sharded_model.hpp"
#include "formats/safetensors.hpp"
#include "run_probe.hpp"

namespace peftrun {
namespace {

ModelSetup open_model(const fs::path& folder, const fs::path& adapter_folder) {
  const ModelSpec spec = read_model_spec(folder);
  const FrozenModel frozen(PretrainedWeights::open(folder, spec));
  StoredAdapter adapter = StoredAdapter::read(adapter_folder);
  adapter.check_fit(spec);
  adapter.require_sound();
  return {frozen, ModelUnits::divide(frozen.base()), {}, bind_to_model(adapter, frozen)};
}

void write_logits(const std::vector<std::string>& words) {
  World world;
  const ModelSetup setup = open_model(words.at(0), words.at(1));
  const Placement placement{
      .shard_group = Group::of_all(world), .memory = {.micro_batch_tokens = 1 << 20}, .timeout_seconds = 600};
  ShardedModel model(setup, placement, world);
  model.load();
  model.attach();

  const auto lists = Json::parse(read_text_file(words.at(2))).get<std::vector<std::vector<int32_t>>>();
  std::map<std::string, Tensor> results;
  const auto capped = [cap = model.spec().logit_cap](const Tensor& logits) {
    const Tensor wide = logits.to(at::kFloat).cpu();
    return cap > 0 ? wide.div(cap).tanh().mul(cap) : wide;
  };
  for (size_t i = 0; i < lists.size(); ++i) {
    std::deque<SequenceCache> empty;
    SequenceCache growing;
    std::vector<CachedSequence> prefixes;
    Tensors decoded;
    for (size_t length = 1; length <= lists[i].size(); ++length) {
      const CachedSequence next{std::span(lists[i]).first(length), &growing};
      decoded.push_back(next_logits(model.pass_context(), model.policy(), {&next, 1}));
      prefixes.push_back({next.ids, &empty.emplace_back()});
    }
    results[fmt::format("decoded/{}", i)] = capped(at::cat(decoded));
    results[fmt::format("packed/{}", i)] =
        capped(next_logits(model.pass_context(), model.policy(), prefixes));
  }
  stage_safetensors(words.at(3), results).commit();
  model.unload();
}

}  // namespace
}  // namespace peftrun

int main(int argc, char** argv) { return peftrun::run_probe(peftrun::write_logits, argc, argv); }
