#include "model/mixers/rope.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/strings.hpp"

namespace peftrun {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

struct ScalingInput {
  const JsonFields& settings;
  double theta;
  double max_positions;
  double original_positions;  // The length that the model had before it was stretched.
};

double required_positive(const JsonFields& fields, const std::string& key) {
  return fields.required(&JsonFields::positive, key);
}

// Blends a frequency with the same slowed by `factor`.
void slow_down(float& frequency, double factor, double slowed_share) {
  frequency = static_cast<float>(frequency * (1 - slowed_share + slowed_share / factor));
}

void scale_linear(Rope& rope, const ScalingInput& in) {
  const double factor = required_positive(in.settings, "factor");
  for (float& frequency : rope.frequencies) slow_down(frequency, factor, 1);
}

void scale_llama3(Rope& rope, const ScalingInput& in) {
  const double factor = required_positive(in.settings, "factor");
  const double low = required_positive(in.settings, "low_freq_factor");
  const double high = required_positive(in.settings, "high_freq_factor");
  if (high < low) throw in.settings.error("high_freq_factor", "is below low_freq_factor; correct it");
  for (float& frequency : rope.frequencies) {
    const double turns = in.original_positions * frequency / kTurn;
    slow_down(frequency, factor, turns >= high ? 0 : turns <= low ? 1 : (high - turns) / (high - low));
  }
}

void scale_yarn(Rope& rope, const ScalingInput& in) {
  const JsonFields& settings = in.settings;
  const double factor = settings.positive("factor").value_or(in.max_positions / in.original_positions);
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_making = [&](double turns) {
    return pairs * std::log(in.original_positions / (turns * kTurn)) / std::log(in.theta);
  };
  double first = pair_making(settings.positive("beta_fast").value_or(32));
  double last = pair_making(settings.positive("beta_slow").value_or(1));
  if (settings.flag("truncate").value_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double ramp = last == first ? 0.001 : last - first;
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    slow_down(rope.frequencies[i], factor, std::clamp((static_cast<double>(i) - first) / ramp, 0.0, 1.0));
  }

  const auto growth = [&](double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); };
  const bool is_ratio = settings.is_active("mscale") && settings.is_active("mscale_all_dim");
  rope.amplitude =
      settings.positive("attention_factor")
          .value_or(is_ratio ? growth(*settings.number("mscale")) / growth(*settings.number("mscale_all_dim"))
                             : growth(1));
}

void scale_longrope(Rope& rope, const ScalingInput& in) {
  const auto slowed = [&, unscaled = rope.frequencies](const std::string& key) {
    const std::vector<double> factors = in.settings.required(&JsonFields::numbers, key);
    if (factors.size() != unscaled.size() || std::ranges::min(factors) <= 0)
      throw in.settings.error(
          key, fmt::format("is {}; make it {} numbers above 0", in.settings.show(key), unscaled.size()));
    std::vector<float> frequencies = unscaled;
    for (size_t i = 0; i < factors.size(); ++i) slow_down(frequencies[i], factors[i], 1);
    return frequencies;
  };
  rope.frequencies = slowed("short_factor");
  rope.long_frequencies = slowed("long_factor");
  rope.short_length = static_cast<int64_t>(in.original_positions);
  const double factor = in.settings.positive("factor").value_or(in.max_positions / in.original_positions);
  rope.amplitude =
      in.settings.positive("attention_factor")
          .value_or(factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(in.original_positions)));
}

// Only the fastest of a whole head's pairs rotate.
void scale_proportional(Rope& rope, const ScalingInput& in) {
  const double share = std::min(1.0, in.settings.positive("partial_rotary_factor").value_or(1));
  const double factor = in.settings.positive("factor").value_or(1);
  for (float& frequency : rope.frequencies) slow_down(frequency, factor, 1);
  std::fill(
      rope.frequencies.begin() + static_cast<int64_t>(share * static_cast<double>(rope.frequencies.size())),
      rope.frequencies.end(), 0);
}

struct Scaling {
  std::string_view type;
  void (*apply)(Rope&, const ScalingInput&);
};

constexpr std::array<Scaling, 6> kScalings{{{"default", [](Rope&, const ScalingInput&) {}},
                                            {"linear", scale_linear},
                                            {"llama3", scale_llama3},
                                            {"yarn", scale_yarn},
                                            {"longrope", scale_longrope},
                                            {"proportional", scale_proportional}}};

const Scaling& find_scaling(const JsonFields& settings, const RopeDefaults& defaults) {
  const std::string key = settings.has("rope_type") ? "rope_type" : "type";
  if (!settings.has(key) && settings.has("factor")) {
    throw settings.error("rope_type", "is missing though there is a factor; add it");
  }
  std::string type = settings.text(key).value_or("default");
  if (defaults.yarn_is_longrope && (type == "yarn" || type == "su")) type = "longrope";
  const auto* scaling = std::ranges::find(kScalings, type, &Scaling::type);
  if (scaling != kScalings.end()) return *scaling;
  std::vector<std::string> known;
  known.reserve(kScalings.size());
  for (const Scaling& other : kScalings) known.emplace_back(other.type);
  throw settings.error(
      key, fmt::format("is '{}', which is not supported; the supported types are {}", type, join(known)));
}

int64_t rotated_features(const JsonFields& config, const RopeDefaults& defaults,
                         const std::optional<JsonFields>& settings, int64_t head_size) {
  const bool is_inner = settings && settings->has("partial_rotary_factor");
  const JsonFields& fields = is_inner ? *settings : config;
  const std::string key = is_inner ? "partial_rotary_factor" : defaults.rotary_factor_key;
  const double share = fields.positive(key).value_or(defaults.rotary_factor.value_or(1));
  if (share != 1 && !defaults.rotary_factor)
    throw fields.error(key, "is not 1, which is not supported for this family");
  const auto rotated = static_cast<int64_t>(static_cast<double>(head_size) * std::min(share, 2.0));
  if (rotated < 2 || rotated > head_size || rotated % 2 != 0)
    throw fields.error(
        key, fmt::format("rotates {} of a head's {} features; make that an even number", rotated, head_size));
  return rotated;
}

Rope make_rope(const JsonFields& config, const RopeDefaults& defaults,
               const std::optional<JsonFields>& settings, double outer_theta, int64_t head_size,
               int64_t max_positions) {
  double theta = settings ? settings->positive("rope_theta").value_or(outer_theta) : outer_theta;
  const bool has_alpha = defaults.takes_alpha && settings && settings->is_active("alpha") &&
                         settings->text(settings->has("rope_type") ? "rope_type" : "type") == "dynamic";
  if (has_alpha && head_size > 2)
    theta *= std::pow(required_positive(*settings, "alpha"), 1 + 2 / static_cast<double>(head_size - 2));
  const bool is_proportional =
      settings && !has_alpha && find_scaling(*settings, defaults).apply == scale_proportional;
  const int64_t rotated =
      is_proportional ? head_size : rotated_features(config, defaults, settings, head_size);
  Rope rope;
  for (int64_t i = 0; i < rotated; i += 2) {
    // In float32 step by step, as transformers does: at a far position the last bit is a visible angle.
    rope.frequencies.push_back(
        1 / std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(rotated)));
  }
  if (!settings || has_alpha) return rope;

  const std::string original = "original_max_position_embeddings";
  const int64_t original_positions =
      config.or_default(&JsonFields::count, original, defaults.original_positions)
          .value_or(settings->count(original).value_or(max_positions));
  find_scaling(*settings, defaults)
      .apply(rope,
             {*settings, theta, static_cast<double>(max_positions), static_cast<double>(original_positions)});
  return rope;
}

}  // namespace

std::vector<Rope> read_ropes(const JsonFields& config, const RopeDefaults& defaults, int64_t head_size,
                             int64_t max_positions) {
  const std::optional<double> local_theta =
      defaults.local_theta
          ? config.or_default(&JsonFields::positive, "rope_local_base_freq", defaults.local_theta)
          : std::nullopt;
  const std::optional<JsonFields> all_parameters = config.object("rope_parameters");
  if (defaults.needs_settings && !all_parameters && !config.is_active("rope_scaling"))
    throw config.error("rope_parameters", "is missing; add it, or fetch the file again");
  const std::optional<JsonFields> parameters =
      local_theta && all_parameters ? all_parameters->object("full_attention") : all_parameters;
  if (all_parameters && !parameters && !all_parameters->has("sliding_attention"))
    throw all_parameters->error("full_attention",
                                "is missing; this family has settings for each kind of block");

  const double theta = config.positive(defaults.theta_key)
                           .value_or(parameters ? parameters->positive("rope_theta").value_or(defaults.theta)
                                                : defaults.theta);
  // As in transformers, a `rope_scaling` that someone added wins over `rope_parameters`.
  std::vector<Rope> ropes{make_rope(
      config, defaults, config.is_active("rope_scaling") ? config.object("rope_scaling") : parameters, theta,
      head_size, max_positions)};
  if (local_theta) {
    ropes.push_back(make_rope(config, defaults,
                              all_parameters ? all_parameters->object("sliding_attention") : std::nullopt,
                              *local_theta, defaults.local_head_size.value_or(head_size), max_positions));
  }
  return ropes;
}

}  // namespace peftrun
