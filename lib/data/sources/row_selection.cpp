#include "data/sources/row_selection.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace peftrun {

RowSelection::RowSelection(const Source& source) : source_(source) {
  for (const Source::Part& part : source.parts()) ranges_.push_back(range_of(part));
  if (!is_drawn()) return;
  int64_t total = 0;
  for (const Range& range : ranges_) total += std::max<int64_t>(range.to - range.from, 0);
  if (const auto [index, count] = source.shard(); count > 1) {
    if (index >= total) {
      throw InputError("{}: shard {} of {} is empty, since the number of rows is {}; make fewer shards",
                       source.name(), index, count, total);
    }
    // The first shards take the remainder, as in `datasets`. The key is a constant, so that the shards of
    // different entries and runs are disjoint too.
    const int64_t size = total / count + (index < total % count ? 1 : 0);
    const int64_t first = index * (total / count) + std::min(index, total % count);
    shard_.emplace(size, total, derive_key(0, "shard"), first);
    total = size;
  }
  if (source.fraction() >= 1) return;
  const int64_t wanted = std::llround(source.fraction() * static_cast<double>(total));
  sampler_.emplace(std::max<int64_t>(wanted, 1), total, source.sample_key());
}

RowSelection::Range RowSelection::range_of(const Source::Part& part) const {
  constexpr int64_t kEndless = int64_t{1} << 53;
  const auto& [name, from, to] = part.slice;
  const bool is_relative = (from && from->needs_row_count()) || (to && to->needs_row_count());
  int64_t rows = kEndless;
  if (is_relative || is_drawn()) {
    const int64_t enough = to && !is_relative ? to->position(kEndless) : kEndless;
    rows = 0;
    for (size_t file = part.first_file; file < part.end_file && rows < enough; ++file) {
      const std::unique_ptr<RowStream> reader = source_.files()[file].data.open();
      while (rows < enough && reader->skip()) ++rows;
    }
  }
  return {from ? from->position(rows) : 0, to ? to->position(rows) : rows};
}

std::optional<RawRow> RowSelection::next(bool wanted) {
  while (part_ < ranges_.size()) {
    const size_t end_file = source_.parts()[part_].end_file;
    if (file_ == end_file || position_ >= ranges_[part_].to) {
      ++part_;
      file_ = end_file;
      position_ = 0;
      reader_.reset();
      continue;
    }
    if (!reader_) reader_ = source_.files()[file_].data.open();
    const bool is_in_slice = position_ >= ranges_[part_].from;
    const bool is_in_shard = is_in_slice && (!shard_ || shard_->takes_next());
    const bool is_taken = is_in_shard && (!sampler_ || sampler_->takes_next());
    std::optional<RawRow> row;
    if (is_taken && wanted) {
      row = reader_->next();
    } else if (reader_->skip()) {
      row.emplace();
    }
    if (!row) {
      ++file_;
      reader_.reset();
      continue;
    }
    ++position_;
    if (is_in_slice && shard_) shard_->advance();
    if (is_in_shard && sampler_) sampler_->advance();
    if (is_taken) return row;
  }
  return std::nullopt;
}

double RowSelection::share_read() const {
  double total = 0;
  double done = 0;
  for (size_t file = 0; file < source_.files().size(); ++file) {
    const auto bytes = static_cast<double>(source_.files()[file].bytes);
    total += bytes;
    if (file < file_) done += bytes;
    if (file == file_ && reader_) done += bytes * reader_->share_read();
  }
  return done / total;
}

}  // namespace peftrun
