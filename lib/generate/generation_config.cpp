#include "generate/generation_config.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/console/log.hpp"
#include "core/json_fields.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

// These change what transformers writes, unless they are 0, 1 or empty.
constexpr std::array kUnappliedKeys{
    "num_beams",       "no_repeat_ngram_size",  "min_length",    "min_new_tokens",      "bad_words_ids",
    "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "forced_bos_token_id", "forced_eos_token_id",
    "stop_strings",    "penalty_alpha"};
constexpr std::array kUnappliedSamplingKeys{"min_p", "typical_p", "epsilon_cutoff", "eta_cutoff"};

fs::path generation_file(const fs::path& model_folder) {
  const fs::path own = model_folder / "generation_config.json";
  return fs::exists(own) ? own : model_folder / "config.json";
}

std::set<int32_t> stop_tokens_in(const JsonFields& fields) {
  const std::string key = "eos_token_id";
  if (!fields.has(key)) return {};
  const std::vector<double> ids =
      fields.json().at(key).is_array() ? *fields.numbers(key) : std::vector{*fields.number(key)};
  std::set<int32_t> tokens;
  for (const double id : ids) {
    if (id != std::trunc(id) || std::abs(id) > std::numeric_limits<int32_t>::max())
      throw fields.error(key, "is not a token's id, or a list of them; correct it");
    tokens.insert(static_cast<int32_t>(id));
  }
  return tokens;
}

Sampling read_sampling(const JsonFields& fields, const SamplingRequest& request) {
  Sampling sampling{.repetition_penalty = request.repetition_penalty
                                              ? *request.repetition_penalty
                                              : fields.positive("repetition_penalty").value_or(1),
                    .temperature = request.temperature};
  if (request.temperature == 0) return sampling;
  // vLLM's spelling of no limit is -1.
  const bool has_top_k = !request.top_k && fields.number("top_k").value_or(0) > 0;
  sampling.top_k = has_top_k ? *fields.count("top_k") : request.top_k.value_or(0);
  sampling.top_p = request.top_p ? *request.top_p : fields.positive("top_p").value_or(1);
  return sampling;
}

void warn_of_unapplied(const fs::path& file, const JsonFields& fields, bool samples) {
  std::vector<std::string> unapplied;
  const auto check = [&](const auto& keys) {
    for (const char* const key : keys) {
      if (fields.is_active(key) && fields.json().at(key) != 1) unapplied.emplace_back(key);
    }
  };
  check(kUnappliedKeys);
  if (samples) check(kUnappliedSamplingKeys);
  if (!unapplied.empty())
    log::warn("{}: generate does not apply {}, so transformers may write otherwise", file.string(),
              join(unapplied));
}

}  // namespace

GenerationConfig GenerationConfig::read(const fs::path& model_folder, const SamplingRequest& request) {
  const fs::path file = generation_file(model_folder);
  const JsonFields fields = JsonFields::read(file);
  warn_of_unapplied(file, fields, request.temperature > 0);
  return {read_sampling(fields, request), stop_tokens_in(fields)};
}

std::set<int32_t> GenerationConfig::read_stop_tokens(const fs::path& model_folder) {
  return stop_tokens_in(JsonFields::read(generation_file(model_folder)));
}

}  // namespace peftrun
