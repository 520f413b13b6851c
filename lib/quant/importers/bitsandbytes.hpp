#pragma once

#include "quant/importer.hpp"

namespace peftrun::importers {

extern const Importer kBitsAndBytes;

}  // namespace peftrun::importers
