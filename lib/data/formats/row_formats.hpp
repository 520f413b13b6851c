#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/values/rows.hpp"
#include "data/dataset.hpp"

namespace peftrun {

class ChatTemplate;
class Row;
class Tokenizer;

// Holds the right answer, where the row's own last answer is not it.
constexpr const char* kAnswerField = "answer";

// A row's last answer, and what leads up to it.
struct LastExchange {
  std::vector<int32_t> prompt_ids;    // As `generate` would tokenize that.
  std::string messages;               // Of a conversation: those before the answer, as JSON.
  std::string question;               // The last of them, or the plain prompt.
  std::optional<std::string> answer;  // A row that is read as a prompt may have none.
};

struct EncodedExample {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;
  int64_t rejected_start = 0;     // As in Example.
  std::string_view caution;       // What is doubtful about it, if anything. It follows "3 rows" in a warning.
  std::vector<int64_t> restarts;  // In a packed row, where each sequence but the first starts.
  std::optional<LastExchange> last_exchange;  // If it was asked for and there is one; of a pair, the chosen.
  Feedback feedback{};

  static EncodedExample pair(EncodedExample chosen, const EncodedExample& rejected);

  Example example() const { return {input_ids, labels, rejected_start, feedback}; }
  // Keeps the first `limit` tokens of each sequence.
  void truncate(int64_t limit);
};

struct EncodingRules {
  const Tokenizer* tokenizer = nullptr;
  const ChatTemplate* chat_template = nullptr;
  int64_t vocabulary = 0;
  TrainOn train_on{};
  ExampleKind examples{};
  bool empty_system = false;  // A conversation without a system message gets an empty one.
  Reasoning reasoning{};
  std::vector<std::string> ignore;        // As in DataConfig.
  bool prefers_chat = false;              // As in TextTools.
  std::vector<std::string> turn_markers;  // The chat template's, by which rendered text is known.
  bool reads_answer = false;              // Scorers read kAnswerField.
  bool finds_last_exchange = false;
};

// One kind of row.
struct FormatSpec {
  std::string_view name;
  RowFormat format{};
  std::vector<std::string> fields;
  std::vector<std::string> optional_fields;
  EncodedExample (*encode)(const Row&, const EncodingRules&) = nullptr;
  TooLong too_long{};                         // What `auto` means for it.
  bool (*is_detected)(const Row&) = nullptr;  // If set, `auto` needs this as well as the fields.

  bool may_use_template() const;
  bool reads(const std::string& field) const;
};

// The format of a file whose first row is `row`: the `wanted` one, or for kAuto the first whose fields are
// there. Preference rows are for the objectives that train on pairs, which read no others, and for those
// that train on labelled answers. Where the model answers, any row is read as a prompt.
const FormatSpec& choose_format(RowFormat wanted, const EncodingRules& rules, const Row& row);

// The row's columns. If they give it no format, Dolly's and OpenOrca's names for Alpaca's fields are added.
Columns with_usual_names(RowFormat wanted, const EncodingRules& rules, const Row& row);

// The format that makes turns of the row's plain prompt and answers. Null if it has none, if they are
// rendered text already, or if there is no template.
const FormatSpec* format_as_turns(const FormatSpec& format, const EncodingRules& rules, const Row& row);

}  // namespace peftrun
