#include "kernels/cpu/packed.hpp"

#include "kernels/cpu/targets.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/packed.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/packed_matmul-inl.hpp"
#include "kernels/cpu/row_sums-inl.hpp"
#include "kernels/cpu/unpack-inl.hpp"

namespace peftrun::kernels::HWY_NAMESPACE {

void add_packed(Backend& backend) {
  backend.add<Unpack>(&unpack);
  backend.add<PackedMatmul>(&packed_matmul);
  backend.add<AddOuterProducts>(&add_outer_products);
  backend.add<ColumnDots>(&column_dots);
}

}  // namespace peftrun::kernels::HWY_NAMESPACE

#if HWY_ONCE
namespace peftrun::kernels {

HWY_EXPORT(add_packed);

void add_packed_kernels(Backend& backend) { HWY_DYNAMIC_DISPATCH(add_packed)(backend); }

}  // namespace peftrun::kernels
#endif
