#include "train/chat_checks.hpp"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "core/console/log.hpp"
#include "data/chat_setup.hpp"
#include "train/earlier_start.hpp"

namespace peftrun {
namespace {

// Weight decay alone leaves such rows near 1e-21 rather than at zero. Trained ones are above 1e-4.
constexpr float kUntrained = 1e-9F;

bool is_target(const Dataset& dataset, int32_t id) {
  for (int64_t i = 0; i < dataset.size(); ++i) {
    if (std::ranges::count(dataset[i].labels, id) > 0) return true;
  }
  return false;
}

bool stays_untrained(const Job& job, const Module& table, int32_t id) {
  const auto trains_row = [&](const std::string& path) {
    const auto found = job.adapter.changes.find(path);
    if (found == job.adapter.changes.end()) return false;
    const LazyChange& change = found->second;
    return change.has(Role::kSaved) || change.has(Role::kA) || std::ranges::binary_search(change.row_ids, id);
  };
  const bool is_trained =
      trains_row(table.path) ||
      (job.adapter.tied_tables && trains_row(Module::embedding(job.frozen.sources().spec).path));
  return !is_trained && job.frozen.weight(table).read_rows(id, 1).abs().max().item<float>() < kUntrained;
}

}  // namespace

std::string todays_date() {
  std::tm day{};
  const std::time_t now = std::time(nullptr);
  ::localtime_r(&now, &day);
  return fmt::format("{:04}-{:02}-{:02}", day.tm_year + 1900, day.tm_mon + 1, day.tm_mday);
}

std::string template_date_for(const Config& config) {
  const Json recorded = recorded_value(config, "/config/tokenizer/template_date");
  std::tm day{};
  if (recorded.is_string() &&
      ::strptime(recorded.get_ref<const std::string&>().c_str(), "%Y-%m-%d", &day) != nullptr)
    return recorded.get<std::string>();
  return todays_date();
}

void warn_of_untrained_end(const Job& job, const Tokenizer& tokenizer,
                           const std::optional<ChatTemplate>& chat) {
  const ModelSpec& spec = job.frozen.sources().spec;
  const std::set<std::optional<int32_t>> ends{tokenizer.eos_id(),
                                              chat ? turn_end_token(*chat, tokenizer) : std::nullopt};
  for (const std::optional<int32_t> id : ends) {
    if (!id || *id >= spec.vocabulary) continue;
    const bool in_embedding = stays_untrained(job, Module::embedding(spec), *id);
    if ((!in_embedding && !stays_untrained(job, Module::head(spec), *id)) || !is_target(job.data.train, *id))
      continue;
    log::warn(
        "the token {} ends the answers, but its row of the {} is all zero, so it was never trained and the "
        "model may not learn to stop; set adapter.modules_to_save: [embed_tokens, lm_head]",
        tokenizer.decode(std::array{*id}, false), in_embedding ? "embedding" : "head");
  }
}

}  // namespace peftrun
