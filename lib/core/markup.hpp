#pragma once

#include <string>
#include <string_view>

// Users' text, made safe for the place that it is shown in.
namespace peftrun {

// One word of bash's command line, without control characters.
std::string shell_word(std::string_view word);
// Likewise, and never taken for an option.
std::string shell_path(const std::string& path);

// Markdown that renders as this very text on one line, in a heading or a table's cell too.
std::string markdown_text(std::string_view text);

// Between two tags.
std::string xml_text(std::string_view text);

// A fenced block that nothing in `text`, which ends in a newline, can close.
std::string markdown_block(std::string_view language, std::string_view text);

}  // namespace peftrun
