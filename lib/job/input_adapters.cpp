#include "job/input_adapters.hpp"

#include <array>
#include <utility>

#include "adapter/setup/fit.hpp"
#include "core/console/log.hpp"
#include "core/sha256.hpp"

namespace peftrun {

AdapterSpec InputAdapter::bind(const FrozenModel& model, const Codec& codec,
                               const std::string& model_name) const {
  if (trained) {
    trained->warn_if_not(model.base().fingerprint, model_name);
    if (trained->codec != &codec) {
      log::warn("{} was trained on a base with {}, but this config has {}", folder.string(),
                trained->codec->describe(), codec.describe());
    }
  }
  return bind_to_model(*this, model);
}

void InputAdapters::read(const fs::path& folder, bool is_top, ModelSpec& model) {
  StoredAdapter adapter = StoredAdapter::read(folder);
  adapter.check_fit(model);
  adapter.require_sound();
  model.vocabulary = vocabulary_of(adapter.spec.changes, model.vocabulary);
  std::string content = fingerprint(adapter.tensors);
  adapters_.push_back({std::move(adapter), std::move(content), TrainedBase::read(folder)});
  has_top_ = is_top;
}

std::set<std::string> InputAdapters::drop_included() {
  std::set<std::string> included;
  for (auto i = std::ssize(adapters_) - 1; i >= 0; --i) {
    const InputAdapter& adapter = adapters_[i];
    const bool is_frozen = std::cmp_less(i, frozen().size());
    if (adapter.trained) included.insert(adapter.trained->included.begin(), adapter.trained->included.end());
    if (!is_frozen || included.insert(adapter.fingerprint).second) continue;
    log::info("{} is already part of a later adapter, so it is not applied again", adapter.folder.string());
    adapters_.erase(adapters_.begin() + i);
  }
  return included;
}

std::vector<int64_t> InputAdapters::untrained(std::vector<int64_t> ids, const Tokenizer& tokenizer,
                                              const fs::path& model_folder) const {
  for (const StoredAdapter& adapter : adapters_) {
    if (ids.empty() || !fs::exists(adapter.folder / "tokenizer.json")) continue;
    const Tokenizer own = Tokenizer::load(adapter.folder, model_folder);
    std::erase_if(ids, [&](int64_t id) {
      const std::array token{static_cast<int32_t>(id)};
      return own.decode(token, false) == tokenizer.decode(token, false);
    });
  }
  return ids;
}

std::string InputAdapters::weights_fingerprint() const {
  Sha256 hash;
  for (const InputAdapter& adapter : adapters_) hash.add(adapter.fingerprint);
  return hash.finish();
}

std::string InputAdapters::scales_fingerprint() const {
  Sha256 hash;
  for (const StoredAdapter& adapter : adapters_) {
    for (const auto& [path, change] : adapter.spec.changes)
      hash.add(fmt::format("{} {} {}\n", path, change.alpha, change.rslora));
  }
  return hash.finish();
}

}  // namespace peftrun
