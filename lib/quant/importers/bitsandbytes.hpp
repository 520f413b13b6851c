#pragma once

#include "quant/importer.hpp"

namespace peftrun {

namespace importers {
extern const Importer kBitsAndBytes;
}

}  // namespace peftrun
