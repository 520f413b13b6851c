#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "export/hyperparameters.hpp"
#include "export/latent_attention.hpp"

// A Rope holds only frequencies. llama.cpp computes its own from a base and a rule, so those are read from
// the config, and checked against the frequencies.
namespace peftrun::gguf {
namespace {

// Empty if there are none. `blocks` is full_attention or sliding_attention.
JsonFields rope_settings(const JsonFields& config, const std::string& blocks) {
  if (blocks == "full_attention" && config.is_active("rope_scaling")) return *config.object("rope_scaling");
  const std::optional<JsonFields> all = config.object("rope_parameters");
  return all ? all->object(blocks).value_or(*all) : JsonFields::of(Json::object(), "config.json");
}

// Where the config is silent the base is the family's default, a round number that two frequencies show.
double rope_base(const Rope& rope, std::initializer_list<std::optional<double>> stated) {
  for (const std::optional<double>& base : stated) {
    if (base) return *base;
  }
  if (rope.frequencies.size() < 2) return 1;
  const double shown =
      std::pow(double{rope.frequencies[0]} / rope.frequencies[1], std::ssize(rope.frequencies));
  return std::stod(fmt::format("{:.3g}", shown));
}

// By how much each frequency is slower than the base alone gives.
std::vector<float> slowdowns(const std::vector<float>& frequencies, double base) {
  std::vector<float> factors(frequencies.size());
  for (size_t i = 0; i < factors.size(); ++i) {
    constexpr float kStill = 1e30F;  // For a pair that does not rotate.
    const double unscaled = std::pow(base, -static_cast<double>(i) / static_cast<double>(factors.size()));
    factors[i] = frequencies[i] > 0 ? static_cast<float>(unscaled / frequencies[i]) : kStill;
  }
  return factors;
}

bool is_slowed_evenly(const Rope& rope, double base, double factor) {
  return rope.amplitude == 1 && std::ranges::all_of(slowdowns(rope.frequencies, base), [&](float slowdown) {
           return std::abs(slowdown / factor - 1) < 1e-4;
         });
}

void describe_yarn(Hyperparameters& model, const ModelSpec& spec, const JsonFields& config,
                   const JsonFields& settings) {
  const std::string key = "original_max_position_embeddings";
  const int64_t original = config.count(key).value_or(settings.count(key).value_or(spec.max_positions));
  const double factor = settings.positive("factor").value_or(static_cast<double>(spec.max_positions) /
                                                             static_cast<double>(original));
  model.require(factor >= 1, "a YaRN factor below 1");
  model.require(
      settings.positive("beta_fast").value_or(32) == 32 && settings.positive("beta_slow").value_or(1) == 1,
      "YaRN with a beta_fast other than 32 or a beta_slow other than 1");
  if (!settings.flag("truncate").value_or(true)) {
    model.warnings.emplace_back(
        "the config has YaRN with `truncate: false`, as gpt-oss does, but llama.cpp always rounds the ends "
        "of "
        "YaRN's ramp, so a few of its frequencies differ and its text may too");
  }
  model.set("rope.scaling.type", std::string("yarn"));
  model.set_real("rope.scaling.factor", factor);
  model.set_count("rope.scaling.original_context_length", original);
  if (model.latent) return describe_latent_mscale(model, spec.ropes.front(), settings);
  // It multiplies YaRN's usual amplitude.
  const double beyond_usual = spec.ropes.front().amplitude / (1 + 0.1 * std::log(factor));
  if (std::abs(beyond_usual - 1) > 1e-6) model.set_real("rope.scaling.attn_factor", beyond_usual);
  for (const std::string name : {"mscale", "mscale_all_dim"}) {  // Ollama takes Mistral 3's from these.
    if (settings.has(name)) model.set_real("rope.scaling." + name, *settings.number(name));
  }
}

void describe_longrope(Hyperparameters& model, const Rope& rope, double base) {
  model.require(model.architecture->has(kLongRope), "the rope_type longrope");
  model.rope_factors["rope_factors_short.weight"] = slowdowns(rope.frequencies, base);
  model.rope_factors["rope_factors_long.weight"] = slowdowns(rope.long_frequencies, base);
  model.set_count("rope.scaling.original_context_length", rope.short_length);
  model.set_real("rope.scaling.attn_factor", rope.amplitude);
  model.warnings.push_back(
      fmt::format("llama.cpp chooses longrope's factors by the size of its context, not by the text's "
                  "length; for texts of "
                  "up to {0} tokens, run it with --ctx-size {0}",
                  rope.short_length));
}

void describe_window_rope(Hyperparameters& model, const Rope& rope, const JsonFields& config,
                          double full_base) {
  const double base = rope_base(rope, {rope_settings(config, "sliding_attention").positive("rope_theta"),
                                       config.positive("rope_local_base_freq")});
  model.require(is_slowed_evenly(rope, base, 1), "RoPE scaling in the blocks with a sliding window");
  model.require(base == full_base || !model.architecture->has(kOneRopeBase),
                "another rope_theta in the blocks with a sliding window");
  model.set_real("rope.freq_base_swa", base);
  if (model.architecture->has(kUnevenBlocks))
    model.set_count("rope.dimension_count_swa", 2 * std::ssize(rope.frequencies));
}

}  // namespace

void describe_rope(Hyperparameters& model, const ModelSpec& spec, const JsonFields& config) {
  const Rope& rope = spec.ropes.front();
  const JsonFields settings = rope_settings(config, "full_attention");
  const std::optional<JsonFields> parameters = config.object("rope_parameters");
  double base = rope_base(
      rope, {settings.positive("rope_theta"), config.positive("rotary_emb_base"),
             config.positive("rope_theta"), parameters ? parameters->positive("rope_theta") : std::nullopt});
  const auto pairs = static_cast<int32_t>(rope.frequencies.size());
  const std::string type = settings.text("rope_type").value_or(settings.text("type").value_or("default"));
  if (type == "dynamic" && pairs > 1)  // See RopeDefaults::takes_alpha.
    base *= std::pow(settings.positive("alpha").value_or(1), pairs / (pairs - 1.0));
  model.set_real("rope.freq_base", base);
  model.set_count("rope.dimension_count", int64_t{2} * pairs);
  // Qwen3.5's pairs take turns among an image's three axes. In text, all three are the position.
  if (model.architecture->has(kTiledValueHeads))
    model.set("rope.dimension_sections", std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  if (spec.ropes.size() > 1) describe_window_rope(model, spec.ropes[1], config, base);

  const double factor = settings.positive("factor").value_or(1);
  model.require(!model.latent || type == "default" || type == "yarn", "the rope_type " + type);
  if (!rope.long_frequencies.empty()) return describe_longrope(model, rope, base);
  if (!model.architecture->has(kUnevenBlocks)) {
    if (type == "yarn") return describe_yarn(model, spec, config, settings);
    if (is_slowed_evenly(rope, base, 1)) return;
    if (is_slowed_evenly(rope, base, factor)) {
      model.set("rope.scaling.type", std::string("linear"));
      return model.set_real("rope.scaling.factor", factor);
    }
  }
  model.require(model.architecture->has(kRopeFactors) && rope.amplitude == 1, "the rope_type " + type);
  model.rope_factors["rope_freqs.weight"] = slowdowns(rope.frequencies, base);
}

}  // namespace peftrun::gguf
