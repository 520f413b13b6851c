#pragma once

#include <cstdint>
#include <string>

#include "core/files/files.hpp"
#include "data/formats/field_names.hpp"
#include "data/readers/read_options.hpp"

namespace peftrun {

// How a file's first records read as a table.
struct TableLayout {
  std::string delimiter;      // Empty for a single column.
  int64_t title_records = 0;  // Above the header.
  int64_t known_names = 0;    // How many of the header's are fields of ours.
  bool is_regular = false;    // Rows follow the header, and all have as many cells as it has.
};

// The likeliest layout, whether or not the file is a table at all. The header is the record that names the
// most fields of ours, or else the first of full width.
TableLayout find_table_layout(const fs::path& path, const FieldNames& names, const ReadOptions& options);

}  // namespace peftrun
