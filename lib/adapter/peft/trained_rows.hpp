#pragma once

#include <optional>
#include <string>

#include "core/files/files.hpp"
#include "core/json.hpp"

namespace peftrun {

constexpr const char* kMergeRecordFile = "peftrun-merge.json";

// How an adapter's training rows were put to the model, so that later prompts and rows are put the same way.
// It is `rows` in an adapter's record and in a merge's.
struct TrainedRows {
  std::string format;                 // Empty if it is not recorded.
  std::optional<bool> chat_template;  // Whether they were in the template's form, if that is recorded.
  std::string template_args = "{}";   // As TokenizerConfig has them.
  bool empty_system = false;          // As DataConfig has it.

  // From an adapter's folder or a merged model's. Throws InputError if the record there is damaged.
  static std::optional<TrainedRows> read(const fs::path& folder);

  OrderedJson json() const;
};

}  // namespace peftrun
