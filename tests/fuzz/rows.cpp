// A data file: CSV, TSV, JSON or plain text, in any encoding, packed or not. The first byte picks its name.
#include <array>

#include "core/error.hpp"
#include "data/formats/row.hpp"
#include "data/readers/data_file.hpp"
#include "target.hpp"

void peftrun::fuzz(std::string_view input) {
  constexpr std::array kNames{"rows.csv", "rows.jsonl", "rows.txt", "rows"};
  if (input.empty() || input.substr(1).starts_with("PAR1")) return;  // Arrow reads Parquet.
  const char* name = kNames.at(static_cast<unsigned char>(input[0]) % kNames.size());
  const Columns columns;
  const DataFile file(as_file(name, input.substr(1)), columns, RowFormat::kAuto);
  file.warning();
  const std::unique_ptr<RowStream> rows = file.open();
  while (const std::optional<RawRow> raw = rows->next()) {
    ensure(file.description() == "JSON" || Json::accept(raw->json),
           "a table's or a text's row is valid JSON");
    const Row row(file.path(), *raw, columns);
    if (row.has("messages")) row.json("messages");
    if (row.has("input_ids")) row.ids("input_ids", 100, std::nullopt);
    if (row.has("prompt")) row.text("prompt");
  }
}
