#include "ops/sparse/page_rows.hpp"

#include <ATen/ops/cat.h>

#include "kernels/api/page_rows.hpp"

namespace peftrun {

Tensor gather_page_rows(const BlockPages& cache, int64_t sequence, int64_t planes, int64_t width,
                        const Tensor& positions, const Compute& compute) {
  if (compute.reference) {
    std::vector<Tensor> runs;
    for (const Tensor& page : *cache.table->pages[sequence])
      runs.push_back(
          page.narrow(0, cache.offset, planes * kernels::kPageTokens * width).view({planes, -1, width}));
    return at::cat(runs, 1).index_select(1, positions);
  }
  Tensor rows = positions.new_empty({planes, positions.size(0), width}, compute.dtype);
  kernels_for(rows).run(
      kernels::GatherPageRows{.type = kernel_type(rows),
                              .pages = static_cast<void* const*>(cache.table->addresses[sequence].data_ptr()),
                              .offset = cache.offset,
                              .planes = planes,
                              .positions = positions.const_data_ptr<int64_t>(),
                              .count = positions.size(0),
                              .width = width,
                              .y = rows.data_ptr()});
  return rows;
}

}  // namespace peftrun
