#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The hub's ids, paths and ETags. Whatever becomes part of a path passes one of these checks first.
namespace peftrun::hub {

// NAME or OWNER/NAME, by the hub's rules.
bool is_repo_id(std::string_view text);

// In full: 40 digits, or 64 in a repository that uses SHA-256.
bool is_commit(std::string_view text);
bool is_sha256(std::string_view text);

// A relative path that stays inside its folder.
bool is_inner_path(std::string_view text);

// The blob's file name for an ETag header; nothing if it would not be a plain file name.
std::optional<std::string> blob_name_of(std::string_view etag);

// PATH.RANDOM.EXTENSION, which no other process on any host chooses.
std::string with_unique_suffix(std::string_view path, std::string_view extension);

// A whole number of zero or more, with nothing around it.
std::optional<int64_t> parse_count(std::string_view text);

// Percent-encodes all but letters, digits, "-._~" and the characters in `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");

std::string_view trim(std::string_view text);

}  // namespace peftrun::hub
