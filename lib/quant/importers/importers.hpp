#pragma once

#include "quant/importer.hpp"

// Each reads one tool's quantization_config, and refuses the variants whose tensors it cannot read.
namespace peftrun::importers {

Importer bitsandbytes(const JsonFields& settings);
Importer fp8(const JsonFields& settings);
Importer fbgemm_fp8(const JsonFields& settings);
Importer mxfp4(const JsonFields& settings);
Importer compressed_tensors(const JsonFields& settings);
Importer modelopt(const JsonFields& settings);
Importer gptq(const JsonFields& settings);
Importer awq(const JsonFields& settings);

}  // namespace peftrun::importers
