#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace peftrun::hub {

// An http or https address. It is stricter than the standard (no user name, plain host names only), so that
// libcurl cannot read another host in it than the one that decided whether the token is sent.
struct Url {
  std::string origin;  // "scheme://host[:port]" in lower case, without a default port.
  std::string path;    // Starts with '/'.
  std::string query;   // Empty, or starts with '?'. It may hold a signature: keep it out of messages.

  static std::optional<Url> parse(std::string_view text);

  // Where a Location header in the answer to this address leads.
  std::optional<Url> follow(std::string_view location) const;

  std::string text() const { return origin + path + query; }
};

// Percent-encodes all but letters, digits, "-._~" and the characters in `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");

}  // namespace peftrun::hub
