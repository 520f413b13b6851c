#pragma once

#include <filesystem>
#include <optional>

#include "config/dialects/translation.hpp"

// The config files of other trainers. docs/switching.md says what becomes of their keys.
namespace peftrun::config {

// Whether the file, or an override, names its model as axolotl, TRL or LlamaFactory does. `root` is the
// file's top map.
bool is_foreign(const Node& root, std::span<const std::string> overrides);

// TRL leaves the choice of the trainer to the script that is run. So without an `objective` the file's
// keys decide, or else its name.
Translation translate(const Node& root, const std::filesystem::path& file,
                      const std::optional<std::string>& objective);

// Two parts of translate(). The alignment handbook's recipes count as TRL's.
void translate_axolotl(const Node& root, Translation& out);
void translate_trl(const Node& root, const std::filesystem::path& file, std::optional<Trainer> objective,
                   Translation& out);

}  // namespace peftrun::config
