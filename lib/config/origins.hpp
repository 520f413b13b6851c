#pragma once

#include <map>
#include <string>
#include <string_view>

namespace peftrun {

constexpr std::string_view kCommandLine = "the command line";

// For each dotted key that the user set, where: "config.yaml:12" or "the command line".
using Origins = std::map<std::string, std::string, std::less<>>;

// The start of an error message about a setting: "config.yaml:12: adapter.targets", or the bare key if the
// user did not set it.
inline std::string describe_key(const Origins& origins, std::string_view key) {
  const auto origin = origins.find(key);
  return origin == origins.end() ? std::string(key) : origin->second + ": " + std::string(key);
}

}  // namespace peftrun
