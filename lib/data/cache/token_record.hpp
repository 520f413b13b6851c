#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/dataset.hpp"

namespace peftrun {

// Of a split row's pieces, the first has kSplit and the others kLaterPiece.
enum class Fate : uint8_t { kKept, kTruncated, kSplit, kLaterPiece, kNoLabel, kTooLong, kNoLabelLeft };

// What became of one row, as ranks send it and the cache stores it. A dropped row has a record too, so the
// same warnings follow from a cached run of records as from a fresh one. A split or packed row has several.
struct TokenRecord {
  int32_t file = 0;  // Among the source's.
  int64_t line = 0;  // These two as in RawRow.
  int64_t item = 0;
  Fate fate{};
  bool is_same_row = false;  // As the record before it.
  std::string_view caution;
  std::string_view fields;  // A serialized FieldReport.
  Example example;          // Empty if the row is dropped.

  bool is_dropped() const { return fate >= Fate::kNoLabel; }

  std::string serialize() const;

  // Of the record that `bytes` start with.
  static size_t size_at(std::string_view bytes);
  // Of all the records of the row that `bytes` start with.
  static size_t row_size_at(std::string_view bytes);
  // The result views `bytes`, which must be aligned for int32. Its labels directly follow its ids.
  static TokenRecord at(std::string_view bytes);
};

}  // namespace peftrun
