#pragma once

#include <fmt/base.h>

// The record of a process, one JSON object to a line. Without a trace folder these do nothing.
namespace emulator {

bool is_traced();

void trace_with(const char* event, fmt::string_view fields, fmt::format_args arguments);

// `fields` gives the members that follow "event".
template <typename... Arguments>
void trace(const char* event, fmt::format_string<Arguments...> fields, Arguments&&... arguments) {
  if (is_traced()) trace_with(event, fields.str, fmt::make_format_args(arguments...));
}

// The host blocks in `call` until the GPU has caught up.
void trace_host_wait(const char* call);

}  // namespace emulator
