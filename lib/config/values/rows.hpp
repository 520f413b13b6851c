#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>

namespace peftrun {

// What an objective trains on: one sequence, a chosen and a rejected one, a prompt that the model answers, or
// an answer that is labelled good or bad.
enum class ExampleKind { kSequence, kPair, kPrompt, kLabelled };
enum class RowFormat { kAuto, kTokens, kChat, kAlpaca, kCompletion, kText, kPreference, kPrompt };
enum class TrainOn { kResponses, kLastResponse, kAll, kCompletions, kMessages };
enum class TooLong { kAuto, kTruncate, kDrop, kSplit };
enum class Reasoning { kKeep, kDrop };

constexpr bool learns_prompts(TrainOn train_on) {
  return train_on == TrainOn::kAll || train_on == TrainOn::kMessages;
}

using Columns = std::map<std::string, std::string>;  // Our field's name -> the file's.

// What data.max_length holds for `none`. No example is longer.
constexpr int64_t kNoMaxLength = std::numeric_limits<int32_t>::max();

}  // namespace peftrun
