#pragma once

#include <optional>
#include <string>
#include <string_view>

// A table has no lists, so pandas and `datasets` write one into a cell as Python or NumPy prints it.
namespace peftrun {

// The list or dict that the UTF-8 `text` spells, in those ways or as JSON. Nothing if it is anything else.
std::optional<std::string> literal_as_json(std::string_view text);

// Whether `text` starts as a list of messages would. It may still be broken.
bool starts_as_messages(std::string_view text);

}  // namespace peftrun
