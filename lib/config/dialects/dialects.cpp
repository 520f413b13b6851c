#include "config/dialects/dialects.hpp"

#include "config/dialects/llamafactory/llamafactory.hpp"

namespace peftrun::config {

// Beside our own sections, such a key is a slip that deserves our own error.
bool is_foreign(const Node& root, std::span<const std::string> overrides) {
  if (root.find("model") != nullptr || root.find("data") != nullptr) return false;
  const auto names_model = [](const std::string& key) {
    return is_listed(key.substr(0, key.find('=')), "base_model model_name_or_path");
  };
  return std::ranges::any_of(root.children, names_model, &Node::name) ||
         std::ranges::any_of(overrides, names_model);
}

Translation translate(const Node& root, const std::filesystem::path& file,
                      const std::optional<std::string>& objective) {
  Translation out;
  out.errors.attempt([&] {
    if (root.find("base_model") != nullptr) return translate_axolotl(root, out);
    if (is_llamafactory(root)) return translate_llamafactory(root, out);
    if (!objective) return translate_trl(root, file, std::nullopt, out);
    translate_trl(root, file, trainer_for(*objective).value_or(Trainer::kSft), out);
  });
  return out;
}

}  // namespace peftrun::config
