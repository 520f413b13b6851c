#pragma once

#include "ops/attention/cached_attention.hpp"

namespace peftrun {

// Some cached tokens of one sequence, whose pages have [planes, kPageTokens, width] at the cache's offset and
// do not wrap around. positions: int64, [count]. Returns [planes, count, width].
Tensor gather_page_rows(const BlockPages& cache, int64_t sequence, int64_t planes, int64_t width,
                        const Tensor& positions, const Compute& compute);

}  // namespace peftrun
