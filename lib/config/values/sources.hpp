#pragma once

#include <optional>
#include <vector>

#include "config/values/rows.hpp"

namespace peftrun {

// One of `count` disjoint parts of a source's rows.
struct DataShard {
  int64_t index = 0;
  int64_t count = 1;
};

struct DataSource {
  std::string path;
  std::optional<RowFormat> format;  // Unset: data.format.
  std::optional<Columns> columns;   // Unset: data.columns.
  // These are empty when unset.
  std::string subset;
  std::string split;               // As config/split.hpp reads it.
  std::vector<std::string> files;  // Patterns, within a folder or a hub data set.
  std::string revision;
  std::string sample_by;  // What a row of a text file is.
  double fraction = 1;
  DataShard shard;
  std::map<std::string, std::string> compose;  // Our field's name -> a Jinja template over the file's fields.
};

// At most one of the three is set.
struct EvalData {
  std::vector<DataSource> sources;
  std::optional<double> share;   // Of the training rows, held out.
  std::optional<int64_t> count;  // Likewise.

  bool is_set() const { return !sources.empty() || share || count; }
};

}  // namespace peftrun
