#pragma once

#include "adapter/adapter.hpp"
#include "model/decoder.hpp"

namespace peftrun {

// A decoder with an adapter attached. Several can run over one base.
struct PeftModel {
  // Each of the adapter's flat buffers divides into `parts` equal parts. `seed` keys dropout.
  PeftModel(const AdapterSpec& spec, const FrozenModel& frozen, const ModelSpec& model, uint64_t seed,
            int parts, const Compute& compute)
      : adapter(spec, frozen, seed, parts, compute.device),
        decoder(model, compute, [this](const Module& module) { return adapter.attachment(module); }) {}

  Adapter adapter;
  Decoder decoder;
};

}  // namespace peftrun
