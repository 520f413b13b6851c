#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "data/dataset.hpp"

namespace peftrun {

class ChatTemplate;
class Row;
class Tokenizer;

struct EncodedRow {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;
  int64_t rejected_start = 0;  // As in Example.
  std::string_view caution;    // What is doubtful about it, if anything. It follows "3 rows" in a warning.

  static EncodedRow pair(EncodedRow chosen, const EncodedRow& rejected);

  Example example() const { return {input_ids, labels, rejected_start}; }
  // Keeps the first `limit` tokens of each sequence.
  void truncate(int64_t limit);
};

struct EncodingRules {
  const Tokenizer* tokenizer = nullptr;
  const ChatTemplate* chat_template = nullptr;
  int64_t vocabulary = 0;
  TrainOn train_on{};
  Objective objective{};
  bool empty_system = false;  // A conversation without a system message gets an empty one.
  Reasoning reasoning{};
  std::vector<std::string> ignore;  // As in DataConfig.
};

// One kind of row.
struct FormatSpec {
  std::string_view name;
  RowFormat format{};
  std::vector<std::string> fields;
  std::vector<std::string> optional_fields;
  EncodedRow (*encode)(const Row&, const EncodingRules&) = nullptr;
  TooLong too_long{};                         // What `auto` means for it.
  bool (*is_detected)(const Row&) = nullptr;  // If set, `auto` needs this as well as the fields.

  bool may_use_template() const;
  bool reads(const std::string& field) const;
};

// The format of a file whose first row is `row`: the `wanted` one, or for kAuto the first whose fields are
// there. DPO reads preference rows, and nothing else does.
const FormatSpec& choose_format(RowFormat wanted, Objective objective, const Row& row);

}  // namespace peftrun
