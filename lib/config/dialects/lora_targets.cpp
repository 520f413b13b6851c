#include "config/dialects/lora_targets.hpp"

#include <fmt/format.h>

#include <cctype>

#include "core/strings.hpp"

namespace peftrun::config {
namespace {

// The last names of the blocks' linear layers, in every family, without Mixtral's experts and the routers.
// Gemma 4's router, `proj`, and AFMoE's are the exceptions: they are plain linear layers in transformers.
constexpr std::string_view kLinearNames =
    R"(\w+_proj|c_attn|c_fc|query_key_value|dense\w*|in_proj_\w+|shared_expert_gate|proj|)"
    R"(fc[12]|feed_forward\.w[123]|(in|out)put_linear|router\.gate|)"
    R"(per_layer_input_gate|per_layer_(model_)?projection)";

bool is_word_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

// A regex for any of the names as they are spelled.
std::string any_name(const std::vector<std::string>& names) {
  std::vector<std::string> patterns;
  for (const std::string& name : names) {
    std::string& pattern = patterns.emplace_back();
    for (const char letter : name == "embed_out" ? std::string("lm_head") : name) {
      if (!is_word_letter(letter)) pattern += '\\';
      pattern += letter;
    }
  }
  return join(patterns, "|");
}

// A regex for the layers with one of the `last_names` that lie neither in a `spared` module nor in one that
// is trained in full.
std::string layers_outside(std::vector<std::string> spared, std::string_view last_names,
                           const Translation& out) {
  if (const auto saved = out.settings.find("adapter.modules_to_save"); saved != out.settings.end()) {
    for (const std::string& name : texts_of(Value(saved->second, saved->first, ""))) {
      if (!is_listed(name, "embed_* wte lm_head")) spared.push_back(name);
    }
  }
  const std::string guard = spared.empty() ? "" : fmt::format(R"((?!(.*\.)?({})(\.|$)))", any_name(spared));
  return fmt::format(R"({}(.*\.)?({}))", guard, last_names);
}

}  // namespace

std::string plain_linear_layers(const Translation& out) {
  return layers_outside({"experts"}, kLinearNames, out);
}

void translate_targets(const Entry& targets, Translation& out) {
  const std::vector<std::string> names = texts_of(targets);
  if (names.empty()) return;
  // Unlike ours, PEFT's takes the routers too.
  if (names == std::vector<std::string>{"all-linear"})
    return out.set("adapter.targets", layers_outside({}, fmt::format("{}|w[123]|gate", kLinearNames), out),
                   *targets);
  const auto fits_name = [](unsigned char letter) { return is_word_letter(letter) || letter == '.'; };
  const bool is_list = names.size() > 1 || std::ranges::all_of(names.front(), fits_name);
  out.set("adapter.targets", is_list ? OrderedJson(names) : OrderedJson(names.front()), *targets);
}

void translate_axolotl_targets(Keys& keys, Translation& out) {
  const Entry named = keys.take("lora_target_modules");
  const Entry every = keys.take_if_on("lora_target_linear");
  const Entry layers = keys.take("peft_layers_to_transform");
  const bool has_layers = layers && !(layers->node().is_list() && layers->node().children.empty());
  if (!every && !has_layers) return translate_targets(named, out);

  const std::vector<std::string> names = texts_of(named);
  std::vector<std::string> choices;
  // axolotl looks for nn.Linear, which in transformers 5 neither the fused experts nor the routers are.
  if (every) choices.push_back(layers_outside({"experts"}, kLinearNames, out));
  if (!every || !names.empty())
    choices.push_back(fmt::format(R"((.*\.)?({}))", names.empty() ? kPeftTargets : any_name(names)));
  std::string regex = join(choices, "|");
  if (has_layers) {
    regex = fmt::format(R"((?=.*\.(layers|h)\.({})\.)({}))", any_name(texts_of(layers)), regex);
    // PEFT does not narrow a name that is a module's whole path.
    if (std::ranges::count(names, "lm_head") + std::ranges::count(names, "embed_out") > 0)
      regex += "|lm_head";
  }
  out.set("adapter.targets", regex, has_layers ? *layers : *every);
}

}  // namespace peftrun::config
