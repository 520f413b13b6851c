#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace peftrun {

// The candidate with the smallest edit distance to `word`; empty if there are no candidates.
std::string nearest_name(std::string_view word, std::span<const std::string> candidates);

// The position of the first byte that starts no valid character.
std::optional<size_t> find_invalid_utf8(std::string_view bytes);

// Writes control characters other than newline as \xNN, so that users' text cannot drive the terminal.
std::string escape_controls(std::string_view text);

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names);

// Of the ASCII letters only.
std::string lower_case(std::string_view text);

std::string join(std::span<const std::string> items, std::string_view separator = ", ");

// An environment variable's value; an empty one counts as unset.
std::optional<std::string> environment_variable(const char* name);

}  // namespace peftrun
