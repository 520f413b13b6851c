#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "config/values/rows.hpp"
#include "data/readers/raw_row.hpp"
#include "data/readers/read_options.hpp"
#include "data/readers/table_layout.hpp"

namespace peftrun {

enum class FileKind { kJson, kTable, kText, kParquet };

// What a name's ending, before any ".gz", claims the file to be.
std::optional<FileKind> kind_by_name(std::string_view name);

// A file of rows, whose kind is settled by its content. Its name only decides where the content could be more
// than one kind, and `options` that belong to a kind overrule both. Throws InputError.
class DataFile {
 public:
  DataFile(std::string path, Columns columns, RowFormat format, ReadOptions options = {});

  const std::string& path() const { return path_; }

  // "JSON", "a table with ';' between fields": with the bytes and the columns, all that the rows depend on.
  std::string description() const;

  // Names what is passed over; empty if nothing is.
  std::string warning() const;

  std::unique_ptr<RowStream> open() const;

 private:
  FileKind kind_of_text(RowFormat format);
  std::string describe_kind() const;

  std::string path_;
  Columns columns_;
  ReadOptions options_;
  TableLayout layout_;
  FileKind kind_{};
};

}  // namespace peftrun
