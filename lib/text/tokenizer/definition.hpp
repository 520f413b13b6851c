#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/json_fields.hpp"

// What the definitions of a tokenizer's components in tokenizer.json have in common.
namespace peftrun::text {

// Far above any vocabulary, and low enough that an array indexed by id always fits in memory.
constexpr int32_t kMaxTokenId = (1 << 24) - 1;

int32_t token_id(const JsonFields& value);
std::string one_character(const JsonFields& value);

// The steps of a component in order: none for null, and the members under `list_key` for a Sequence.
std::vector<JsonFields> steps_of(const JsonFields& component, std::string_view list_key);

// For what no correct file holds.
InputError malformed(const JsonFields& value, std::string_view problem);
// For what a correct file may hold, but peftrun cannot do.
InputError unsupported(const JsonFields& value, std::string_view what, std::string_view supported);

}  // namespace peftrun::text
