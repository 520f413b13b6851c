#pragma once

#include <string>
#include <vector>

namespace peftrun {

enum class AdapterType { kLora, kDora, kSsf };

// Where a new adapter's A and B start.
enum class AdapterInit { kDefault, kPissa, kEva };

// Which layers get an adapter.
struct Targets {
  enum class Kind { kAllLinear, kNames, kRegex };
  Kind kind{};
  std::vector<std::string> names;  // Endings of module paths.
  std::string regex;               // Over the whole module path.
};

}  // namespace peftrun
