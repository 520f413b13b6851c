#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace peftrun::hub {

// An http or https address without a user name. libcurl parses it, so a request goes to the very origin that
// decided whether the token is sent. A build without libcurl parses none.
struct Url {
  std::string origin;  // "scheme://host[:port]" in lower case, without a default port.
  std::string path;    // Starts with '/'.
  std::string query;   // Empty, or starts with '?'. It may hold a signature: keep it out of messages.

  static std::optional<Url> parse(std::string_view text);

  // Where a Location header in the answer to this address leads.
  std::optional<Url> follow(std::string_view location) const;

  std::string text() const { return origin + path + query; }
};

}  // namespace peftrun::hub
