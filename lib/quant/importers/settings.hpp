#pragma once

#include <initializer_list>
#include <limits>

#include "quant/importer.hpp"

// What the tools' quantization_configs have in common.
namespace peftrun {

// The size of a group that spans its matrix.
constexpr int64_t kWholeAxis = std::numeric_limits<int32_t>::max();

// "KEY is VALUE, which is not supported; use the original model, or one with SUPPORTED".
InputError unsupported_setting(const JsonFields& settings, const std::string& key,
                               std::string_view supported);

// The key's text in lower case, or the first choice without it. Throws unsupported_setting for any other.
std::string read_choice(const JsonFields& settings, const std::string& key,
                        std::initializer_list<std::string_view> choices);

// group_size, where -1 means a whole row.
int64_t read_group_size(const JsonFields& settings, int64_t fallback);

// [rows, columns], if the key is set.
std::optional<GroupLayout> read_block_size(const JsonFields& settings, const std::string& key);

// Each pattern is some whole parts of a path, a glob, or a regular expression with or without "re:" before
// it. Errors name the place of `source`.
ModuleFilter match_modules(const std::vector<std::string>& patterns, const JsonFields& source);

// Adds a scheme that leaves the modules dense which any of these keys lists.
void read_ignored(const JsonFields& settings, std::initializer_list<const char*> keys, Importer& importer);

}  // namespace peftrun
