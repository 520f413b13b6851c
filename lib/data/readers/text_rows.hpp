#pragma once

#include "data/readers/read_options.hpp"
#include "data/readers/text_stream.hpp"

namespace peftrun {

// Plain text: each line, each paragraph or the whole file is a row, unless it is blank. They are cut as the
// `datasets` library cuts them.
class TextRows final : public RowStream {
 public:
  TextRows(const fs::path& path, const std::string& field, const ReadOptions& options);

  std::optional<RawRow> next() override;
  double share_read() const override { return text_.share_read(); }

 private:
  std::string next_paragraph();

  TextStream text_;
  std::string start_;  // Of each row's JSON.
  std::string sample_by_;
  bool keep_linebreaks_;
};

}  // namespace peftrun
