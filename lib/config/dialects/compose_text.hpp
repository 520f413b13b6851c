#pragma once

#include <map>
#include <string>
#include <string_view>

// Writes the Jinja of a source's `compose`.
namespace peftrun::config {

// These two give expressions.
std::string quoted_text(std::string_view text);
std::string row_field(std::string_view name);

// A statement that prints the expression.
std::string printed(std::string_view expression);

// Statements that print `filled` if the expression is true, and else `otherwise`.
std::string if_else(std::string_view expression, std::string_view filled, std::string_view otherwise = "");

// Statements that print a Python format string, such as "Q: {question}". `fields` has an expression for each
// name. Throws InputError, without a place, for another name or a stray brace.
std::string from_python_format(std::string_view format, const std::map<std::string, std::string>& fields);

}  // namespace peftrun::config
