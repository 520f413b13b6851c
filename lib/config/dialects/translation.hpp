#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/device_batch.hpp"
#include "config/dialects/keys.hpp"

namespace peftrun::config {

// The trainers of TRL, which axolotl runs too, whose files can be read.
enum class Trainer { kSft, kDpo, kKto, kOrpo, kSimpo, kDistill, kGrpo };

// As train.objective spells it.
std::string_view objective_of(Trainer trainer);
std::optional<Trainer> trainer_for(std::string_view objective);
// In a sentence: "DPO".
std::string_view title_of(Trainer trainer);

// Values by dotted key, before the settings table reads them.
using Given = std::map<std::string, Node, std::less<>>;

// What a file says of GRPO's reward functions. Those in Python need grpo.rewards on the command line.
struct RewardFunctions {
  std::string refusal;  // The error if that is missing. Empty if our scorers stand in for all.
  std::vector<Node> weights;
};

// Another tool's file in our settings.
struct Translation {
  std::string title;  // "a TRL config for SFT".
  Given settings;
  Given defaults;  // The tool's, where they are not ours.
  DeviceBatch batch;
  RewardFunctions rewards;
  std::vector<std::string> unused;
  std::vector<std::string> notices;
  Errors errors;  // If there is any, the rest may be incomplete.

  // An error about the setting will name the line and the key of `entry` or `cause`.
  void copy(const std::string& key, const Entry& entry);
  void set(const std::string& key, const OrderedJson& value, const Value& cause);
  void set_default(const std::string& key, const OrderedJson& value);

  // Logs what the user should know of it.
  void announce(const std::string& file) const;
};

}  // namespace peftrun::config
