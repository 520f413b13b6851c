#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "data/sources/sampler.hpp"
#include "data/sources/source.hpp"

namespace peftrun {

// Streams the rows of a source that its slices, then its shard, then a fraction below 1, take. Throws
// InputError.
class RowSelection {
 public:
  // Counts the rows first, if the choice depends on their number.
  explicit RowSelection(const Source& source);

  // Moves on by one row; nothing at the end. Unless it is `wanted`, the row comes back empty.
  std::optional<RawRow> next(bool wanted);

  size_t file() const { return file_; }  // That of the last row.
  double share_read() const;

 private:
  struct Range {
    int64_t from = 0;
    int64_t to = 0;
  };

  bool is_drawn() const { return source_.shard().count > 1 || source_.fraction() < 1; }
  Range range_of(const Source::Part& part) const;

  const Source& source_;
  std::vector<Range> ranges_;  // By part.
  std::optional<Sampler> shard_;
  std::optional<Sampler> sampler_;
  size_t part_ = 0;
  size_t file_ = 0;
  int64_t position_ = 0;  // In the part.
  std::unique_ptr<RowStream> reader_;
};

}  // namespace peftrun
