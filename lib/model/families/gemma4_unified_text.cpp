#include "model/families/common/gemma4.hpp"

namespace peftrun::families {

Family gemma4_unified_text() { return {.overflows_float16 = true, .read = read_gemma4_unified}; }

}  // namespace peftrun::families
