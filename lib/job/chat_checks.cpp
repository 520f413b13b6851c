#include "job/chat_checks.hpp"

#include <algorithm>
#include <ctime>
#include <set>

#include "core/console/log.hpp"
#include "data/chat_setup.hpp"

namespace peftrun {
namespace {

// Weight decay alone leaves such rows near 1e-21 rather than at zero. Trained ones are above 1e-4.
constexpr float kUntrained = 1e-9F;

bool is_label(const Dataset& dataset, int32_t id) {
  for (int64_t i = 0; i < dataset.size(); ++i) {
    if (std::ranges::count(dataset[i].labels, id) > 0) return true;
  }
  return false;
}

bool stays_untrained(const ModelSetup& model, const Module& module, int32_t id) {
  const auto trains_row = [&](const std::string& path) {
    const auto found = model.adapter.changes.find(path);
    if (found == model.adapter.changes.end()) return false;
    const LazyChange& change = found->second;
    return change.has(Role::kSaved) || change.has(Role::kA) || std::ranges::binary_search(change.row_ids, id);
  };
  const bool is_trained =
      trains_row(module.path) ||
      (model.adapter.tied_embeddings && trains_row(Module::embedding(model.frozen.sources().spec).path));
  return !is_trained && model.frozen.weight(module).read_rows(id, 1).abs().max().item<float>() < kUntrained;
}

}  // namespace

std::string todays_date() {
  std::tm day{};
  const std::time_t now = std::time(nullptr);
  ::localtime_r(&now, &day);
  return fmt::format("{:04}-{:02}-{:02}", day.tm_year + 1900, day.tm_mon + 1, day.tm_mday);
}

void warn_of_untrained_end(const ModelSetup& model, const Dataset& train, const Tokenizer& tokenizer,
                           const std::optional<ChatTemplate>& chat) {
  const ModelSpec& spec = model.frozen.sources().spec;
  const std::set<std::optional<int32_t>> ends{tokenizer.eos_id(),
                                              chat ? turn_end_token(*chat, tokenizer) : std::nullopt};
  for (const std::optional<int32_t> id : ends) {
    if (!id || *id >= spec.vocabulary) continue;
    const bool in_embedding = stays_untrained(model, Module::embedding(spec), *id);
    if ((!in_embedding && !stays_untrained(model, Module::head(spec), *id)) || !is_label(train, *id))
      continue;
    log::warn(
        "the token {} ends the answers, but its row of the {} is all zero, so it was never trained and the "
        "model may not learn to stop; set adapter.modules_to_save: [embed_tokens, lm_head]",
        tokenizer.decode(std::array{*id}, false), in_embedding ? "embedding" : "lm_head");
  }
}

}  // namespace peftrun
