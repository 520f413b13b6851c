#include "data/formats/chat/turn_flags.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "text/jinja/strings.hpp"

namespace peftrun {
namespace {

enum class Meaning { kTrains, kMasks, kOnlySwitchesOff };

struct Flag {
  const char* key;
  Meaning meaning = Meaning::kTrains;
};

constexpr Flag kFlags[]{
    {"weight"},  // OpenAI, Mistral
    {"loss"},    // ms-swift, XTuner
    {"loss_scale"},
    {"loss_weight"},  // LlamaFactory
    {"train"},        // axolotl
    {"training"},
    {"trainable"},
    {"loss_mask"},
    {"step_loss_mask", Meaning::kOnlySwitchesOff},  // slime, whose rows have a 1 on questions too
    {"masked", Meaning::kMasks},                    // torchtune
};

constexpr std::array kDetailKeys{"train_detail", "train_details", "training_detail", "training_details"};

// A detail is {begin_offset, end_offset, train}, in characters and with its end. What none covers is masked.
void read_details(const OrderedJson& details, const char* key, std::string_view content,
                  std::vector<FlaggedText>& stretches) {
  const std::vector<size_t> starts = jinja::character_starts(content);
  const size_t length = starts.size() - 1;
  std::vector<Span> trained;
  for (const OrderedJson& detail : details) {
    const auto offset = [&](const char* name) {
      return detail.is_object() ? detail.value(name, OrderedJson()) : OrderedJson();
    };
    const OrderedJson first = offset("begin_offset");
    const OrderedJson last = offset("end_offset");
    const bool fits = first.is_number_integer() && last.is_number_integer() && first >= 0 && first <= last &&
                      first < length;
    const std::optional<bool> flag = fits ? read_flag(detail) : std::nullopt;
    if (!flag) {
      throw InputError(
          R"(has a '{0}' that is no list of {{"begin_offset": ..., "end_offset": ..., "train": ...}} within its )"
          "{1} characters; correct it, or set data.ignore: [{0}]",
          key, length);
    }
    const Span span{starts[first.get<size_t>()], starts[std::min(last.get<size_t>(), length - 1) + 1]};
    stretches.push_back({span, flag});
    if (*flag) trained.push_back(span);
  }
  std::ranges::sort(trained, {}, &Span::begin);
  trained.push_back({content.size(), content.size()});
  size_t from = 0;
  for (const Span span : trained) {
    if (span.begin > from) stretches.push_back({{from, span.begin}, false});
    from = std::max(from, span.end);
  }
}

std::vector<Span> united(std::vector<Span> spans) {
  std::ranges::sort(spans, {}, &Span::begin);
  std::vector<Span> apart;
  for (const Span span : spans) {
    if (apart.empty() || apart.back().end < span.begin) apart.push_back(span);
    apart.back().end = std::max(apart.back().end, span.end);
  }
  return apart;
}

}  // namespace

bool is_flag_key(std::string_view key) {
  return std::ranges::any_of(kFlags, [&](const Flag& flag) { return flag.key == key; }) ||
         std::ranges::count(kDetailKeys, key) > 0;
}

std::optional<bool> read_flag(const OrderedJson& object) {
  std::optional<bool> verdict;
  const char* decider = nullptr;
  for (const auto& [key, meaning] : kFlags) {
    const auto value = object.find(key);
    if (value == object.end() || value->is_null()) continue;
    if (!value->is_boolean() && *value != 0 && *value != 1) {
      throw InputError(
          "has a '{0}' other than 0, 1, true or false, but text is either trained or not; change it, or set "
          "data.ignore: [{0}]",
          key);
    }
    const bool is_trained = (*value == true || *value == 1) != (meaning == Meaning::kMasks);
    if (is_trained && meaning == Meaning::kOnlySwitchesOff) continue;
    if (verdict && *verdict != is_trained)
      throw InputError("has a '{}' and a '{}' that disagree; name one of them in data.ignore", decider, key);
    verdict = is_trained;
    decider = key;
  }
  return verdict;
}

TurnLoss read_turn_loss(const OrderedJson& message, const std::vector<FlaggedText>& parts) {
  TurnLoss loss{read_flag(message)};
  std::vector<FlaggedText> stretches = parts;
  const OrderedJson& content = message["content"];
  for (const char* const key : kDetailKeys) {
    const auto details = message.find(key);
    if (details == message.end() || details->empty()) continue;
    read_details(*details, key,
                 content.is_string() ? std::string_view(content.get_ref<const std::string&>()) : "",
                 stretches);
  }
  const auto count = [&](bool flag) {
    return std::ranges::count(stretches, std::optional(flag), &FlaggedText::is_trained);
  };
  // A part without a flag goes with its message, which is trained if it is an answer.
  const bool others_are_masked = count(true) > 0 && !loss.is_trained.value_or(message["role"] == "assistant");
  std::vector<Span> masked;
  for (const auto& [span, is_trained] : stretches) {
    if (!is_trained.value_or(!others_are_masked) && span.begin < span.end) masked.push_back(span);
  }
  loss.masked = united(std::move(masked));
  if (count(true) > 0 && !loss.is_trained) loss.is_trained = true;
  const bool is_all_masked = count(false) > 0 && count(false) == std::ssize(stretches);
  if (is_all_masked && !message.contains("tool_calls")) loss.is_trained = false;
  return loss;
}

}  // namespace peftrun
