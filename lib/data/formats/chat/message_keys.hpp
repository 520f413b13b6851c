#pragma once

#include <string_view>

#include "core/json.hpp"
#include "data/formats/row_formats.hpp"

// What the keys of a message, of a part of its content and of a tool call are known to be.
namespace peftrun {

// Whether data.ignore has this very name; and whether it has that or '*'.
bool is_ignored_by_name(const EncodingRules& rules, std::string_view name);
bool is_ignored(const EncodingRules& rules, std::string_view name);

// It says where the message came from, and nothing that a model could learn.
bool is_metadata_key(std::string_view key);
// A key, or a part's type, that stands for an image, a sound, a video or a file.
bool is_media_name(std::string_view name);

// Null, or an empty text, list or object: tables give every row every key.
bool is_blank(const OrderedJson& value);

}  // namespace peftrun
