#pragma once

#include <span>

#include "quant/codecs/groupwise.hpp"
#include "quant/importer.hpp"
#include "quant/importers/companions.hpp"

namespace peftrun {

// A group-wise weight in a checkpoint. Its readers give rows as GroupwiseViews has them, however the file
// does.
struct GroupwiseSource {
  std::string origin;  // For messages: "FILE: tensor 'NAME'".
  WeightFormat format;
  RowReader codes;
  RowReader scales;  // By the rows of their grid, as are the zero points.
  RowReader zero_points;
  std::optional<StoredTensor> column_groups;

  // Scales of one byte are powers of two, or E4M3 times the one factor and over the other. Tools differ in
  // which they store, and a reciprocal would round.
  bool has_e4m3_scales = false;
  float scale_factor = 1;
  float scale_divisor = 1;

  // `scales` is one value, one for each row, or a grid. Where the grid's shape leaves the size of a group
  // open, it is that of a scheme which fits. `codes` is [rows, any], and is read as bytes.
  static GroupwiseSource of(const Companions& parts, const Codec& codec, const StoredTensor& codes,
                            int64_t columns, StoredTensor scales, std::span<const Scheme> schemes);
  // Without the reader of the codes.
  static GroupwiseSource of(const Companions& parts, const WeightFormat& format, StoredTensor scales,
                            std::span<const Scheme> schemes);

  std::vector<int64_t> grid_shape() const;

  void set_zero_points(RowReader read);
  // Takes an int32 tensor that names each column's group. It is dropped if it has them in order.
  void take_column_groups(const Companions& parts, const std::string& name);

  // Some rows. They may start within a group, whose scale is then repeated for smaller ones.
  GroupwiseSource rows(int64_t first, int64_t count) const;
  // So many runs of rows of one length.
  std::vector<StoredQuantized> split(const Companions& parts, int64_t count) const;

  StoredQuantized finish() const;
};

// How many rows are read at a time, which bounds the memory that loading takes.
int64_t rows_per_read(const WeightFormat& format);

RowReader row_reader(const StoredTensor& tensor);

}  // namespace peftrun
