#pragma once

#include <string>
#include <vector>

namespace peftrun {

// What turns a generated answer into a number.
struct ScorerConfig {
  enum class Kind { kExactMatch, kContains, kNumber, kJson, kRegex, kCommand };

  Kind kind{};
  std::string name;
  double weight = 1;
  std::string regex;
  std::vector<std::string> command;
  double timeout_seconds = 60;  // For each of the command's answers.
};

// The name of the scorers' weighted sum.
constexpr const char* kRewardName = "reward";

}  // namespace peftrun
