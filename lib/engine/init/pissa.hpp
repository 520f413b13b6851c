#pragma once

#include "comm/collectives.hpp"
#include "engine/pass.hpp"

namespace peftrun {

// PiSSA (arXiv 2404.02948). With W ≈ U S Vᵀ of rank r, it starts from A0 = sqrt(S / s) Vᵀ and
// B0 = U sqrt(S / s). PEFT takes s B0 A0 out of W. Here W is immutable, so the adapter's frozen second half
// subtracts it. W is the weight as it runs: dequantized, and with any frozen adapters.
void initialize_pissa(const Adapter& adapter, const AdapterSpec& spec, const PassContext& base,
                      Collectives& everyone);

}  // namespace peftrun
