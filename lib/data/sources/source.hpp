#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/fwd.hpp"
#include "config/split.hpp"
#include "config/values/sources.hpp"
#include "data/cache/token_record.hpp"
#include "data/formats/row_composer.hpp"
#include "data/formats/row_formats.hpp"
#include "data/formats/unread_fields.hpp"
#include "data/readers/data_file.hpp"
#include "data/sources/source_files.hpp"

namespace peftrun {

// What all sources of a job have in common.
struct SourceRules {
  EncodingRules encoding;
  int64_t max_length = 0;
  TooLong too_long{};
};

// One entry of data.train or data.eval, with the kind and the row format of each file settled. Throws
// InputError.
class Source {
 public:
  struct File {
    DataFile data;
    const FormatSpec* format = nullptr;
    int64_t bytes = 0;
    fs::file_time_type modified;
    Columns columns;           // The source's, and any that its first row implies.
    std::string remark;        // What the log says of that, or of the choice of its format.
    FieldReport first_fields;  // Its records report only what this lacks.
    std::string first_row_digest;
  };

  // One part of the split: a slice of the rows of the files [first_file, end_file).
  struct Part {
    SplitPart slice;
    size_t first_file = 0;
    size_t end_file = 0;
  };

  // Checks each file and its first row. `sample_key` chooses the rows that a fraction takes.
  Source(const DataSource& entry, const SourceFiles& paths, const DataConfig& config,
         const SourceRules& rules, uint64_t sample_key);

  const std::string& name() const { return name_; }
  const std::vector<File>& files() const { return files_; }
  const std::vector<Part>& parts() const { return parts_; }
  const Columns& columns() const { return columns_; }
  const RowComposer& composer() const { return composer_; }
  const SourceRules& rules() const { return rules_; }
  double fraction() const { return fraction_; }
  const DataShard& shard() const { return shard_; }
  uint64_t sample_key() const { return sample_key_; }
  // Whether the chat template shaped its first row.
  bool is_chat() const { return is_chat_; }

  // The row's serialized TokenRecords. Any thread may call it.
  std::string encode(size_t file, const RawRow& raw) const;

  // The row as one example of any length, with its last exchange.
  EncodedExample encode_with_exchange(size_t file, const RawRow& raw) const;

  // Throws if a file was written to after it was opened.
  void check_unchanged() const;

 private:
  bool add_file(const std::string& path, RowFormat wanted, const ReadOptions& options);
  void settle_format(File& file, const RawRow& first, RowFormat wanted);
  std::string encode(size_t file, const RawRow& raw, FieldReport& fields) const;

  std::string name_;
  Columns columns_;
  RowComposer composer_;
  SourceRules rules_;
  EncodingRules field_rules_;  // For a row's own fields. data.ignore does not speak of composed ones.
  double fraction_;
  DataShard shard_;
  uint64_t sample_key_;
  bool is_chat_ = false;
  std::vector<File> files_;  // Each has a row.
  std::vector<Part> parts_;
};

}  // namespace peftrun
